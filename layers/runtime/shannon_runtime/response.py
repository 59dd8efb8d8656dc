"""A WSGI response in API Gateway's streaming format: JSON metadata, eight NULs, then the body."""

from collections.abc import Callable, Iterable
from wsgiref.types import WSGIApplication, WSGIEnvironment

import orjson

from shannon_runtime.api import ResponseStream

Headers = list[tuple[str, str]]

_DELIMITER = bytes(8)
_MAX_CHUNK_BYTES = 2**20  # limits memory use: framing copies each chunk several times


class WsgiResponse:
    def __init__(self, stream: ResponseStream) -> None:
        self._stream = stream
        self._head: tuple[str, Headers] | None = None
        self._has_started = False

    def run_app(self, app: WSGIApplication, environ: WSGIEnvironment) -> None:
        body = app(environ, self._start_response)
        try:
            self._finish_body(body)
        finally:
            if close := getattr(body, "close", None):
                close()

    def _start_response(
        self, status: str, headers: Headers, exc_info: object = None
    ) -> Callable[[bytes], None]:
        if self._has_started:
            raise RuntimeError("start_response was called after the status was sent")
        self._head = status, headers
        return self._write_body

    def _write_body(self, data: bytes) -> None:
        if len(data) > _MAX_CHUNK_BYTES:
            for start in range(0, len(data), _MAX_CHUNK_BYTES):
                self._write_body(data[start : start + _MAX_CHUNK_BYTES])
        elif data:
            self._stream.send_chunk(data if self._has_started else self._build_prelude() + data)

    def _finish_body(self, body: Iterable[bytes]) -> None:
        final_bytes = b""
        if isinstance(body, list | tuple):  # already in memory, so send it in one write
            final_bytes = b"".join(body)
        else:
            for data in body:
                self._write_body(data)
        if not self._has_started:
            # AWS is reported to hang on an empty stream, so a redirect or HEAD gets a newline body.
            final_bytes = self._build_prelude(has_body=bool(final_bytes)) + (final_bytes or b"\n")
        self._stream.finish_response(final_bytes)

    def _build_prelude(self, *, has_body: bool = True) -> bytes:
        if not self._head:
            raise RuntimeError("The app did not call start_response")
        status, headers = self._head
        values: dict[str, list[str]] = {}
        for name, value in headers:
            values.setdefault(name.lower(), []).append(value)
        if not has_body:
            values.pop("content-length", None)  # it would not match the placeholder body
        metadata: dict[str, object] = {
            "statusCode": int(status[:3]),
            "headers": {
                name: header_values[0]
                for name, header_values in values.items()
                if len(header_values) == 1
            },
        }
        if repeated := {
            name: header_values for name, header_values in values.items() if len(header_values) > 1
        }:
            metadata["multiValueHeaders"] = repeated
        self._has_started = True
        return orjson.dumps(metadata) + _DELIMITER

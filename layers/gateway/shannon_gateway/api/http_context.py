"""One HTTP request and its response, over WSGI."""

import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from http import HTTPStatus
from secrets import token_hex
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIEnvironment

import orjson

from shannon_gateway import errors
from shannon_gateway.config.environment import MAX_BODY_BYTES
from shannon_gateway.conversation import JsonObject
from shannon_gateway.dialects import escape_line_breaks
from shannon_gateway.observability import LogRecord

_REQUEST_ID = re.compile(r"[ -~]{1,256}")
_TIMEOUT_HEADERS = ("HTTP_X_STAINLESS_READ_TIMEOUT", "HTTP_X_STAINLESS_TIMEOUT")
_SECONDS = re.compile(r"[0-9]{1,9}(\.[0-9]{1,20})?")
_CORS = [("access-control-allow-origin", "*"), ("access-control-expose-headers", "*")]
_STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


class HttpContext:
    """The request and response of one call. A handler either sends one JSON body or streams."""

    def __init__(self, environ: WSGIEnvironment, start_response: StartResponse) -> None:
        self.environ = environ
        self.method: str = environ["REQUEST_METHOD"]
        self.path: str = environ.get("PATH_INFO") or "/"
        self.path_parameters: dict[str, str] = {}
        self.status: int | None = None  # set once the headers are sent
        self.body: list[bytes] = []
        self.extra_headers: dict[str, str] = {}  # sent with any status
        self.after_response = ExitStack()  # closed after the last byte is sent
        self.received_at = time.time()
        client_request_id = environ.get("HTTP_X_REQUEST_ID", "")
        self.request_id = (
            client_request_id if _REQUEST_ID.fullmatch(client_request_id) else token_hex(6)
        )
        self.log_record = LogRecord(request_id=self.request_id, received_at=self.received_at)
        self._start_response = start_response
        self._write: Callable[[bytes], object] | None = None

    def parse_query(self) -> dict[str, str]:
        return dict(parse_qsl(self.environ.get("QUERY_STRING", "")))

    def get_client_timeout_seconds(self) -> float:
        """Return the timeout from the OpenAI or Anthropic SDK's headers, or infinity.

        Without a timeout, the SDKs omit the header or send a non-numeric value.
        """
        header_values = (self.environ.get(header, "") for header in _TIMEOUT_HEADERS)
        seconds = [float(text) for text in header_values if text and _SECONDS.fullmatch(text)]
        return min(filter(None, seconds), default=math.inf)

    def get_content_length(self) -> int | None:
        declared = self.environ.get("CONTENT_LENGTH") or ""
        return int(declared) if declared.isdecimal() else None

    def read_json_body(self) -> bytes:
        media_type = self.environ.get("CONTENT_TYPE", "").partition(";")[0]
        media_type = media_type.partition(",")[0]  # fetch joins a header that was set twice
        if media_type.strip().lower() != "application/json":
            raise errors.make_invalid_request_error(
                "Expected the header Content-Type: application/json", 415
            )
        if self.environ.get("HTTP_CONTENT_ENCODING", "identity").lower() != "identity":
            raise errors.make_invalid_request_error("Send the body with no Content-Encoding", 415)
        length = self.get_content_length()
        if (length or 0) <= MAX_BODY_BYTES:
            body: bytes = self.environ["wsgi.input"].read(
                MAX_BODY_BYTES + 1 if length is None else length
            )
            if len(body) <= MAX_BODY_BYTES:
                return body
        actual = f"; Content-Length is {length:,}" if length else ""
        raise errors.make_too_large_error(
            f"The body may be at most {MAX_BODY_BYTES // 2**20} MiB{actual}"
        )

    def is_client_disconnected(self) -> bool:
        """Return whether the client has disconnected. Always False behind API Gateway."""
        probe = self.environ.get("shannon.is_client_disconnected")
        return bool(probe and probe())

    def send_json(
        self, document: JsonObject, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        self.send_json_bytes(orjson.dumps(document), status, headers)

    def send_json_bytes(
        self, data: bytes, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        data = escape_line_breaks(data)
        content = {"content-type": "application/json", "content-length": str(len(data))}
        self._send_headers(status, {**content, "cache-control": "no-store", **(headers or {})})
        self.body = [] if self.method == "HEAD" else [data]

    def send_frames(self, frames: bytes) -> None:
        if self._write is None:
            self._write = self._send_headers(200, _STREAM_HEADERS)
        if frames:
            self._write(escape_line_breaks(frames))

    def _send_headers(self, status: int, headers: Mapping[str, str]) -> Callable[[bytes], object]:
        self.status = self.log_record.http_status = status
        request_id = self.request_id
        header_list = [
            *headers.items(),
            ("x-request-id", request_id),
            ("request-id", request_id),
            *_CORS,
        ]
        header_list += self.extra_headers.items()
        return self._start_response(f"{status} {HTTPStatus(status).phrase}", header_list)

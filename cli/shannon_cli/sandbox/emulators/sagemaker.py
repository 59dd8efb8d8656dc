"""Emulates SageMaker's InvokeEndpointWithResponseStream as a proxy to a model server."""

import errno
import struct
import zlib
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from wsgiref.types import StartResponse, WSGIEnvironment

import orjson

from shannon_cli.sandbox.emulators.server import send_json_response
from shannon_cli.sandbox.upstream import ModelServer
from shannon_gateway.clients import HttpStatusError

_MAX_MESSAGE_CHARACTERS = 2048
_HEADERS = [("Content-Type", "application/vnd.amazon.eventstream")]


class SageMaker:
    """Proxies every endpoint name to one server, and disconnects from it when the gateway does."""

    def __init__(self, server: ModelServer) -> None:
        self._server = server

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        route = environ["HTTP_X_AMZN_SAGEMAKER_CUSTOM_ATTRIBUTES"].removeprefix("route=")
        write: Callable[[bytes], object] | None = None
        try:
            with closing(self._iter_frames(route, environ["wsgi.input"].read())) as frames:
                for frame in frames:
                    if frame is not None:
                        write = write or start_response("200 OK", list(_HEADERS))
                        write(frame)
                    elif environ["shannon.is_client_disconnected"]():
                        raise ConnectionResetError(errno.ECONNRESET, "The gateway disconnected")
        except _ModelError as error:
            return send_json_response(
                start_response, 424, encode_model_error(*error.args), "ModelError"
            )
        return []

    def _iter_frames(self, route: str, body: bytes) -> Generator[bytes | None, None, None]:
        """Send `body` to `route`, and yield the response as event-stream frames.

        Yield None for each poll interval without data, and b"" when the server returns status 200.
        """
        has_started = False
        try:
            with closing(self._server.send_request(route, body)) as pending_request:
                try:
                    while True:
                        yield next(pending_request) or None
                except StopIteration as end:
                    response = end.value
            with closing(response):
                if has_started := response.status == 200:
                    yield b""
                for chunk in response.iter_body():
                    yield encode_payload_part(chunk) if chunk else None
        except HttpStatusError as error:
            raise _ModelError(error.status, error.text) from None
        except OSError:
            if not has_started:
                raise _ModelError(0, "The model server did not respond.") from None
            yield encode_stream_error("The model server's response ended prematurely.")


class _ModelError(Exception):
    """An error response from the container. `args` is (HTTP status, body text)."""


def encode_model_error(status: int, text: str) -> bytes:
    side = "client" if 400 <= status < 500 else "server"
    message = f'Received {side} error ({status}) from primary with message "{text}".'
    return orjson.dumps(
        {
            "Message": message[:_MAX_MESSAGE_CHARACTERS],
            "OriginalStatusCode": status,
            "OriginalMessage": text[:_MAX_MESSAGE_CHARACTERS],
        }
    )


def encode_payload_part(payload: bytes) -> bytes:
    return _encode_frame(_PAYLOAD_PART_HEADERS, payload)


def encode_stream_error(message: str) -> bytes:
    return _encode_frame(
        _STREAM_ERROR_HEADERS, orjson.dumps({"Message": message, "ErrorCode": "StreamBroken"})
    )


def _encode_frame(headers: bytes, payload: bytes) -> bytes:
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = b"".join((lengths, struct.pack(">I", zlib.crc32(lengths)), headers, payload))
    return frame + struct.pack(">I", zlib.crc32(frame))


def _encode_header(name: bytes, value: bytes) -> bytes:
    string_type = 7
    return bytes([len(name)]) + name + struct.pack(">BH", string_type, len(value)) + value


_PAYLOAD_PART_HEADERS = _encode_header(b":message-type", b"event") + _encode_header(
    b":event-type", b"PayloadPart"
)
_STREAM_ERROR_HEADERS = _encode_header(b":message-type", b"exception") + _encode_header(
    b":exception-type", b"ModelStreamError"
)

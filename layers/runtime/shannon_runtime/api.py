"""The client of the Lambda Runtime API."""

import binascii
from contextlib import closing, suppress
from typing import Any

import orjson

from shannon_runtime.connection import Address, ApiConnection, encode_chunk

_STREAMING_HEADERS = (
    b"Lambda-Runtime-Function-Response-Mode: streaming\r\n"
    b"Content-Type: application/vnd.awslambda.http-integration-response\r\n"
    b"Transfer-Encoding: chunked\r\n"
    b"Trailer: Lambda-Runtime-Function-Error-Type, Lambda-Runtime-Function-Error-Body\r\n"
    b"\r\n"
)


class Invocation:
    def __init__(self, headers: dict[bytes, bytes], event: bytes | bytearray) -> None:
        self.request_id = headers[b"lambda-runtime-aws-request-id"].decode()
        self.trace_id = headers.get(b"lambda-runtime-trace-id", b"").decode()
        self.attempt_id = headers.get(b"lambda-runtime-invocation-id")
        self._event = event

    def pop_event(self) -> Any:
        """Parse and return the event. Drop its raw bytes, so they are freed before the app runs."""
        event, self._event = self._event, b""
        return orjson.loads(event)


class RuntimeApi:
    def __init__(self, authority: str) -> None:
        host, _, port = authority.rpartition(":")
        self._address: Address = (host, int(port))
        self._request_template = (
            b"%b /2018-06-01/runtime/%b HTTP/1.1\r\nHost: " + authority.encode() + b"\r\n"
        )
        self._poll_connection: ApiConnection | None = None
        self._spare_connection: ApiConnection | None = (
            None  # opened in advance, to reduce first-token latency
        )

    def wait_for_invocation(self) -> Invocation:
        """Block until the next invocation, and return it. Lambda freezes the process meanwhile."""
        if self._poll_connection:
            with suppress(ConnectionError):  # the keep-alive connection was closed while idle
                return self._poll_invocation(self._poll_connection)
            self._poll_connection.close()
        self._poll_connection = ApiConnection(self._address)
        return self._poll_invocation(self._poll_connection)

    def create_response_stream(self, invocation: Invocation) -> "ResponseStream":
        return ResponseStream(self, invocation)

    def acquire_connection(self) -> ApiConnection:
        spare, self._spare_connection = self._spare_connection, None
        if spare and spare.is_open():
            return spare
        if spare:
            spare.close()
        return ApiConnection(self._address)

    def report_init_error(self, error: Exception) -> None:
        self.post_error(self._request_template % (b"POST", b"init/error"), error)

    def build_request_head(self, invocation: Invocation, action: str) -> bytes:
        head = self._request_template % (
            b"POST",
            f"invocation/{invocation.request_id}/{action}".encode(),
        )
        if invocation.attempt_id:
            head += b"Lambda-Runtime-Invocation-Id: %b\r\n" % invocation.attempt_id
        return head

    def post_error(self, head: bytes, error: Exception) -> None:
        type_header, body = _serialize_error(error)
        with closing(ApiConnection(self._address)) as connection:
            connection.send_bytes(
                head + type_header + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
            )
            connection.receive_response()

    def _poll_invocation(self, connection: ApiConnection) -> Invocation:
        self._spare_connection = self._spare_connection or ApiConnection(self._address)
        connection.send_bytes(self._request_template % (b"GET", b"invocation/next") + b"\r\n")
        return Invocation(*connection.receive_response())


class ResponseStream:
    """One invocation's response, on a dedicated connection. Each call makes one socket write."""

    def __init__(self, api: RuntimeApi, invocation: Invocation) -> None:
        self._api = api
        self._invocation = invocation
        self._connection: ApiConnection | None = None
        self._is_closed = False
        self.is_abandoned = False  # a write failed because the client stopped reading

    def send_chunk(self, data: bytes) -> None:
        self._write_bytes(encode_chunk(data))

    def finish_response(self, data: bytes = b"", trailers: bytes = b"") -> None:
        try:
            self._write_bytes(encode_chunk(data) + b"0\r\n%b\r\n" % trailers).receive_response()
        finally:
            self._close_connection()

    def report_error(self, error: Exception) -> None:
        if self._is_closed:
            return
        with suppress(OSError):  # Lambda has already ended this invocation
            if self._connection:
                type_header, body = _serialize_error(error)
                detail = binascii.b2a_base64(body, newline=False)
                self.finish_response(
                    b"", type_header + b"Lambda-Runtime-Function-Error-Body: %b\r\n" % detail
                )
            else:
                self._is_closed = True
                self._api.post_error(self._api.build_request_head(self._invocation, "error"), error)

    def _write_bytes(self, data: bytes) -> ApiConnection:
        if self._is_closed:
            raise BrokenPipeError("The invocation has ended")
        if not self._connection:
            self._connection = self._api.acquire_connection()
            data = (
                self._api.build_request_head(self._invocation, "response")
                + _STREAMING_HEADERS
                + data
            )
        try:
            self._connection.send_bytes(data)
        except OSError:
            self.is_abandoned = True
            # A partial chunk may have been sent, which corrupts the stream.
            self._close_connection()
            raise
        return self._connection

    def _close_connection(self) -> None:
        self._is_closed = True
        if self._connection:
            self._connection.close()


def _serialize_error(error: Exception) -> tuple[bytes, bytes]:
    """Return the type header and body for `error`. Lambda may log them, so omit its message."""
    name = type(error).__name__
    body = orjson.dumps({"errorType": name, "errorMessage": "See the function's log."})
    return b"Lambda-Runtime-Function-Error-Type: Runtime.%b\r\n" % name.encode(), body

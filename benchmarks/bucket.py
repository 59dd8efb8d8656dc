"""An in-memory S3 stub with the operations that stored responses use."""

from collections.abc import Iterator

from benchmarks import http1
from benchmarks.stores import StoreCalls


class StubBucket:
    def __init__(self, calls: StoreCalls) -> None:
        self._calls = calls
        self._objects: dict[str, bytes] = {}

    def handle_request(
        self, request_line: str, headers: http1.Headers, body: bytes
    ) -> Iterator[bytes]:
        method, key, _ = request_line.split()
        with self._calls.record_operation(f"{method.title()}Object"):
            status, data = self._execute_operation(method, key, headers, body)
        yield http1.encode_message(f"HTTP/1.1 {status}", {"Server": "AmazonS3"}, data)

    def _execute_operation(
        self, method: str, key: str, headers: http1.Headers, body: bytes
    ) -> tuple[str, bytes]:
        if method == "PUT":
            self._objects[key] = body
            return "200 OK", b""
        if method == "DELETE":
            self._objects.pop(key, None)
            return "204 No Content", b""
        if key not in self._objects:
            return "404 Not Found", b"<Error><Code>NoSuchKey</Code></Error>"
        first_byte, last_byte = map(int, headers["range"].removeprefix("bytes=").split("-"))
        return "206 Partial Content", self._objects[key][first_byte : last_byte + 1]

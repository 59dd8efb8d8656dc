"""An HTTP client for another gateway or the model stub, with one persistent connection."""

import time

from benchmarks import http1
from benchmarks.responses import TimedResponse, add_timestamps
from benchmarks.target import CLIENT_HEADERS

_MAX_IDLE_SECONDS = 2  # servers close an idle connection after about 5 s


class HttpClient:
    def __init__(self, port: int, headers: http1.Headers, prefix: str = "") -> None:
        self._prefix = prefix
        self._port = port
        self._headers = {"Host": f"{http1.HOST}:{port}", **CLIENT_HEADERS, **headers}
        self._connection = http1.HttpConnection.connect(port)
        self._last_used = time.perf_counter()

    def send_request(self, path: str, body: bytes, method: str = "POST") -> TimedResponse:
        if time.perf_counter() - self._last_used > _MAX_IDLE_SECONDS:
            self._connection.close()
            self._connection = http1.HttpConnection.connect(self._port)
        request = http1.encode_message(
            f"{method} {self._prefix}{path} HTTP/1.1", self._headers, body
        )
        sent_at = time.perf_counter()
        self._connection.send(request)
        self._connection.enable_quick_ack()
        status_line, headers = self._connection.read_head()
        chunks = add_timestamps(self._connection.read_body(headers))
        self._last_used = time.perf_counter()
        return TimedResponse(sent_at, int(status_line.split()[1]), chunks)

    def close(self) -> None:
        self._connection.close()

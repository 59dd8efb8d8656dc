"""Hosts a WSGI app on loopback with cheroot, tuned for many long streams.

Every use of cheroot's and werkzeug's non-public parts is here, so pyproject.toml allows only the
release series that tests/sandbox/test_wsgi_server.py has passed on. The overrides:

- `_Server`: a blocking accept loop, so that stopping does not wait for a poll interval, and an
  error log without exception messages.
- `_ThreadPerConnection` and `_Connection`: one thread for a connection's lifetime, because open
  streams would exhaust a fixed pool. It drains an unread upload before it closes the socket.
- `_Request`: rejects a malformed Content-Length, and responds without buffering an unread upload.
- `_Gateway` and `_ChunkedBodyReader`: werkzeug's reader of chunked bodies, because cheroot's takes
  quadratic time. They also give the app the socket, to detect a disconnect.
- `_make_socket_file`: the socket's own I/O, because cheroot's copies each write.
"""

import ctypes
import io
import itertools
import platform
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any
from wsgiref.types import WSGIApplication, WSGIEnvironment

from cheroot import server, wsgi
from werkzeug.serving import DechunkedInput

from shannon_gateway.clients import is_readable
from shannon_gateway.observability import log_failure

_LOOPBACK = "127.0.0.1"
_MAX_CONNECTIONS = 4096
_MAX_HEADER_BYTES = 64 * 2**10
_IDLE_TIMEOUT_SECONDS = 120  # longer than clients' keep-alive timeouts, so the client closes first
_MAX_DISCARDED_BODY_BYTES = 64 * 2**10
_LINGER_SECONDS = 10
_STOP_TIMEOUT_SECONDS = 3
_CONNECTIONS_PER_TRIM = 64


@contextmanager
def serve_wsgi(
    app: WSGIApplication,
    port: int = 0,
    io_timeout_seconds: int = _IDLE_TIMEOUT_SECONDS,
    stop_timeout_seconds: int = _STOP_TIMEOUT_SECONDS,
) -> Iterator[str]:
    """Serve `app` on `port` in a background thread, and yield its URL.

    During a request, a client that blocks a read or a write for `io_timeout_seconds` is
    disconnected. On exit, all clients are disconnected, and their requests may run until none has
    finished for `stop_timeout_seconds`.
    """
    http = _Server((_LOOPBACK, port), app, server_name="sandbox", timeout=io_timeout_seconds)
    http.gateway = _Gateway
    http.ConnectionClass = _Connection
    http.requests = _ThreadPerConnection()
    http.request_queue_size = _MAX_CONNECTIONS
    http.max_request_header_size = _MAX_HEADER_BYTES
    http.shutdown_timeout = stop_timeout_seconds
    http.prepare()
    # cheroot omits this for port 0, so connections in TIME_WAIT would block a restart on the port.
    http.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    accept_thread = threading.Thread(target=http.serve, daemon=True)
    accept_thread.start()
    try:
        yield f"http://{_LOOPBACK}:{http.bind_addr[1]}"
    finally:
        http.stop()
        accept_thread.join()


class _Server(wsgi.Server):
    _connections: Any

    def serve(self) -> None:
        """Accept connections until `stop` clears `ready` and connects to unblock `accept`."""
        listener = self.socket
        while self.ready:
            try:
                connection = self._connections._from_server_socket(listener)
                if connection and self.ready:
                    self.requests.put(connection)
                elif connection:
                    connection.close()
            except Exception:  # such as the limit on open files or on threads
                if self.ready:
                    self.error_log()

    def error_log(self, msg: str = "", level: int = 20, traceback: bool = False) -> None:
        """Log the current exception without its message, which may contain a key or a prompt."""
        log_failure(sys.exception())


class _ChunkedBodyReader(DechunkedInput):
    has_ended = False

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer)
        self.has_ended = not count
        return count


class _Gateway(wsgi.Gateway_10):
    def get_environ(self) -> WSGIEnvironment:  # type: ignore[override]
        environ: WSGIEnvironment = super().get_environ()  # type: ignore[no-untyped-call]
        connection = self.req.conn
        environ["shannon.socket"] = connection.socket
        environ["shannon.is_client_disconnected"] = connection.is_client_disconnected
        if self.req.chunked_read:
            # cheroot's reader takes quadratic time, and leaves the body's last line unread.
            self.req.body_reader = _ChunkedBodyReader(connection.rfile)
            environ["wsgi.input"] = io.BufferedReader(self.req.body_reader)
            environ.pop("CONTENT_LENGTH", None)
        return environ


class _Request(server.HTTPRequest):
    body_reader: _ChunkedBodyReader

    def read_request_headers(self) -> bool:
        if not super().read_request_headers():  # type: ignore[no-untyped-call]
            return False
        if is_malformed := not self.inheaders.get(b"Content-Length", b"0").isdigit():
            self.simple_response("400 Bad Request", "Malformed Content-Length Header.")
        return not is_malformed

    def send_headers(self) -> None:
        # Respond immediately. cheroot would first read the rest of the upload into memory.
        if self._is_uploading():
            self.close_connection = True
        super().send_headers()

    def _is_uploading(self) -> bool:
        if self.chunked_read:
            return not self.body_reader.has_ended
        return bool(self.rfile.remaining > _MAX_DISCARDED_BODY_BYTES)


class _Connection(server.HTTPConnection):
    RequestHandlerClass = _Request

    def __init__(self, http: server.HTTPServer, sock: socket.socket, _makefile: object) -> None:
        super().__init__(http, sock, _make_socket_file)

    def serve_requests(self) -> None:
        with suppress(OSError):
            while self._wait_for_request() and self.communicate():  # type: ignore[no-untyped-call]
                pass
            self._drain_upload()

    def is_client_disconnected(self) -> bool:
        try:
            return is_readable(self.socket) and not self.socket.recv(1, socket.MSG_PEEK)
        except (OSError, ValueError):
            return True

    def _wait_for_request(self) -> bool:
        self.socket.settimeout(_IDLE_TIMEOUT_SECONDS)
        has_request = bool(self.rfile.peek(1))
        self.socket.settimeout(self.server.timeout)
        return has_request

    def _drain_upload(self) -> None:
        """Discard unread request bytes for up to `_LINGER_SECONDS`.

        Closing a socket with unread data resets the connection, and the client loses the response.
        """
        self.socket.shutdown(socket.SHUT_WR)
        self.socket.settimeout(_LINGER_SECONDS)
        deadline = time.monotonic() + _LINGER_SECONDS
        while self.socket.recv(2**18) and time.monotonic() < deadline:
            pass


def _make_socket_file(sock: socket.socket, mode: str, _size: int) -> Any:
    """Return a reader or a writer for `sock`, without the copy that cheroot makes of each write."""

    def write(data: bytes) -> None:
        try:
            sock.sendall(data)
        except TimeoutError:
            # Otherwise cheroot would terminate the body as if it were complete.
            sock.shutdown(socket.SHUT_RDWR)
            raise

    return sock.makefile("rb") if "r" in mode else SimpleNamespace(write=write)


class _ThreadPerConnection:
    """Replaces cheroot's fixed thread pool, which open streams would exhaust."""

    def __init__(self) -> None:
        self._threads: dict[_Connection, threading.Thread] = {}
        self._closed_counter = itertools.count(1)

    def start(self) -> None:
        """Do nothing: `put` starts a thread for each connection."""

    def put(self, connection: _Connection) -> None:
        if len(self._threads) >= _MAX_CONNECTIONS:
            connection.close()
            return
        thread = threading.Thread(target=self._serve_connection, args=[connection], daemon=True)
        self._threads[connection] = thread
        thread.start()

    def stop(self, timeout_seconds: float) -> None:
        """Disconnect all clients, and wait while a request finishes every `timeout_seconds`."""
        threads = self._threads.copy()
        for connection in threads:
            with suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)
        for thread in threads.values():
            while thread.is_alive():
                open_count = len(self._threads)
                thread.join(timeout_seconds)
                if thread.is_alive() and len(self._threads) == open_count:
                    return

    def _serve_connection(self, connection: _Connection) -> None:
        try:
            connection.serve_requests()
        finally:
            del self._threads[connection]
            connection.close()
        # Short-lived threads fragment the heap, which glibc keeps resident until `malloc_trim`.
        if (
            next(self._closed_counter) % _CONNECTIONS_PER_TRIM == 0
            and platform.libc_ver()[0] == "glibc"
        ):
            ctypes.CDLL(None).malloc_trim(0)

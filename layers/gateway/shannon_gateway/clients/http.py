"""A pull-based HTTP/1.1 client with connection pooling. httptools parses the responses.

It replaces urllib3, which took 40% of a request's CPU time and cannot interrupt a blocked read, so
pings would need a second thread. Here a read blocks for at most `_POLL_INTERVAL_SECONDS`, then
yields an empty chunk so that the consumer can decide whether to continue. Every transport failure
is an `OSError`.
"""

import math
import select
import socket
import ssl
import sys
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from functools import cache
from urllib.parse import SplitResult, urlsplit

import httptools

CONNECT_TIMEOUT_SECONDS = 2
_POLL_INTERVAL_SECONDS = 0.1
_MAX_IDLE_SECONDS = 50  # after a longer Lambda freeze, the peer may have silently disconnected
_TCP_USER_TIMEOUT_MS = 2000
_READ_BYTES = 2**14  # the maximum size of a TLS record
_MAX_ERROR_BYTES = 2**16

_ConnectionPool = deque[tuple[socket.socket, float]]  # each with the time when it became idle


class ConnectFailedError(OSError):
    """The connection could not be established, so the request was not sent."""


class HttpStatusError(Exception):
    """The server responded with a status other than 200."""

    def __init__(self, response: "HttpResponse", body: bytes) -> None:
        super().__init__(response.status)  # omit the body, which may quote a prompt
        self.status = response.status
        self.headers = response.headers
        self.text = body.decode(errors="replace")


class Transport:
    """Sends requests over a connection pool per host. Thread-safe."""

    def __init__(self, ca_bundle: str | None = None) -> None:
        self._ca_bundle = ca_bundle
        self._pools: defaultdict[str, _ConnectionPool] = defaultdict(deque)
        weakref.finalize(self, _close_pools, self._pools)

    def fetch(
        self,
        method: str,
        url_text: str,
        headers: Mapping[str, str],
        body: bytes,
        read_timeout_seconds: float,
    ) -> tuple["HttpResponse", bytes]:
        """Send one request without retries, and return the response and its complete body."""
        url = urlsplit(url_text)
        pool = self._pools[url.netloc]
        with closing(
            HttpResponse(_pop_reusable_connection(pool) or self._connect(url), pool)
        ) as response:
            for _ in response.send_request(
                _encode_request(method, url, headers, body), read_timeout_seconds
            ):
                pass
            return response, b"".join(response.iter_chunks(read_timeout_seconds))

    def stream(
        self,
        url_text: str,
        headers: Mapping[str, str],
        body: bytes | None,
        header_timeout_seconds: float = math.inf,
    ) -> Generator[bytes, None, None]:
        """Send a request and yield the body's chunks. Closing the generator early disconnects."""
        with closing(
            (yield from self.open_response(url_text, headers, body, header_timeout_seconds))
        ) as response:
            yield from response.iter_body()

    def close(self) -> None:
        _close_pools(self._pools)

    def open_response(
        self,
        url_text: str,
        headers: Mapping[str, str],
        body: bytes | None,
        header_timeout_seconds: float = math.inf,
    ) -> Generator[bytes, None, "HttpResponse"]:
        """POST `body`, or GET if it is None, and return the response once its headers arrive.

        Yield b"" per poll interval until then. A pooled connection may have been silently dropped,
        so if it fails or exceeds `header_timeout_seconds`, retry once on a new connection.
        """
        url = urlsplit(url_text)
        message = _encode_request("GET" if body is None else "POST", url, headers, body or b"")
        pool = self._pools[url.netloc]
        if connection := _pop_reusable_connection(pool):
            if hasattr(socket, "TCP_USER_TIMEOUT"):  # Linux's default is about 15 minutes
                connection.setsockopt(socket.SOL_TCP, socket.TCP_USER_TIMEOUT, _TCP_USER_TIMEOUT_MS)
            with suppress(OSError):
                return (
                    yield from HttpResponse(connection, pool).send_request(
                        message, header_timeout_seconds
                    )
                )
        return (yield from HttpResponse(self._connect(url), pool).send_request(message))

    def _connect(self, url: SplitResult) -> socket.socket:
        is_secure = url.scheme == "https"
        try:
            target = url.hostname, url.port or (443 if is_secure else 80)
            connection = socket.create_connection(target, CONNECT_TIMEOUT_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if is_secure:
                context = _get_tls_context(self._ca_bundle)
                connection = context.wrap_socket(connection, server_hostname=url.hostname)
        except OSError as error:
            raise ConnectFailedError(type(error).__name__) from error
        connection.settimeout(_POLL_INTERVAL_SECONDS)
        return connection


class HttpResponse:
    """One response. Its connection returns to the pool once it is complete, or else is closed."""

    def __init__(self, connection: socket.socket, pool: _ConnectionPool) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}  # names in lower case
        self._connection: socket.socket | None = connection
        self._pool = pool
        self._received_chunks: list[bytes] = []
        self._parse_error: OSError | None = None
        self.on_body = self._received_chunks.append
        self._parser = httptools.HttpResponseParser(self)

    def send_request(
        self, message: bytes, read_timeout_seconds: float = math.inf
    ) -> Generator[bytes, None, "HttpResponse"]:
        """Send `message`, and yield b"" per poll interval until the response headers arrive."""
        unsent, empty_chunks = memoryview(message), _yield_empty_chunks(read_timeout_seconds)
        try:
            while not self.status and self._connection:
                try:
                    if unsent:
                        unsent = unsent[self._connection.send(unsent) :]
                    else:
                        self._receive_data(self._connection)
                except TimeoutError as error:
                    yield _handle_poll_timeout(error, empty_chunks)
            return self
        finally:
            if not self.status:
                self.close()

    def iter_body(self) -> Iterator[bytes]:
        """Yield the body's chunks if the status is 200. Otherwise raise `HttpStatusError`."""
        if self.status == 200:
            yield from self.iter_chunks()
            return
        error_body = b""
        with suppress(OSError):
            for chunk in self.iter_chunks():
                if len(error_body := error_body + chunk) > _MAX_ERROR_BYTES:
                    break
                yield b""
        raise HttpStatusError(self, error_body)

    def iter_chunks(self, read_timeout_seconds: float = math.inf) -> Iterator[bytes]:
        """Yield the body's bytes as they arrive, and b"" per poll interval without data."""
        empty_chunks = _yield_empty_chunks(read_timeout_seconds)
        while self._received_chunks or self._connection:
            if self._received_chunks:
                data = b"".join(self._received_chunks)
                self._received_chunks.clear()
                yield data
            elif self._parse_error:
                raise self._parse_error
            elif self._connection:
                try:
                    self._receive_data(self._connection)
                except TimeoutError as error:
                    yield _handle_poll_timeout(error, empty_chunks)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._release_connection()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower().decode("latin-1")] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status
        else:  # a 1xx response; the final one follows
            self.headers.clear()

    def on_message_complete(self) -> None:
        if not self.status:
            return
        if self._connection and self._parser.should_keep_alive():
            self._pool.append((self._connection, time.time()))
            self._release_connection()
        self.close()

    def _release_connection(self) -> None:
        self._connection = None
        self._parser = None  # type: ignore[assignment]  # break the reference cycle

    def _receive_data(self, connection: socket.socket) -> None:
        if not (data := connection.recv(_READ_BYTES)):
            if not self.status or self.headers.keys() & {"content-length", "transfer-encoding"}:
                raise ConnectionResetError
            return self.close()  # without a length header, EOF ends the body
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            # `iter_chunks` raises this after yielding the body that was already parsed.
            self._parse_error = ConnectionError("malformed HTTP response")
            if not self.status:
                raise self._parse_error from None


def _encode_request(
    method: str, url: SplitResult, headers: Mapping[str, str], body: bytes
) -> bytes:
    lines = [f"{method} {url.path or '/'} HTTP/1.1", f"Host: {url.netloc}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    lines.append(f"Content-Length: {len(body)}\r\n\r\n")
    return "\r\n".join(lines).encode() + body


def _yield_empty_chunks(read_timeout_seconds: float) -> Iterator[bytes]:
    """Yield b"" per poll interval. Raise TimeoutError after `read_timeout_seconds`."""
    elapsed_seconds = _POLL_INTERVAL_SECONDS
    while elapsed_seconds < read_timeout_seconds:
        yield b""
        elapsed_seconds += _POLL_INTERVAL_SECONDS
    raise TimeoutError(f"socket timed out: {read_timeout_seconds=}")


def _handle_poll_timeout(timeout: TimeoutError, empty_chunks: Iterator[bytes]) -> bytes:
    if timeout.errno:  # ETIMEDOUT from the kernel, not the poll interval
        raise ConnectionAbortedError from timeout
    return next(empty_chunks)


def is_readable(connection: socket.socket) -> bool:
    if sys.platform == "win32":  # elsewhere, select() cannot watch a descriptor above 1023
        return bool(select.select([connection], [], [], 0)[0])
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(0))


def _close_pools(pools_by_host: Mapping[str, _ConnectionPool]) -> None:
    for pool in list(pools_by_host.values()):
        while pool:
            pool.pop()[0].close()


def _pop_reusable_connection(pool: _ConnectionPool) -> socket.socket | None:
    """Pop the newest open connection, or return None. Popping makes sharing `pool` thread-safe."""
    with suppress(IndexError):
        oldest_allowed = time.time() - _MAX_IDLE_SECONDS
        while pool[0][1] < oldest_allowed:
            pool.popleft()[0].close()
        while True:
            connection, _ = pool.pop()
            if not is_readable(connection):
                return connection
            connection.close()  # an idle socket is readable if the server has disconnected
    return None


@cache
def _get_tls_context(ca_bundle: str | None) -> ssl.SSLContext:
    """Return the shared TLS context for `ca_bundle`. Loading certificates is slow."""
    return ssl.create_default_context(cafile=ca_bundle)

"""Minimal HTTP/1.1 for the client and stubs. A library's overhead would distort the results."""

import socket
from collections.abc import Iterator, Mapping
from typing import Self

from shannon_runtime.connection import encode_chunk

HOST = "127.0.0.1"
TIMEOUT_SECONDS = 60
CHUNKED = {"Transfer-Encoding": "chunked"}
LAST_CHUNK = b"0\r\n\r\n"
OK = "HTTP/1.1 200 OK"

Headers = Mapping[str, str]


class HttpConnection:
    def __init__(self, sock: socket.socket, timeout: float | None = TIMEOUT_SECONDS) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.settimeout(timeout)
        self._socket = sock
        self._reader = sock.makefile("rb", 2**16)
        self.send = sock.sendall

    @classmethod
    def connect(cls, port: int, timeout: float = TIMEOUT_SECONDS) -> Self:
        return cls(socket.create_connection((HOST, port)), timeout)

    def enable_quick_ack(self) -> None:
        """Set TCP_QUICKACK, or delayed ACKs add 40 ms for a server that uses Nagle's algorithm."""
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def read_head(self) -> tuple[str, Headers]:
        """Return the start line, and the headers keyed by lowercase name."""
        if not (start_line := self._reader.readline()):
            raise ConnectionError("The connection was closed")
        headers = {}
        while line := self._reader.readline().rstrip():
            name, _, value = line.decode().partition(":")
            headers[name.lower()] = value.lstrip()
        return start_line.decode().rstrip(), headers

    def read_body(self, headers: Headers) -> Iterator[bytes]:
        """Yield each chunk of the body as it arrives."""
        if "transfer-encoding" not in headers:
            yield self._reader.read(int(headers.get("content-length", 0)))
            return
        while size := int(self._reader.readline() or b"0", 16):
            yield self._reader.read(size)
            self._reader.readline()
        if (trailer := self._reader.readline()) != b"\r\n":
            raise ConnectionError(f"Truncated body: expected CRLF, got {trailer!r}")

    def close(self) -> None:
        self._reader.close()
        self._socket.close()


def encode_head(start_line: str, headers: Headers) -> bytes:
    lines = [start_line, *(f"{name}: {value}" for name, value in headers.items())]
    return ("\r\n".join(lines) + "\r\n\r\n").encode()


def encode_message(start_line: str, headers: Headers, body: bytes) -> bytes:
    return encode_head(start_line, {**headers, "Content-Length": str(len(body))}) + body


def encode_chunked_message(start_line: str, headers: Headers, body: bytes) -> bytes:
    return encode_head(start_line, {**headers, **CHUNKED}) + encode_chunk(body) + LAST_CHUNK


def create_listener() -> socket.socket:
    return socket.create_server((HOST, 0))


def get_port(listener: socket.socket) -> int:
    return int(listener.getsockname()[1])

"""A minimal HTTP/1.1 client for the Runtime API, on a raw socket: `http.client` uses more CPU."""

import socket
import struct

Address = tuple[str, int]

# A client that stops reading must not block a write until the function times out, which would leave
# the response unbilled. The function timeout has a margin for two such writes and the settlement.
SEND_TIMEOUT_SECONDS = 15


class ApiConnection:
    def __init__(self, address: Address) -> None:
        self._socket = socket.socket()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # `settimeout` would poll before each write, and limit the wait for an invocation too.
        timeout = struct.pack("ll", SEND_TIMEOUT_SECONDS, 0)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeout)
        self._socket.connect(address)
        self._reader = self._socket.makefile("rb")

    def send_bytes(self, data: bytes) -> None:
        """Send `data` in one system call: `sendall` would restart the timeout per partial write."""
        try:
            sent = self._socket.send(data)
        except BlockingIOError:
            sent = 0
        if sent < len(data):
            raise TimeoutError(f"Runtime API write timed out: sent {sent} of {len(data)} bytes")

    def receive_response(self) -> tuple[dict[bytes, bytes], bytes | bytearray]:
        """Return a 2xx response's headers, with lowercase names, and body. Raise otherwise."""
        status = self._reader.readline()
        if not status.startswith(b"2", len(b"HTTP/1.1 ")):
            raise ConnectionError(f"The Runtime API returned status {status!r}")
        headers = self._read_headers()
        if b"transfer-encoding" in headers:
            return headers, self._read_chunks()
        return headers, self._reader.read(int(headers.get(b"content-length", 0)))

    def is_open(self) -> bool:
        """Return whether an unused connection is still open. Any readable data must be EOF."""
        try:
            self._socket.recv(1, socket.MSG_DONTWAIT)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def _read_headers(self) -> dict[bytes, bytes]:
        headers = {}
        while line := self._reader.readline().rstrip():
            name, _, value = line.partition(b":")
            headers[name.lower()] = value.lstrip()
        return headers

    def _read_chunks(self) -> bytearray:
        body = bytearray()
        while size := int(self._reader.readline(), 16):
            body += self._reader.read(size)
            self._reader.readline()
        self._read_headers()  # the trailers
        return body


def encode_chunk(data: bytes) -> bytes:
    """Encode `data` as an HTTP chunk. Return b"" if it is empty: a zero chunk ends the body."""
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""

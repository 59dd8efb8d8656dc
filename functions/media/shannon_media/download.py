"""Downloads client-supplied URLs, from public IP addresses only.

Each hop's host is resolved once and the socket connects to the validated address, which prevents
DNS rebinding. All connection failures share one message, so errors reveal nothing about the
network.
"""

import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from http.client import HTTPException
from ipaddress import ip_address, ip_network
from urllib.parse import urljoin

from urllib3 import BaseHTTPResponse
from urllib3.connection import HTTPConnection
from urllib3.exceptions import HTTPError
from urllib3.util import Url, parse_url

from shannon_gateway.attachments import limits
from shannon_gateway.attachments.limits import MIB, TooLargeError, UnreadableError

_DEFAULT_PORTS = {"http": 80, "https": 443}
_CONNECT_TIMEOUT_SECONDS = 4
_HEADERS = {"User-Agent": "shannon-gateway/1 (fetches a file for an API caller)", "Accept": "*/*"}

_UNICAST_V6 = ip_network("2000::/3")  # excludes IPv4-mapped, NAT64 and site-local addresses
_NON_PUBLIC_NETWORKS = [
    ip_network("192.0.0.0/24"),  # older Python versions report most of it as global
    ip_network("168.63.129.16/32"),  # Azure's host services
    ip_network("2002::/16"),  # 6to4 can embed any IPv4 address
]


def is_public_address(address: str) -> bool:
    ip = ip_address(address)
    if ip.version == 6 and ip not in _UNICAST_V6:
        return False
    return (
        ip.is_global
        and not ip.is_multicast
        and not any(ip in network for network in _NON_PUBLIC_NETWORKS)
    )


def resolve_host(host: str) -> list[str]:
    return [str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


class Downloader:
    """Downloads the URLs of one request under a shared timeout and byte limit."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._fetched_bytes = 0
        self._cancelled = False
        self._timer = threading.Timer(limits.FETCH_TIMEOUT_SECONDS, self.cancel)
        self._timer.daemon = True

    def fetch_url(self, url: str) -> bytes:
        if not url.strip().lower().startswith(("http://", "https://")):
            raise UnreadableError("expected an http(s) URL or a base64 data: URL")
        with self._lock:
            if self._timer.ident is None:
                self._timer.start()
        with suppress(OSError, ValueError, HTTPError, HTTPException):
            return self._follow_redirects(url.strip())
        raise UnreadableError(
            f"the URL could not be fetched; it must be public and give the file within "
            f"{limits.FETCH_TIMEOUT_SECONDS} seconds and {limits.MAX_REDIRECTS} redirects, "
            "with no sign-in"
        )

    def cancel(self) -> None:
        """Abort all downloads by shutting down their sockets, even if data is still arriving."""
        self._timer.cancel()
        with self._lock:
            self._cancelled = True
            for open_socket in self._sockets:
                with suppress(OSError):
                    open_socket.shutdown(socket.SHUT_RDWR)

    def _follow_redirects(self, url: str) -> bytes:
        for _ in range(limits.MAX_REDIRECTS + 1):
            with self._open_response(parse_url(url)) as response:
                if response.status == 200:
                    return self._read_body(response)
                if not (location := response.get_redirect_location()):
                    break
                url = urljoin(url, location)
        raise ConnectionError

    @contextmanager
    def _open_response(self, url: Url) -> Iterator[BaseHTTPResponse]:
        if url.scheme not in _DEFAULT_PORTS or not url.host:
            raise ConnectionError
        host, port = url.host.strip("[]"), url.port or _DEFAULT_PORTS[url.scheme]
        with (
            self._connect_to_public_address(host, port) as tcp_socket,
            self._track_socket(tcp_socket),
        ):
            tcp_socket.settimeout(limits.FETCH_TIMEOUT_SECONDS)
            is_https = url.scheme == "https"
            with closing(
                HTTPConnection(host, port, timeout=limits.FETCH_TIMEOUT_SECONDS)
            ) as connection:
                connection.sock = (
                    _get_tls_context().wrap_socket(tcp_socket, server_hostname=host)
                    if is_https
                    else tcp_socket
                )
                authority = url.host if port == _DEFAULT_PORTS[url.scheme] else f"{url.host}:{port}"
                headers = {"Host": authority, **_HEADERS}
                connection.request("GET", url.request_uri, headers=headers, preload_content=False)
                with connection.getresponse() as response:
                    yield response

    def _connect_to_public_address(self, host: str, port: int) -> socket.socket:
        for address in resolve_host(host):
            if not self._cancelled and is_public_address(address):
                with suppress(OSError):
                    return socket.create_connection((address, port), _CONNECT_TIMEOUT_SECONDS)
        raise ConnectionError

    @contextmanager
    def _track_socket(self, connected_socket: socket.socket) -> Iterator[None]:
        with connected_socket.dup() as handle:  # wrap_socket detaches the original
            with self._lock:
                if self._cancelled:
                    raise TimeoutError
                self._sockets.add(handle)
            try:
                yield
            finally:
                with self._lock:
                    self._sockets.remove(handle)

    def _read_body(self, response: BaseHTTPResponse) -> bytes:
        _check_file_size(response.length_remaining or 0)
        body = bytearray()
        while chunk := response.read(MIB):
            body += chunk
            _check_file_size(len(body))
            with self._lock:
                self._fetched_bytes += len(chunk)
            if self._fetched_bytes > limits.MAX_FETCHED_BYTES:
                raise TooLargeError(
                    f"the request's URLs together exceed the limit of "
                    f"{limits.MAX_FETCHED_BYTES // MIB} MiB"
                )
        if self._cancelled:  # without Content-Length, an aborted body would appear complete
            raise TimeoutError
        return bytes(body)


def _check_file_size(size_bytes: int) -> None:
    if size_bytes > limits.MAX_FILE_BYTES:
        raise TooLargeError(
            f"the file exceeds the limit of {limits.MAX_FILE_BYTES // MIB} MiB: "
            f"it has at least {size_bytes:,} bytes"
        )


@cache
def _get_tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()

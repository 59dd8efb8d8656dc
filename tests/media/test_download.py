"""The downloader's address check and limits. Every host resolves to a loopback mock."""

import datetime
import gzip
import ssl
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from shannon_gateway.attachments import limits
from shannon_gateway.attachments.limits import TooLargeError, UnreadableError
from shannon_media import download
from shannon_media.download import Downloader, is_public_address
from tests.media.public_site import PUBLIC_ADDRESS, patch_public_hosts
from tests.support.web_site import serve_web_site


@pytest.fixture(autouse=True)
def _public_hosts(monkeypatch):
    patch_public_hosts(monkeypatch.setattr)


@pytest.fixture
def site():
    with serve_web_site() as server:
        server.pages["/file"] = (200, b"content")
        yield server


@pytest.fixture
def private_site():
    with serve_web_site() as server:
        server.pages["/file"] = (200, b"private")
        yield server


def fetch_last(site, *paths):
    downloader = Downloader()
    base = f"http://files.test:{site.server_port}"
    try:
        return [downloader.fetch_url(path if "://" in path else base + path) for path in paths][-1]
    finally:
        downloader.cancel()


def get_fetch_error(site, path):
    with pytest.raises(UnreadableError) as caught:
        fetch_last(site, path)
    return str(caught.value)


def test_only_global_unicast_addresses_are_public():
    private = """0.0.0.0 10.1.2.3 100.64.0.1 127.9.9.9 169.254.1.1 172.31.0.1 192.0.0.99 192.168.0.1
        198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::ffff:10.0.0.1 ::10.0.0.1 fd00::1
        64:ff9b::a00:1 2002:a00:1:: 2001::1 2001:db8::1 fe80::1%eth0 fec0::1 ff0e::1"""
    assert [address for address in private.split() if is_public_address(address)] == []
    assert all(map(is_public_address, ["93.184.215.14", "172.32.0.1", "2606:4700::1"]))


def test_url_is_trimmed_and_percent_encoded(site):
    site.pages["/caf%C3%A9%20menu.pdf"] = (
        200,
        gzip.compress(b"menu"),
        {"Content-Encoding": "gzip"},
    )
    assert fetch_last(site, "/café menu.pdf?sig=a%2Fb#page=2 ") == b"menu"
    [request] = site.requests
    assert request.path == "/caf%C3%A9%20menu.pdf?sig=a%2Fb"
    assert request.headers["Host"] == f"files.test:{site.server_port}"


def test_host_is_resolved_once_to_prevent_dns_rebinding(site, monkeypatch):
    dns_results = [[PUBLIC_ADDRESS]]
    monkeypatch.setattr(download, "resolve_host", lambda host: dns_results.pop())
    assert fetch_last(site, "/file") == b"content"


def test_private_address_gets_no_request_and_the_generic_error(site, private_site):
    site.pages["/hop"] = (302, b"", {"Location": f"{private_site.url}/file"})
    site.pages["/scheme"] = (302, b"", {"Location": f"ftp://files.test:{site.server_port}/file"})
    site.pages["/cut"] = (200, b"half", {"Content-Length": 100})
    named = f"http://inner.test:{private_site.server_port}/file"
    paths = [f"{private_site.url}/file", named, "/hop", "/scheme", "/cut", "/missing", "http://"]
    [message] = {get_fetch_error(site, path) for path in paths}
    assert "could not be fetched" in message
    assert private_site.requests == []


def test_redirects_are_followed_up_to_the_limit(site):
    site.pages["/0"] = (200, b"end")
    for hop in range(1, 7):
        site.pages[f"/{hop}"] = (301, b"", {"Location": f"./{hop - 1}"})
    assert fetch_last(site, "/5") == b"end"
    assert "5 redirects" in get_fetch_error(site, "/6")


@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\nX: ", b"HTTP/1.0 200 OK\r\n\r\n"])
def test_slow_server_is_disconnected_at_the_timeout(site, monkeypatch, start):
    def send_slowly(request):
        request.wfile.write(start)
        for _ in range(200):
            request.wfile.write(b"x")
            time.sleep(0.02)
        request.finished = True

    monkeypatch.setattr(limits, "FETCH_TIMEOUT_SECONDS", 0.3)
    site.pages["/slow"] = send_slowly
    assert "could not be fetched" in get_fetch_error(site, "/slow")
    assert not hasattr(site.requests[0], "finished")


def test_file_and_total_download_size_limits_are_enforced(site, monkeypatch):
    site.pages["/declared"] = (200, b"", {"Content-Length": 2**40})
    site.pages["/packed"] = (200, gzip.compress(bytes(33 * 2**20), 1), {"Content-Encoding": "gzip"})
    message = "the file exceeds the limit of 32 MiB: it has at least {:,} bytes"
    assert get_fetch_error(site, "/declared") == message.format(2**40)
    assert get_fetch_error(site, "/packed") == message.format(33 * 2**20)
    monkeypatch.setattr(limits, "MAX_FETCHED_BYTES", 10)
    with pytest.raises(TooLargeError, match="together"):
        fetch_last(site, "/file", "/file")


def test_https_verifies_the_certificate_hostname(tmp_path, monkeypatch):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=files.test")
    dates = datetime.datetime(2020, 1, 1), datetime.datetime(2120, 1, 1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("files.test")]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := tmp_path / "site.pem").write_bytes(certificate.public_bytes(pem) + secret)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)
    with serve_web_site(tls) as site:
        site.pages["/file"] = (200, b"content")
        url = f"https://files.test:{site.server_port}/file"
        assert "could not be fetched" in get_fetch_error(site, url)
        monkeypatch.setattr(
            download, "_get_tls_context", lambda: ssl.create_default_context(cafile=path)
        )
        assert fetch_last(site, url) == b"content"
        assert "could not be fetched" in get_fetch_error(site, url.replace("files.", "other."))

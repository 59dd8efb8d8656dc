"""The sandbox's HTTP server, with the real app behind it."""

import json
import socket
import threading
from http.client import HTTPConnection, IncompleteRead

import httpx
import pytest

from shannon_cli.sandbox.wsgi_server import serve_wsgi
from shannon_gateway.config.environment import MAX_BODY_BYTES
from tests.support import wait_until

CHAT = "/v1/chat/completions"
JSON = {"Content-Type": "application/json"}


def make_body(size_bytes):
    """Return a valid request body, padded to `size_bytes` with an ignored field."""
    body = json.dumps({"messages": [{"role": "user", "content": "Hi"}], "padding": ""}).encode()
    return body[:-2] + b"x" * (size_bytes - len(body)) + body[-2:]


def split_into_chunks(body):
    return (body[start : start + 5000] for start in range(0, len(body), 5000))


def parse_address(url):
    return httpx.URL(url).host, httpx.URL(url).port


@pytest.mark.parametrize("encode_body", [bytes, split_into_chunks])
def test_maximum_body_is_accepted_and_the_connection_is_reused(api_client, encode_body):
    connection = HTTPConnection(*parse_address(api_client.url))
    for size_bytes in (MAX_BODY_BYTES, 100):
        connection.request(
            "POST",
            CHAT,
            encode_body(make_body(size_bytes)),
            JSON | {"x-api-key": api_client.api_key},
        )
        response = connection.getresponse()
        assert (response.status, response.will_close) == (200, False)
        assert "Hello" in json.load(response)["choices"][0]["message"]["content"]
    connection.close()


@pytest.mark.parametrize("encode_body", [bytes, split_into_chunks])
@pytest.mark.parametrize("status", [401, 413])
def test_early_rejection_reaches_a_client_that_reads_after_uploading(
    api_client, encode_body, status
):
    headers = JSON | {"x-api-key": api_client.api_key if status == 413 else "wrong"}
    connection = HTTPConnection(*parse_address(api_client.url))
    connection.request("POST", CHAT, encode_body(make_body(MAX_BODY_BYTES + 2**23)), headers)
    response = connection.getresponse()
    assert (response.status, "error" in json.load(response)) == (status, True)
    connection.close()


@pytest.mark.parametrize(("length", "status"), [("9999999", b"401"), ("-5", b"400"), ("x", b"400")])
def test_rejection_does_not_wait_for_the_body(gateway, length, status):
    with socket.create_connection(parse_address(gateway.url), timeout=20) as client:
        client.sendall(f"POST {CHAT} HTTP/1.1\r\nContent-Length: {length}\r\n\r\n".encode())
        assert client.recv(100).split()[1] == status


def test_a_request_id_passes_unchanged(gateway):
    request_id = 'MiXed  case, "quoted"; 100%=_'
    response = gateway.http.get("/health", headers={"x-request-id": request_id})
    assert response.headers["x-request-id"] == request_id


def test_app_detects_a_client_disconnect():
    observed = []

    def observe_disconnect(environ, start_response):
        observed.append(environ["shannon.is_client_disconnected"]())
        observed.append(wait_until(environ["shannon.is_client_disconnected"]))
        start_response("200 OK", [])
        return []

    with serve_wsgi(observe_disconnect) as url:
        with socket.create_connection(parse_address(url)) as client:
            client.sendall(b"GET / HTTP/1.1\r\n\r\n")
            wait_until(lambda: observed)
        wait_until(lambda: len(observed) == 2)
    assert observed == [False, True]


def test_write_timeout_leaves_the_stream_detectably_incomplete():
    write_failed = threading.Event()

    def write_forever(_environ, start_response):
        write = start_response("200 OK", [])
        try:
            while True:
                write(b"x" * 10)
        except OSError:
            write_failed.set()
        return []

    with serve_wsgi(write_forever, io_timeout_seconds=1) as url:
        connection = HTTPConnection(*parse_address(url))
        connection.request("GET", "/")
        assert write_failed.wait(60)
        with pytest.raises(IncompleteRead):
            connection.getresponse().read()
        connection.close()


def test_port_can_be_bound_again_while_a_connection_is_in_time_wait():
    with serve_wsgi(None) as url:
        port = httpx.URL(url).port
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(b"malformed\r\n")
            while client.recv(4096):  # the server closes first, so its socket enters TIME_WAIT
                pass
    with serve_wsgi(None, port) as restarted_url:
        assert restarted_url == url


@pytest.mark.parametrize(("finishing_count", "abandoned_count"), [(5, 0), (3, 2)])
def test_stop_waits_until_no_request_finishes_within_the_timeout(
    monkeypatch, finishing_count, abandoned_count
):
    releases, threads = [], []

    def block_request(_environ, start_response):
        releases.append(release := threading.Event())
        threads.append(threading.current_thread())
        release.wait()
        start_response("200 OK", [])
        return []

    def simulate_timeout(thread, timeout=None):
        """Finish one request, the newest, in place of waiting for `timeout`."""
        if timeout is None:
            join_thread(thread)
        elif len(threads) > 5 - finishing_count:
            releases.pop().set()
            join_thread(threads.pop())

    join_thread = threading.Thread.join
    with serve_wsgi(block_request) as url:
        for index in range(5):
            with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as client:
                client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
                wait_until(lambda index=index: len(threads) > index)
        monkeypatch.setattr(threading.Thread, "join", simulate_timeout)
    assert len(threads) == abandoned_count
    for release in releases:
        release.set()

"""The runtime as a subprocess, against a fake Runtime API."""

import base64
import json
import socket

import pytest

from tests.runtime.runtime_api import TIMEOUT_SECONDS, make_proxy_event, run_function
from tests.support import wait_until

SECRET = "my private prompt"


def invoke_echo(probe, **options):
    return json.loads(probe.invoke(make_proxy_event("GET", "/echo_environ"), **options).read_body())


@pytest.mark.parametrize("route", ["/stream_iterable", "/stream_with_write"])
def test_chunks_are_streamed_without_buffering(probe, tmp_path, route):
    invocation = probe.invoke(make_proxy_event("POST", route, str(tmp_path)))
    received = []
    for index, data in enumerate(invocation.iter_chunks()):
        received.append(data)
        (tmp_path / str(index)).touch()
    assert received == [b"chunk 0", b"chunk 1", b"chunk 2"]
    assert invocation.metadata == {"statusCode": 200, "headers": {"content-type": "text/plain"}}
    assert not invocation.trailers


def test_empty_body_becomes_newline_and_repeated_headers_are_preserved(probe):
    invocation = probe.invoke(make_proxy_event("GET", "/redirect"))
    assert invocation.read_body() == b"\n"
    assert invocation.metadata == {
        "statusCode": 302,
        "headers": {"location": "/x"},
        "multiValueHeaders": {"set-cookie": ["a=1", "b=2"]},
    }


def test_head_response_omits_content_length(probe):
    invocation = probe.invoke(make_proxy_event("HEAD", "/respond_to_head"))
    assert invocation.read_body() == b"\n"
    assert invocation.metadata == {"statusCode": 200, "headers": {"content-type": "text/plain"}}


def test_exception_before_first_byte_is_an_invocation_error(probe):
    invocation = probe.invoke(make_proxy_event("POST", "/fail_early", SECRET))
    assert invocation.read_body() == b""
    assert invocation.error["errorType"] == "KeyError"
    assert SECRET not in str(invocation.error) + probe.read_log()
    assert json.loads(probe.read_log())["function_request_id"] == invocation.request_id
    assert invoke_echo(probe)["PATH_INFO"] == "/echo_environ"


def test_mid_stream_exception_is_reported_in_trailers(probe):
    invocation = probe.invoke(make_proxy_event("POST", "/fail_late", SECRET))
    assert invocation.read_body() == b"half"
    assert invocation.trailers["Lambda-Runtime-Function-Error-Type"] == "Runtime.KeyError"
    detail = base64.b64decode(invocation.trailers["Lambda-Runtime-Function-Error-Body"]).decode()
    assert json.loads(detail)["errorType"] == "KeyError"
    assert SECRET not in detail + probe.read_log()
    assert invoke_echo(probe)["PATH_INFO"] == "/echo_environ"


def test_thread_exception_is_logged_without_its_message(probe):
    assert probe.invoke(make_proxy_event("POST", "/fail_in_thread", SECRET)).read_body() == b"fine"
    assert json.loads(probe.read_log())["exception_name"] == "KeyError"
    assert SECRET not in probe.read_log()


@pytest.mark.parametrize("event", [b'{"body": "%b', b'{"body": "%b"}', b'["%b"]'])
def test_malformed_event_fails_only_its_invocation(probe, event):
    invocation = probe.invoke(event % SECRET.encode())
    assert invocation.read_body() == b""
    assert invocation.error
    assert SECRET not in probe.read_log()
    assert invoke_echo(probe)["PATH_INFO"] == "/echo_environ"


def test_response_body_is_closed_when_lambda_disconnects(probe):
    invocation = probe.invoke(make_proxy_event("GET", "/stream_forever"))
    assert next(invocation.iter_chunks()) == b"more"
    invocation.should_disconnect = True
    assert invoke_echo(probe)["PATH_INFO"] == "/echo_environ"
    assert "closed" in probe.read_log()


@pytest.mark.parametrize("size_bytes", [100, 2**20])
def test_write_times_out_when_client_stops_reading(probe, size_bytes):
    invocation = probe.invoke(make_proxy_event("GET", f"/write_until_error?bytes={size_bytes}"))
    next(invocation.iter_chunks())
    invocation.read_enabled.clear()
    assert probe.read_log().splitlines() == ["TimeoutError", "BrokenPipeError"]  # and no crash
    invocation.read_enabled.set()
    invocation.read_body()
    assert not invocation.is_complete
    assert invoke_echo(probe)["PATH_INFO"] == "/echo_environ"


def test_writer_and_trace_id_do_not_leak_between_invocations(probe):
    assert probe.invoke(make_proxy_event("GET", "/save_writer")).read_body() == b"saved"
    assert probe.invoke(make_proxy_event("GET", "/use_saved_writer")).read_body() == b"rejected"
    assert invoke_echo(probe, trace_id="Root=1-abc")["trace"] == "Root=1-abc"
    assert invoke_echo(probe)["trace"] is None


def test_runtime_reconnects_when_poll_connection_is_closed(probe):
    probe.api.keep_alive = False
    assert [invoke_echo(probe)["PATH_INFO"] for _ in range(3)] == ["/echo_environ"] * 3


def test_runtime_reconnects_when_spare_connection_is_closed(probe):
    probe.read_log()  # waits until it polls
    wait_until(lambda: probe.api.unused_connections)
    probe.api.unused_connections.pop().shutdown(socket.SHUT_RDWR)
    assert invoke_echo(probe)["PATH_INFO"] == "/echo_environ"


def test_only_one_copy_of_large_body_is_in_memory_while_app_runs(probe):
    probe.invoke(make_proxy_event("GET", "/start_memory_tracing")).read_body()
    body = "x" * (6 * 2**20 - 1000) + "\N{GRINNING FACE}"
    for _ in range(2):
        size_bytes, traced_bytes = map(
            int, probe.invoke(make_proxy_event("POST", "/measure_memory", body)).read_body().split()
        )
        assert size_bytes == len(body.encode())
        assert traced_bytes < size_bytes * 1.1


def test_import_error_is_reported_and_process_exits(wrapper, probe_root):
    with run_function(wrapper, probe_root, "missing.app") as function:
        error = function.api.init_errors.get(timeout=TIMEOUT_SECONDS)
        assert error["errorType"] == "ModuleNotFoundError"
        assert function.process.wait(TIMEOUT_SECONDS) == 1
        assert "No module named 'missing'" in function.read_log()


def test_bodies_in_reference_cycles_are_collected_after_each_invocation(probe):
    probe.invoke(make_proxy_event("GET", "/start_memory_tracing")).read_body()
    for _ in range(5):
        response = probe.invoke(
            make_proxy_event("POST", "/create_reference_cycle", "x" * 1_000_000)
        ).read_body()
    body_bytes, traced_bytes = map(int, response.split())
    assert traced_bytes < 2.5 * body_bytes

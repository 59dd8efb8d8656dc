"""Compares the overload benchmark's queue model with real vLLM, run with the stack's options."""

import json
import queue
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from threading import Barrier
from urllib.parse import urlsplit

import pytest

from benchmarks import http1
from benchmarks.overload.model import QueueingModel
from benchmarks.workloads import Script
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from shannon_gateway.config import BackendConfig
from shannon_gateway.config.vllm_server import VllmServer
from tests.support import wait_until
from tests.vllm.real_vllm import CONTEXT_WINDOW, OPTIONS, RealVllm, install_vllm

MAX_NUM_SEQS, CAPACITY = 2, 5
BUSY_ERROR = {
    "message": "The engine is currently busy and cannot accept new requests. "
    "Please try again later or on a different instance.",
    "type": "Service Unavailable",
    "param": None,
    "code": 503,
}


def iter_stack_options():
    """Yield the command-line options that AWS's image derives from the stack's environment."""
    limits = {"max_num_seqs": MAX_NUM_SEQS, "max_num_queued_reqs": CAPACITY}
    backend = BackendConfig(weights="any/model", context_window=CONTEXT_WINDOW, vllm=limits)
    for name, value in VllmServer("small", backend).build_vllm_environment().items():
        option = "--" + name.removeprefix("SM_VLLM_").lower().replace("_", "-")
        if name.startswith("SM_VLLM_") and option not in ("--model", *OPTIONS):
            yield from [option] if value == "true" else [option, value]


@dataclass
class Model:
    url: str
    get_request_counts: object  # returns (running, waiting)


class Stream:
    """A streaming request. With the default `tokens`, it outlasts the test."""

    def __init__(self, url, priority=0, tokens=900):
        message = {"role": "user", "content": str(Script(tokens, gap_ms=100))}
        body = {"messages": [message], "stream": True, "max_tokens": tokens, "priority": priority}
        self._socket = socket.create_connection((http1.HOST, urlsplit(url).port))
        self._connection = http1.HttpConnection(self._socket, timeout=120)
        headers = {"Host": http1.HOST, "Content-Type": "application/json"}
        request = "POST /v1/chat/completions HTTP/1.1"
        self._connection.send(http1.encode_message(request, headers, json.dumps(body).encode()))
        status_line, self.headers = self._connection.read_head()
        self.status = int(status_line.split()[1])
        self._chunks = self._connection.read_body(self.headers)

    def iter_frames(self):
        """Yield each SSE frame's data, or the body of an error response."""
        for chunk in self._chunks:
            for line in chunk.decode().splitlines():
                if line and not line.startswith(":"):
                    yield line.removeprefix("data: ")

    def close(self):
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._connection.close()


@pytest.fixture(scope="module")
def queueing_vllm():
    install_vllm()
    with RealVllm(*iter_stack_options(), log="queue.log") as server:
        server.set_script("Done.", reasoning="Think on. " * CONTEXT_WINDOW)
        yield server


def get_vllm_request_counts(server):
    text = server.http.get("/metrics").text
    gauges = (rf"^vllm:num_requests_{state}{{.*}} (\d+)" for state in ("running", "waiting"))
    return tuple(int(re.search(gauge, text, re.MULTILINE)[1]) for gauge in gauges)


@pytest.fixture(params=["scripted", "real"])
def model(request):
    with ExitStack() as stack:
        if request.param == "real":
            server = request.getfixturevalue("queueing_vllm")
            model = Model(server.url, lambda: get_vllm_request_counts(server))
        else:
            app = QueueingModel(MAX_NUM_SEQS, CAPACITY)
            url = stack.enter_context(serve_wsgi(app))
            model = Model(url, lambda: (len(app.running), len(app.waiting)))
        yield model
        wait_until(lambda: model.get_request_counts() == (0, 0))  # disconnecting frees every slot


@pytest.fixture
def submit_request(model):
    """Yield a function that sends a request and waits until the server has accepted it."""
    with ExitStack() as stack:

        def submit(priority):
            initial_count = sum(model.get_request_counts())
            stream = stack.enter_context(closing(Stream(model.url, priority)))
            wait_until(lambda: sum(model.get_request_counts()) > initial_count, 60)
            return stream

        yield submit


def classify_rejection(stream):
    """Return "status" or "frame" for how `stream` was rejected, or None if it was accepted."""
    first = json.loads(next(frames := stream.iter_frames()))
    if "error" not in first:
        return None
    assert first == {"error": BUSY_ERROR}
    assert "retry-after" not in stream.headers
    assert (stream.status, list(frames)) in [(503, []), (200, ["[DONE]"])]
    return "status" if stream.status == 503 else "frame"


def test_queue_orders_by_priority_value_then_arrival_without_preemption(model, submit_request):
    running = [submit_request(9), submit_request(9)]
    waiting = {"old": submit_request(5), "new": submit_request(5), "urgent": submit_request(0)}
    assert model.get_request_counts() == (2, 3)
    assert [stream.status for stream in waiting.values()] == [200] * 3  # before any chunk
    started = queue.Queue()

    def disconnect_after_first_frame(name):
        next(waiting[name].iter_frames())
        started.put(name)
        waiting[name].close()

    with ThreadPoolExecutor() as pool:
        for name in waiting:
            pool.submit(disconnect_after_first_frame, name)
        for _ in zip(range(20), running[0].iter_frames(), running[1].iter_frames(), strict=False):
            assert started.empty()
        running[0].close()
        assert [started.get(timeout=60) for _ in waiting] == ["urgent", "old", "new"]


def test_capacity_counts_running_and_waiting_requests_of_any_priority(model, submit_request):
    streams = [submit_request(5) for _ in range(CAPACITY)]
    with closing(Stream(model.url, priority=-1)) as extra_stream:
        assert classify_rejection(extra_stream)
    streams[-1].close()
    wait_until(lambda: model.get_request_counts() == (2, 2))
    assert submit_request(9).status == 200


def test_burst_is_rejected_with_both_503_and_error_frames(model):
    def send_request(barrier):
        barrier.wait()
        with closing(Stream(model.url, tokens=4)) as stream:
            return classify_rejection(stream)

    outcomes = set()
    for _ in range(10):
        with ThreadPoolExecutor(40) as pool:
            outcomes.update(pool.map(send_request, [Barrier(40)] * 40))
        if len(outcomes) == 3:
            break
    assert outcomes == {None, "status", "frame"}


def test_vllm_finishes_a_running_response_after_sigterm(queueing_vllm):
    """Must run last, since it stops the server."""
    with closing(Stream(queueing_vllm.url, tokens=40)) as stream:
        next(frames := stream.iter_frames())
        queueing_vllm.process.send_signal(signal.SIGTERM)
        *_, last, done = frames
    assert (json.loads(last)["choices"][0]["finish_reason"], done) == ("length", "[DONE]")
    queueing_vllm.process.wait(30)

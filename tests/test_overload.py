"""Tests with an overloaded model. Each test controls when responses end, and none is timed."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from benchmarks.overload.client import send_streaming_request
from benchmarks.overload.model import PROMPT_TOKENS, QueueingModel
from benchmarks.overload.parameters import QUICK
from benchmarks.workloads import Script
from shannon_cli.sandbox.wsgi_server import serve_wsgi
from tests.support import wait_until
from tests.support.aws_faults import AwsFaults
from tests.support.gateway import run_gateway

SCRIPT = Script(5)
CREDIT = 10**6


@pytest.fixture
def model():
    model = QueueingModel(QUICK.slots, QUICK.capacity)
    model.finish_allowed.clear()
    return model


@pytest.fixture
def gateway(model, tmp_path):
    limits = {"limits": {"max_parallel": QUICK.max_parallel}}
    with serve_wsgi(model) as url:
        server = SimpleNamespace(url=f"{url}/v1")
        with run_gateway(tmp_path, server, AwsFaults(), limits) as gateway:
            yield gateway


@pytest.fixture
def start_request(gateway, model):
    """Yield a function that sends a request for (api_client, label) and returns its future."""
    port = int(gateway.url.rpartition(":")[2])
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(QUICK.client_count + 1))
        stack.callback(model.finish_allowed.set)
        yield lambda api_client, label: pool.submit(
            send_streaming_request, port, api_client.api_key, label, SCRIPT
        )


def test_full_queue_rejects_immediately_without_charge_and_admitted_requests_complete(
    gateway, model, start_request
):
    api_clients = [gateway.create_client("prepaid", CREDIT) for _ in range(20)]
    futures = [
        start_request(api_clients[index % 20], f"request-{index}")
        for index in range(QUICK.client_count)
    ]
    # No response has finished, so none of the rejected requests waited for a slot.
    wait_until(
        lambda: sum(future.done() for future in futures) == QUICK.client_count - QUICK.capacity, 60
    )
    rejections = [future.result() for future in futures if future.done()]
    assert {(result.kind, result.status, result.has_retry_after) for result in rejections} == {
        ("rejected", 503, True)
    }
    assert len(model.running) == QUICK.slots

    model.finish_allowed.set()
    completed_labels = {
        result.label
        for result in (future.result() for future in futures)
        if result.kind == "complete"
    }
    assert len(completed_labels) == QUICK.capacity
    assert completed_labels == {job.label for job in model.jobs if job.started}
    assert len(model.jobs) == QUICK.client_count  # no request was retried

    hosted = gateway.config.models["Qwen3.5-4B"]
    cost = gateway.config.calculate_cost(
        hosted, uncached=PROMPT_TOKENS, cached=0, output=SCRIPT.length
    )
    balances = [api_client.get_balance() for api_client in api_clients]
    assert sum(CREDIT - balance["balance"] for balance in balances) == len(completed_labels) * cost
    assert not any(balance["reserved"] for balance in balances)


def test_light_account_gets_next_slot_ahead_of_two_heavy_accounts(gateway, model, start_request):
    # The heavy accounts have the higher plan, which must not affect priority.
    heavy_clients, light_client = (
        [gateway.create_client("pro"), gateway.create_client("pro")],
        gateway.create_client("free"),
    )
    for index in range(2 * QUICK.max_parallel):  # alternate, so that the last two queue
        start_request(heavy_clients[index % 2], f"heavy-{index}")
        wait_until(lambda index=index: len(model.jobs) > index)
    for index in range(8):  # these stay in their accounts' wait queues
        start_request(heavy_clients[index % 2], f"queued-{index}")
    assert len(model.waiting) == 2

    future = start_request(light_client, "light")
    wait_until(lambda: len(model.waiting) == 3)
    waiting = list(model.waiting)
    model.finish_allowed.set()
    assert future.result().kind == "complete"
    wait_until(lambda: all(job.started for job in waiting))
    assert min(waiting, key=lambda job: job.started).label == "light"

"""The ledger's invariants, tested through the HTTP API."""

import json
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from shannon_cli.sandbox.emulators.server import serve_emulators
from shannon_cli.sandbox.emulators.sqs import QUEUE_URL, Sqs
from shannon_gateway.clients.dynamodb_table import Table
from shannon_gateway.ledger import Ledger
from shannon_gateway.ledger.admin import audit_account
from shannon_gateway.ledger.heartbeat import RENEWAL_MARGIN_SECONDS
from shannon_runtime.connection import SEND_TIMEOUT_SECONDS
from tests.support import wait_until
from tests.support.api_client import create_http_client
from tests.support.processes import run_command
from tests.support.steps import Delta, Disconnect, Elapse, Gate, HttpError, NoUsage

HOSTED, CODER = "Qwen3.5-4B", "shannon-coder-1"
MESSAGES = [{"role": "user", "content": "Hi"}]
CHAT = "/v1/chat/completions"


def list_usage_records(client):
    return client.http.get("/v1/usage?limit=1000").json()["data"]


def wait_for_committed_records(gateway, client):
    """Wait until no reservation is open, assert a clean audit, and return the usage records."""
    wait_until(lambda: not get_account_item(gateway, client)["holds"]["M"], 60)
    assert audit_account(Table(gateway.aws, gateway.table), client.account_id).problems == []
    return list_usage_records(client)


def get_account_item(gateway, client):
    key = {"pk": {"S": client.account_id}, "sk": {"S": "account"}}
    return gateway.aws.get_client("dynamodb").get_item(TableName=gateway.table, Key=key)["Item"]


def open_stream(client, **fields):
    body = {"messages": MESSAGES, "stream": True, **fields}
    return client.http.stream("POST", "/v1/chat/completions", json=body)


def test_rate_limit_admits_120_of_150_concurrent_requests(gateway, api_client):
    with ThreadPoolExecutor(150) as pool:
        responses = list(pool.map(lambda _: api_client.post_chat(), range(150)))
    assert Counter(response.status_code for response in responses) == {200: 120, 429: 30}
    admitted = [response for response in responses if response.status_code == 200]
    remaining = [int(response.headers["x-ratelimit-remaining-requests"]) for response in admitted]
    assert sorted(remaining) == list(range(120))
    rejected = (response for response in responses if response.status_code == 429)
    assert all(1 <= int(response.headers["retry-after"]) <= 60 for response in rejected)
    cost = sum(response.json()["usage"]["balance_tokens"] for response in admitted)
    assert len(wait_for_committed_records(gateway, api_client)) == 120
    assert api_client.get_balance()["balance"] == 20_000_000 - cost


def test_balance_of_1000_admits_one_of_ten_600_token_reservations(gateway, vllm):
    client, gate = gateway.create_client("prepaid", 1000), Gate()
    vllm.respond = lambda body: [gate, "Hello"]
    with ThreadPoolExecutor(10) as pool:
        calls = [pool.submit(client.post_chat, max_tokens=600) for _ in range(10)]
        wait_until(lambda: sum(call.done() for call in calls) == 9)
        assert client.get_balance()["reserved"] == 600
        gate.open()
    responses = [call.result() for call in calls]
    assert Counter(response.status_code for response in responses) == {200: 1, 429: 9}
    assert not any("x-should-retry" in response.headers for response in responses)
    assert len(vllm.requests) == len(wait_for_committed_records(gateway, client)) == 1


def test_48_concurrent_requests_succeed_with_max_parallel_32(gateway, api_client, vllm):
    gate = Gate()
    vllm.respond = lambda body: [gate, "Hello"]
    with ThreadPoolExecutor(48) as pool:
        calls = [pool.submit(api_client.post_chat, max_tokens=32_000) for _ in range(48)]
        wait_until(lambda: gate.arrival_count == 32, 60)
        assert api_client.get_balance()["reserved"] == 32 * 32_000
        gate.open()
    assert [call.result().status_code for call in calls] == [200] * 48
    assert len(wait_for_committed_records(gateway, api_client)) == 48


def test_parallel_requests_overdraw_by_one_request_at_most(gateway):
    client = gateway.create_client("prepaid", 1000)
    with ThreadPoolExecutor(12) as pool:
        responses = list(
            pool.map(lambda _: client.post_chat("word " * 400, max_tokens=5), range(12))
        )
    assert {response.status_code for response in responses} == {200, 429}
    assert (
        0
        > client.get_balance()["balance"]
        > -max(record["cost"] for record in wait_for_committed_records(gateway, client))
    )


def test_sigkill_during_stream_leaks_no_reservation(serve, vllm):
    server = serve()
    client = server.create_client("prepaid", 1000)
    cost = client.post_chat(max_tokens=10).json()["usage"]["balance_tokens"]
    vllm.queue_script("Hello there", Gate())
    with open_stream(client, max_tokens=600) as response:
        next(lines := response.iter_lines())
        assert client.get_balance()["reserved"] == 600
        server.stop(signal.SIGKILL)
        lines.close()
    client = serve().create_client_with_key(client.api_key)
    assert run_command("audit", "--data-dir", server.data_dir).returncode == 0
    assert (client.get_balance()["balance"], client.get_balance()["reserved"]) == (1000 - cost, 0)
    assert [record["status"] for record in list_usage_records(client)] == ["expired", "completed"]


@pytest.mark.parametrize("streamed", [False, True])
def test_one_dynamodb_call_before_generation_and_one_before_the_last_frame(
    api_client, faults, monkeypatch, streamed
):
    may_commit, original_commit = threading.Event(), Ledger.commit
    monkeypatch.setattr(
        Ledger, "commit", lambda *args: may_commit.wait(60) and original_commit(*args)
    )
    with api_client.http.stream(
        "POST", CHAT, json={"messages": MESSAGES, "stream": streamed}
    ) as response:
        last = next(line for line in response.iter_lines() if "balance_tokens" in line)
    assert faults.list_operations() == ["UpdateItem", "InvokeEndpointWithResponseStream", "PutItem"]
    cost = json.loads(last.removeprefix("data: "))["usage"]["balance_tokens"]
    with create_http_client(api_client.url, api_client.http.headers) as other:
        balance = other.get("/v1/balance").json()
    assert (balance["balance"], balance["reserved"]) == (20_000_000 - cost, 0)
    may_commit.set()


@pytest.mark.parametrize("model", ["shannon-1.6-lite", CODER])
@pytest.mark.parametrize(
    ("script", "status", "is_billed"),
    [
        (["Hello"], "completed", True),
        ([NoUsage(), "Hello"], "completed", True),
        (["word " * 50], "cut", True),
        ([HttpError(400, "Invalid JSON schema")], "refused", False),
        ([HttpError(500)], "failed", False),
        (["Hello there", Disconnect()], "failed", False),
    ],
)
def test_each_outcome_is_settled_once(gateway, api_client, vllm, model, script, status, is_billed):
    vllm.queue_script(*script)
    api_client.post_chat(model=model, max_tokens=20, stream=True)
    [record] = wait_for_committed_records(gateway, api_client)
    assert (record["status"], record["cost"] > 0) == (status, is_billed and model != CODER)
    balance = api_client.get_balance()
    assert balance["balance"] == 20_000_000 - record["cost"]
    assert balance["coder_calls"] == 500 - (is_billed and model == CODER)


def test_abandoned_response_is_charged_for_generated_tokens(gateway, api_client, vllm):
    vllm.queue_script("one two three", Gate())
    with open_stream(api_client) as response:
        next(line for line in response.iter_lines() if "three" in line)
    [record] = wait_for_committed_records(gateway, api_client)
    assert (record["status"], record["completion_tokens"]) == ("abandoned", 3)
    assert record["cost"] == vllm.last_request.prompt_tokens + 3


def test_timed_out_response_is_charged_for_generated_tokens(make_gateway, vllm, virtual_clock):
    gateway = make_gateway({"limits": {"unstreamed_seconds": 3}})
    client = gateway.create_client()
    vllm.queue_script("one two three", Elapse(3.1), Gate())
    response = client.post_chat().json()
    [record] = wait_for_committed_records(gateway, client)
    assert (response["choices"][0]["finish_reason"], record["status"]) == ("length", "timed_out")
    assert (
        record["cost"] == response["usage"]["balance_tokens"] == vllm.last_request.prompt_tokens + 3
    )


def test_reused_request_id_is_charged_each_time_at_model_price(gateway, api_client):
    api_client.http.headers["x-request-id"] = "the same"
    for _ in range(2):
        api_client.post_chat("word " * 200, model=HOSTED)
    records = wait_for_committed_records(gateway, api_client)
    assert [record["cached_tokens"] > 0 for record in records] == [True, False]
    for record in records:
        uncached = record["prompt_tokens"] - record["cached_tokens"]
        cents = 10 * uncached + 2 * record["cached_tokens"] + 40 * record["completion_tokens"]
        assert (record["request_id"], record["cost"]) == ("the same", -(-cents // 20))
    assert api_client.get_balance()["balance"] == 20_000_000 - sum(
        record["cost"] for record in records
    )


def test_the_coder_is_billed_by_tokens_on_the_other_endpoints(gateway, api_client):
    api_client.anthropic.messages.create(model=CODER, messages=MESSAGES, max_tokens=50)
    api_client.openai.responses.create(model=CODER, input="Hi")
    records = wait_for_committed_records(gateway, api_client)
    assert [record["endpoint"] for record in records if record["cost"]] == [
        "/v1/responses",
        "/v1/messages",
    ]
    assert api_client.get_balance()["coder_calls"] == 500


@pytest.mark.parametrize("operation", [None, "UpdateItem"])
@pytest.mark.parametrize("fault", ["down", "throttled", "error"])
def test_ledger_outage_returns_503_before_generation(
    gateway, api_client, vllm, faults, fault, operation
):
    faults.fail_dynamodb(fault, operation=operation)
    response = api_client.post_chat()
    faults.clear_faults()
    assert (response.status_code, response.headers["retry-after"]) == (503, "2")
    assert response.json()["error"]["message"] == "The ledger is unreachable. Please retry."
    assert vllm.requests == wait_for_committed_records(gateway, api_client) == []


@pytest.mark.parametrize("streamed", [False, True])
def test_response_finished_during_outage_is_billed_after_recovery(
    gateway, api_client, faults, streamed
):
    faults.fail_dynamodb("down", skip=1)
    response = api_client.post_chat(stream=streamed)
    assert (response.status_code, '"finish_reason":"stop"' in response.text) == (200, True)
    faults.clear_faults()
    [record] = wait_for_committed_records(gateway, api_client)
    assert (record["status"], api_client.get_balance()["balance"]) == (
        "completed",
        20_000_000 - record["cost"],
    )


@pytest.mark.parametrize(
    ("fault", "skip", "times"),
    [*(("lost reply", skip, 1) for skip in range(3)), ("throttled", 1, 4), ("error", 2, 3)],
)
def test_transient_fault_charges_once(gateway, api_client, faults, fault, skip, times):
    faults.fail_dynamodb(fault, skip=skip, times=times)
    response = api_client.post_chat()
    [record] = wait_for_committed_records(gateway, api_client)
    assert record["cost"] == response.json()["usage"]["balance_tokens"]
    assert api_client.get_balance()["balance"] == 20_000_000 - record["cost"]
    assert response.headers["x-ratelimit-remaining-requests"] == "119"


def test_usage_is_paginated_and_scoped_to_the_account(gateway, api_client):
    ids = [api_client.post_chat().headers["x-request-id"] for _ in range(3)]
    first = api_client.http.get("/v1/usage?limit=2").json()
    after = {"after": first["data"][-1]["id"]}
    rest = api_client.http.get("/v1/usage", params=after).json()
    assert [record["request_id"] for record in first["data"] + rest["data"]] == ids[::-1]
    assert (first["has_more"], rest["has_more"]) == (True, False)
    assert gateway.create_client().http.get("/v1/usage", params=after).json()["data"] == []
    for query in ("limit=0", "limit=1001", "limit=x", "after=account"):
        assert api_client.http.get(f"/v1/usage?{query}").status_code == 400


def test_32_responses_finished_during_outage_are_billed_and_release_their_slots(
    gateway, api_client, vllm, faults
):
    gate = Gate()
    vllm.respond = lambda body: [gate, "Hello"]
    with ThreadPoolExecutor(32) as pool:
        calls = [pool.submit(api_client.post_chat) for _ in range(32)]
        wait_until(lambda: gate.arrival_count == 32, 60)
        faults.fail_dynamodb("error")
        gate.open()
    cost = sum(call.result().json()["usage"]["balance_tokens"] for call in calls)
    faults.clear_faults()
    cost += api_client.post_chat().json()["usage"]["balance_tokens"]
    assert [record["status"] for record in wait_for_committed_records(gateway, api_client)] == [
        "completed"
    ] * 33
    assert api_client.get_balance()["balance"] == 20_000_000 - cost


def test_sandbox_queue_persists_across_restarts(tmp_path):
    delivered = []

    def fail_batch(event):
        return {
            "batchItemFailures": [
                {"itemIdentifier": record["messageId"]} for record in event["Records"]
            ]
        }

    def accept_batch(event):
        delivered.extend(record["body"] for record in event["Records"])
        return {"batchItemFailures": []}

    with (queue := Sqs(tmp_path)).run_poller(fail_batch), serve_emulators({"sqs": queue}) as aws:
        for index in range(12):
            aws.get_client("sqs").send_message(QueueUrl=QUEUE_URL, MessageBody=f"é{index}")
    for _ in range(2):
        with Sqs(tmp_path).run_poller(accept_batch):
            assert delivered == [f"é{index}" for index in range(12)]


@pytest.mark.parametrize(
    ("credit", "expected_concurrency"), [(60_000, 1), (150_000, 3), (500_000, 8)]
)
def test_concurrency_is_bounded_by_the_overdraft_invariant(
    gateway, vllm, credit, expected_concurrency
):
    """Each request may generate 32,768 tokens at a price of 2, regardless of `max_tokens`.

    So all but one need 65,536 of credit each, or the overdraft could exceed one request's cost.
    """
    client, gate = gateway.create_client("prepaid", credit), Gate()
    vllm.respond = lambda body: [gate, "Hello"]
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(client.post_chat, model="shannon-3") for _ in range(8)]
        wait_until(
            lambda: (
                len(get_account_item(gateway, client)["waiters"]["M"]) + gate.arrival_count == 8
            ),
            60,
        )
        assert gate.arrival_count == expected_concurrency
        gate.open()
    assert [call.result().status_code for call in calls] == [200] * 8


def test_cancellation_stops_running_and_queued_requests(make_gateway, vllm):
    gateway = make_gateway({"limits": {"max_parallel": 1}})
    client, gate = gateway.create_client(), Gate()
    vllm.queue_script("one two three", gate)

    def post_request(request_id):
        return client.http.post(
            CHAT, json={"messages": MESSAGES}, headers={"x-request-id": request_id}
        )

    with ThreadPoolExecutor(2) as pool:
        running = pool.submit(post_request, "job 1/a")
        wait_until(lambda: gate.arrival_count)
        waiting = pool.submit(post_request, "job 2")
        wait_until(lambda: get_account_item(gateway, client)["waiters"]["M"])
        assert gateway.create_client().http.post("/v1/requests/job 2/cancel").status_code == 404
        assert client.http.post("/v1/requests/job 2/cancel").json()["cancelled"] == 1
        assert waiting.result().json()["error"]["code"] == "cancelled"
        assert client.http.post("/v1/requests/job%201%2Fa/cancel").status_code == 200
        assert running.result().json()["usage"]["completion_tokens"] == 3
    assert client.http.post("/v1/requests/job 1/a/cancel").status_code == 404
    [record] = wait_for_committed_records(gateway, client)
    assert (record["status"], record["cost"]) == ("cancelled", vllm.last_request.prompt_tokens + 3)


def test_named_key_lists_only_its_own_models_and_usage(gateway, api_client):
    key = gateway.accounts.create_key(api_client.account_id, "ci", 5000, [HOSTED])
    named_key_headers = {"authorization": f"Bearer {key}"}

    def post_chat(**fields):
        return api_client.http.post(
            CHAT, json={"messages": MESSAGES, **fields}, headers=named_key_headers
        )

    assert [api_client.post_chat().status_code, post_chat(model=HOSTED).status_code] == [200, 200]
    assert post_chat().json()["error"]["type"] == "permission_error"
    assert "The key 'ci'" in post_chat(model=HOSTED, max_tokens=5000).json()["error"]["message"]
    models = api_client.http.get("/v1/models", headers=named_key_headers).json()["data"]
    assert [model["id"] for model in models] == [HOSTED]
    records = api_client.http.get("/v1/usage", headers=named_key_headers).json()["data"]
    assert [
        [record["key"] for record in visible]
        for visible in (records, list_usage_records(api_client))
    ] == [
        ["ci"],
        ["ci", None],
    ]
    for path in ("/v1/credits", f"/v1/models/{CODER}"):
        statuses = [
            api_client.http.get(path, headers=headers).status_code
            for headers in (named_key_headers, {})
        ]
        assert statuses == [403, 200]


def test_reads_have_a_rate_limit_separate_from_requests_and_cancellations(
    api_client, faults, monkeypatch
):
    monkeypatch.setattr("shannon_gateway.ledger.read_rate_limit.CALLS_PER_MINUTE", 4)
    paths = ["/v1/balance", "/v1/usage", "/v1/credits", "/v1/models", "/v1/usage"]
    assert [api_client.http.get(path).status_code for path in paths] == [200] * 4 + [429]
    faults.calls.clear()
    assert 1 <= int(api_client.http.get("/v1/balance").headers["retry-after"]) <= 60
    assert faults.list_operations() == []
    assert api_client.http.post("/v1/requests/none/cancel").status_code == 404
    assert api_client.post_chat().status_code == 200


def test_stalled_client_is_billed_before_lease_expiry(make_gateway, vllm, monkeypatch):
    assert (
        2 * SEND_TIMEOUT_SECONDS < RENEWAL_MARGIN_SECONDS
    )  # two socket writes fit between two heartbeats
    monkeypatch.setattr("shannon_cli.sandbox.gateway.SEND_TIMEOUT_SECONDS", 1)
    client = make_gateway().create_client()
    vllm.respond = lambda body: [Delta({"content": "x" * 100_000})] * 200
    with open_stream(client):
        wait_until(lambda: client.get_balance()["reserved"] == 0, 60)
    [record] = list_usage_records(client)
    assert (record["status"], record["cost"] > 0) == ("abandoned", True)

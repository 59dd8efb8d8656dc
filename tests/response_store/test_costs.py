"""The S3 reads that an account can cause are bounded."""

import json

import pytest

from shannon_gateway.ledger import read_rate_limit
from tests.api.dialects import RESPONSES, parse_error
from tests.response_store.chains import store_chain
from tests.support import wait_until

TOKEN_COUNT_PATH = f"{RESPONSES.path}/input_tokens"


def make_continuation_bodies(gateway, api_client, turn_count=3):
    return [
        json.loads(body)
        for body in store_chain(gateway, api_client.account_id, turn_count, "Hello")
    ]


@pytest.mark.parametrize(
    ("credit", "path", "fields", "status"),
    [
        (0, RESPONSES.path, {}, 429),
        (0, TOKEN_COUNT_PATH, {}, 429),
        (5000, RESPONSES.path, {"max_output_tokens": 5001}, 429),
        (5000, RESPONSES.path, {"model": "nobody"}, 400),
    ],
)
def test_request_rejected_at_admission_makes_no_s3_call(
    gateway, faults, credit, path, fields, status
):
    api_client = gateway.create_client("prepaid", credit)
    for body in make_continuation_bodies(gateway, api_client):
        faults.calls.clear()
        assert api_client.http.post(path, json=body | fields).status_code == status
        assert faults.list_operations("s3") == []


def test_rejection_after_reading_history_counts_against_the_rate_limit(make_gateway, faults):
    gateway = make_gateway({"limits": {"requests_per_minute": 2}})
    api_client = gateway.create_client()
    body = make_continuation_bodies(gateway, api_client)[0]
    accepted = api_client.http.post(RESPONSES.path, json=body)
    assert accepted.headers["x-ratelimit-remaining-requests"] == "1"
    rejected = api_client.http.post(RESPONSES.path, json=body | {"reasoning": {"effort": "?"}})
    assert rejected.status_code == 400

    faults.calls.clear()
    assert parse_error(api_client.http.post(RESPONSES.path, json=body))[2].startswith(
        "Too many requests"
    )
    assert faults.list_operations("s3") == []


def test_admission_check_makes_one_dynamodb_call_before_s3(gateway, api_client, faults):
    body = make_continuation_bodies(gateway, api_client)[0]
    faults.calls.clear()
    assert api_client.http.post(RESPONSES.path, json=body).status_code == 200
    services = [call.service for call in faults.calls]
    assert services[:2] == ["dynamodb", "s3"]


def test_balance_that_covers_each_turn_is_sufficient(gateway):
    api_client, previous = gateway.create_client("prepaid", 6000), None
    for _ in range(5):
        previous = RESPONSES.send_request(api_client, previous_response_id=previous).raw["id"]
    assert wait_until(lambda: api_client.get_balance()["reserved"] == 0)


def test_listing_a_long_chain_consumes_several_rate_limit_slots(gateway, api_client, monkeypatch):
    monkeypatch.setattr(read_rate_limit, "CALLS_PER_MINUTE", 4)
    response_id = make_continuation_bodies(gateway, api_client, 21)[0]["previous_response_id"]
    path = f"{RESPONSES.path}/{response_id}/input_items"
    assert [api_client.http.get(path).status_code for _ in range(3)] == [200, 200, 429]


def test_large_unbilled_input_is_not_stored(api_client, faults):
    padded = [{"role": "user", "content": "Hi", "ignored": "x" * 2**20}]
    response = RESPONSES.send_request(api_client, history=padded)
    assert (response.text, response.raw["store"]) == ("Hello from the model.", False)
    assert faults.list_operations("s3") == []
    assert RESPONSES.send_request(api_client, " word" * 100_000).raw["store"] is True


def test_stored_bytes_are_limited_by_the_charge(api_client):
    padded = [{"role": "user", "content": " word" * 250, "ignored": "x" * 2**20}]
    assert RESPONSES.send_request(api_client, history=padded).raw["store"] is False
    padded[0]["content"] *= 10
    assert RESPONSES.send_request(api_client, history=padded).raw["store"] is True


def test_free_response_stores_only_the_fixed_allowance(api_client, gateway, monkeypatch):
    monkeypatch.setattr(type(gateway.config), "calculate_cost", lambda *_, **__: 0)
    responses = [RESPONSES.send_request(api_client, "x" * size) for size in (60_000, 70_000)]
    assert [(each.cost, each.raw["store"]) for each in responses] == [(0, True), (0, False)]


def test_metadata_limit_is_above_openais(api_client, vllm):
    rejected = RESPONSES.post(api_client, metadata={"a": "x" * 2**16})
    assert parse_error(rejected)[::2] == (413, "metadata: at most 65,536 bytes of JSON; got 65,544")
    assert vllm.requests == []
    largest = {chr(index) + "\0" * 63: "\0" * 512 for index in range(16)}
    response = RESPONSES.send_request(api_client, metadata=largest).raw
    assert (response["metadata"], response["store"]) == (largest, True)

"""The limit on time in the media function that no charge pays for."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from shannon_gateway.attachments.client import MediaClient
from shannon_gateway.generation import enrichment
from tests.api.dialects import CHAT
from tests.media.files import make_data_url, make_png
from tests.support import wait_until
from tests.support.steps import HttpError

LIMIT_SECONDS = 3600
CONTENT = [
    {"type": "image_url", "image_url": {"url": make_data_url(make_png())}},
    {"type": "text", "text": "Explain"},
]


class FakeMediaFunction:
    """Each call takes `call_seconds` on a fake clock, and blocks until `may_return` is set."""

    def __init__(self):
        self.now = self.call_seconds = self.call_count = 0
        self.result = {"parts": [["A chart"]]}
        self.may_return = threading.Event()
        self.may_return.set()

    def invoke_function(self, payload):
        self.call_count += 1
        self.may_return.wait()
        self.now += self.call_seconds
        return self.result


@pytest.fixture
def media(monkeypatch):
    fake = FakeMediaFunction()
    monkeypatch.setattr(MediaClient, "_invoke_function", fake.invoke_function)
    monkeypatch.setattr(enrichment, "time", SimpleNamespace(monotonic=lambda: fake.now))
    yield fake
    fake.may_return.set()


def send_image(client, **fields):
    return client.post_chat(CONTENT, model="shannon-3", **fields)


def count_image_tokens(client, media, call_seconds):
    media.call_seconds = call_seconds
    return CHAT.count_tokens(client, CONTENT, model="shannon-3")


def test_token_counts_past_limit_get_free_429_only_with_attachments(gateway, api_client, media):
    started_at, balance = time.time(), api_client.get_balance()["balance"]
    for _ in range(2):
        assert count_image_tokens(api_client, media, 3000).status_code == 200
    rejections = [
        count_image_tokens(api_client, media, 0),
        send_image(api_client),
        send_image(api_client, stream=True),
    ]
    for rejection in rejections:
        assert rejection.status_code == 429
        assert "Nothing was charged" in rejection.text
        assert "without attachments" in rejection.text
        assert 2399 - (time.time() - started_at) <= int(rejection.headers["retry-after"]) <= 2400
    assert (media.call_count, api_client.get_balance()["balance"]) == (2, balance)
    assert api_client.post_chat().status_code == 200
    assert CHAT.count_tokens(api_client).status_code == 200
    assert send_image(gateway.create_client()).status_code == 200


@pytest.mark.parametrize("expected_status", [200, 400, 500], ids=["cheap", "rejected", "failed"])
def test_time_that_exceeds_charge_is_counted(api_client, vllm, media, expected_status):
    media.call_seconds = 2 * LIMIT_SECONDS
    if expected_status == 400:
        media.result = {"refused": {"index": 0, "status": 400, "cause": "the file is empty"}}
    if expected_status == 500:
        vllm.respond = lambda body: [HttpError(500)]
    assert send_image(api_client).status_code // 100 == expected_status // 100
    assert send_image(api_client).status_code == 429


@pytest.mark.parametrize("is_cancelled", [False, True], ids=["timeout", "cancellation"])
def test_interrupted_call_counts_as_maximum_time(api_client, media, monkeypatch, is_cancelled):
    monkeypatch.setattr("shannon_gateway.attachments.limits.MAX_REQUEST_SECONDS", 2 * LIMIT_SECONDS)
    monkeypatch.setattr("shannon_gateway.generation.watchdog._FIRST_HEARTBEAT_SECONDS", 0)
    monkeypatch.setattr("shannon_gateway.generation.watchdog._HEARTBEAT_INTERVAL_SECONDS", 0)
    media.may_return.clear()
    body = {"model": "shannon-3", "messages": [{"role": "user", "content": CONTENT}]}
    headers = {"x-request-id": "slow"} if is_cancelled else {"x-stainless-timeout": "1"}
    with ThreadPoolExecutor(1) as pool:
        response = pool.submit(api_client.http.post, CHAT.path, json=body, headers=headers)
        wait_until(lambda: media.call_count)
        if is_cancelled:
            api_client.http.post("/v1/requests/slow/cancel").raise_for_status()
        assert response.result().status_code >= 400
    media.may_return.set()
    assert (send_image(api_client).status_code, media.call_count) == (429, 1)


def test_charge_offsets_own_and_earlier_time(api_client, media, monkeypatch):
    monkeypatch.setattr("shannon_gateway.attachments.limits.USD_PER_SECOND", 1e-12)
    for _ in range(3):
        assert count_image_tokens(api_client, media, 3000).status_code == 200
        assert send_image(api_client).status_code == 200


def test_paid_request_makes_no_additional_table_call(api_client, faults, media):
    def list_table_calls(content):
        faults.calls.clear()
        assert api_client.post_chat(content, model="shannon-3").status_code == 200
        wait_until(lambda: faults.list_operations("dynamodb")[-2:] == ["PutItem", "UpdateItem"])
        return faults.list_operations("dynamodb")

    list_table_calls("Hi")  # the account's first request takes the slow path
    media.call_seconds = 0.01
    assert list_table_calls(CONTENT) == list_table_calls("Hi")

"""Tests with a backend that is overloaded or sends no first token."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.dialects import (
    CHAT,
    HOSTED,
    every_dialect,
    get_last_usage_record,
    parse_error,
    streamed_and_not,
)
from tests.support import wait_until
from tests.support.log_lines import wait_for_request_log
from tests.support.steps import Chunk, Elapse, ErrorFrame, Gate, HttpError, Raw

pytestmark = pytest.mark.usefixtures("virtual_clock")

BUSY_MESSAGE = "The engine is currently busy and cannot accept new requests."
OVERLOADED_ERROR = (503, "api_error", "The model is overloaded. Nothing was charged. Please retry.")
QUEUED_SCRIPT = [*[Raw(b": keep-alive\n\n"), Elapse(0.1)] * 9, Gate()]
ROLE_CHUNK = Chunk({"choices": [{"delta": {"role": "assistant"}}]})  # sent before queueing
FALLBACK_CONFIG = {
    "backends": {"spare": {"weights": "Qwen/Qwen3.5-4B", "context_window": 131_072}},
    "models": {HOSTED: {"fallbacks": ["spare"]}},
}
SHORT_FIRST_TOKEN_TIMEOUT = {"limits": {"first_token_seconds": 0.8}}


@every_dialect
@streamed_and_not
@pytest.mark.parametrize(
    "error_step",
    [HttpError(503, BUSY_MESSAGE), ErrorFrame(BUSY_MESSAGE, 503), ErrorFrame(code="429")],
)
def test_overloaded_backend_returns_unbilled_503(
    api_client, vllm, caplog, dialect, stream, error_step
):
    vllm.queue_script(error_step)
    response = dialect.post(api_client, stream=stream)
    assert (parse_error(response), response.headers["retry-after"]) == (OVERLOADED_ERROR, "5")
    assert (get_last_usage_record(api_client)["cost"], api_client.get_balance()["reserved"]) == (
        0,
        0,
    )
    log_entry = wait_for_request_log(caplog, response)
    assert (log_entry["Shed"], log_entry["Cause.overloaded"]) == (1, 1)


def test_first_token_timeout_disconnects_and_returns_503(make_gateway, vllm, caplog):
    api_client = make_gateway(SHORT_FIRST_TOKEN_TIMEOUT).create_client()
    vllm.queue_script(*QUEUED_SCRIPT)
    response = CHAT.post(api_client, stream=True)
    assert (parse_error(response), wait_for_request_log(caplog, response)["cause"]) == (
        OVERLOADED_ERROR,
        "first_token",
    )
    assert vllm.last_request.disconnected.wait(20)
    assert get_last_usage_record(api_client)["cost"] == 0


def test_overload_and_first_token_timeout_use_fallback_and_are_logged(make_gateway, vllm, caplog):
    api_client = make_gateway(FALLBACK_CONFIG | SHORT_FIRST_TOKEN_TIMEOUT).create_client()
    for script, expected_error in (
        ([ErrorFrame(BUSY_MESSAGE, 503)], "status 503"),
        ([ROLE_CHUNK, *QUEUED_SCRIPT], "no first token"),
    ):
        vllm.queue_script(*script)
        response = CHAT.post(api_client)
        assert CHAT.parse_response(response.json()).text == "Hello from the model."
        log_entry = wait_for_request_log(caplog, response)
        assert (log_entry["backend"], log_entry["backend_errors"]) == (
            "spare",
            [f"small: {expected_error}"],
        )
        assert (log_entry["Fallbacks"], log_entry["Shed"]) == (1, 1)


def test_first_token_after_half_of_time_limit_returns_503(make_gateway, vllm):
    api_client = make_gateway({"limits": {"unstreamed_seconds": 2}}).create_client()
    vllm.queue_script(Elapse(1.6), "Too late", Gate())
    assert parse_error(CHAT.post(api_client)) == OVERLOADED_ERROR
    assert vllm.last_request.disconnected.wait(20)


def test_account_with_fewer_running_requests_has_higher_priority(gateway, vllm):
    heavy_client, light_client, gate = (
        gateway.create_client("pro"),
        gateway.create_client("free"),
        Gate(),
    )
    vllm.respond = lambda body: [gate, "Hi"]
    with ThreadPoolExecutor() as pool:
        for count, api_client in enumerate(
            [heavy_client, heavy_client, heavy_client, light_client], 1
        ):
            pool.submit(CHAT.send_request, api_client)
            wait_until(lambda count=count: gate.arrival_count == count)
        gate.open()
    assert [request.body["priority"] for request in vllm.requests] == [0, 1, 2, 0]

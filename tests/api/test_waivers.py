"""Tests of endings without an answer: which are waived, and which are charged past the limit."""

import json
from contextlib import closing
from http.client import HTTPConnection

import pytest

from shannon_gateway.dialects.block_renderer import BlockRenderer
from shannon_gateway.dialects.chat.response import ChatRenderer
from tests.api.dialects import (
    CHAT,
    CODER,
    LITE,
    RESPONSES,
    TIER_3,
    every_dialect,
    exhaust_waivers,
    get_last_usage_record,
    make_words,
    parse_error,
    streamed_and_not,
)
from tests.support import wait_until
from tests.support.log_lines import wait_for_request_log
from tests.support.steps import Delta, Disconnect, Elapse, Gate, HttpError, Reasoning, ToolCall
from tests.support.vllm_rules import is_thinking_enabled

pytestmark = pytest.mark.usefixtures("virtual_clock")

CREDIT = 5000
PROMPT = "word" * 3000  # estimated at 3,000 tokens
SHORT_TIMEOUT = {"x-stainless-timeout": "1"}
LONG_WHITESPACE = Delta({"content": " "}, 3000)
CHARGE_NOTICE = "because it exceeds your account's daily limit"


@pytest.fixture
def prepaid_client(gateway):
    """An account whose waiver limit is its balance, `CREDIT`."""
    return gateway.create_client("prepaid", CREDIT)


def post_chat(api_client, headers=None, **options):
    body = CHAT.build_body(PROMPT, **{"model": LITE, "limit": 4000} | options)
    return api_client.http.post(CHAT.path, json=body, headers=headers)


def get_last_costs(api_client):
    record = get_last_usage_record(api_client)
    return record["cost"], record["waived_cost"]


@pytest.mark.parametrize(
    ("script", "options", "status"),
    [
        ([Elapse(1), Gate()], {"headers": SHORT_TIMEOUT}, 504),
        ([Delta({"content": "A"}, 3000), Elapse(1), Gate()], {"headers": SHORT_TIMEOUT}, 504),
        ([LONG_WHITESPACE], {}, 200),
        ([LONG_WHITESPACE, ToolCall("f")], {"tools": ["f"], "tool_choice": "none"}, 500),
        ([LONG_WHITESPACE, *[Elapse(100), Delta({})] * 3, Gate()], {}, 504),
    ],
    ids=["timeout before first token", "timeout", "whitespace", "forbidden call", "time limit"],
)
def test_provoked_ending_is_waived_once_and_then_charged(
    prepaid_client, vllm, caplog, script, options, status
):
    vllm.respond = lambda body: script
    waived = post_chat(prepaid_client, **options)
    cost, waived_cost = get_last_costs(prepaid_client)
    assert (waived.status_code, cost, prepaid_client.get_balance()["balance"]) == (
        status,
        0,
        CREDIT,
    )
    log_entry = wait_for_request_log(caplog, waived)
    assert log_entry["waived_cost"] == log_entry["WaivedCost"] == waived_cost >= 3000

    charged = post_chat(prepaid_client, **options)
    assert (charged.status_code, get_last_costs(prepaid_client)) == (status, (waived_cost, 0))
    assert prepaid_client.get_balance()["balance"] == CREDIT - waived_cost
    assert wait_for_request_log(caplog, charged)["DeniedWaivers"] == 1
    if status == 200:
        assert charged.json()["usage"]["balance_tokens"] == waived_cost
    else:
        assert f"charged {waived_cost:,} balance tokens, {CHARGE_NOTICE}" in charged.text
        assert "Nothing was charged" not in charged.text
        assert charged.headers["x-should-retry"] == "false"


def test_occasional_timeouts_are_free(api_client, vllm):
    vllm.respond = lambda body: [Elapse(1), Gate()]
    for _ in range(3):
        assert "Nothing was charged" in post_chat(api_client, SHORT_TIMEOUT).text
    assert api_client.get_balance()["balance"] == 20_000_000


@pytest.mark.parametrize("script", [[HttpError(500)], [HttpError(503)], ["A b", Disconnect()]])
def test_backend_failure_is_waived_past_limit(prepaid_client, vllm, script):
    exhaust_waivers(prepaid_client, vllm)
    vllm.queue_script(*script)
    assert post_chat(prepaid_client).status_code >= 500
    cost, waived_cost = get_last_costs(prepaid_client)
    assert (cost, waived_cost > 0) == (0, len(script) > 1)


def test_rejected_prompt_counts_as_at_most_1000_tokens(prepaid_client, vllm):
    vllm.context_window = 2
    assert parse_error(post_chat(prepaid_client))[2].endswith("maximum")
    assert get_last_costs(prepaid_client) == (0, 1000)
    for _ in range(5):
        message = parse_error(post_chat(prepaid_client))[2]
    assert message.startswith("prompt is too long")
    assert CHARGE_NOTICE in message
    assert get_last_costs(prepaid_client) == (1000, 0)


@pytest.mark.parametrize("status", ["abandoned", "cancelled"])
def test_stop_before_first_token_is_waived_once_and_then_charged(prepaid_client, vllm, status):
    headers = {
        "x-api-key": prepaid_client.api_key,
        "content-type": "application/json",
        "x-request-id": "job",
    }
    body = json.dumps(CHAT.build_body(PROMPT, model=LITE, limit=10))
    costs = []
    for _ in range(2):
        vllm.queue_script(gate := Gate(), Elapse(3), Gate())
        with closing(HTTPConnection(prepaid_client.url.removeprefix("http://"))) as connection:
            connection.request("POST", CHAT.path, body, headers)
            wait_until(lambda gate=gate: gate.arrival_count)
            if status == "cancelled":
                prepaid_client.http.post("/v1/requests/job/cancel").raise_for_status()
            else:
                connection.close()
            gate.open()
            wait_until(lambda: prepaid_client.get_balance()["reserved"] == 0)
        assert get_last_usage_record(prepaid_client)["status"] == status
        costs.append(get_last_costs(prepaid_client))
    assert costs[0][::-1] == costs[1] == (CREDIT - prepaid_client.get_balance()["balance"], 0)
    assert costs[1][0] >= 3000


@pytest.mark.parametrize("is_past_limit", [False, True])
def test_coder_call_is_charged_only_past_limit(api_client, vllm, is_past_limit):
    call_count = api_client.get_balance()["coder_calls"]
    if is_past_limit:
        exhaust_waivers(api_client, vllm)
    vllm.queue_script(Elapse(1), Gate())
    response = post_chat(api_client, SHORT_TIMEOUT, model=CODER)
    assert ("charged one coder call" in response.text) == is_past_limit
    assert (get_last_costs(api_client)[1] >= 3000) != is_past_limit
    balance = api_client.get_balance()
    assert (balance["coder_calls"], balance["balance"]) == (call_count - is_past_limit, 20_000_000)


@every_dialect
@streamed_and_not
def test_model_that_stops_after_reasoning_is_asked_for_answer(api_client, vllm, dialect, stream):
    vllm.respond = lambda body: [Reasoning(make_words(9))] if is_thinking_enabled(body) else ["Yes"]
    response = dialect.send_request(api_client, model=TIER_3, stream=stream)
    assert (response.text, response.finish_reason, response.completion_tokens) == (
        "Yes",
        "stop",
        10,
    )
    assert response.prompt_tokens == vllm.requests[0].prompt_tokens
    assert get_last_costs(api_client) == (response.cost, 0)


def test_reasoning_without_answer_is_waived_after_one_more_call(api_client, vllm):
    vllm.respond = lambda body: [Reasoning(make_words(9))]
    response = CHAT.send_request(api_client, model=TIER_3)
    assert (response.text, response.cost, len(vllm.requests)) == ("", 0, 2)
    assert get_last_costs(api_client) == (0, 2 * (response.prompt_tokens + 9))


@streamed_and_not
def test_deeply_nested_tool_search_arguments_are_delivered_as_text(api_client, vllm, stream):
    arguments = '{"query": ' + "[" * 300 + "]" * 300 + "}"
    vllm.queue_script(ToolCall("tool_search", arguments))
    tool = {"type": "tool_search", "execution": "client"}
    response = RESPONSES.send_request(api_client, tools=[tool], stream=stream)
    assert response.calls == [("tool_search", json.loads(arguments))]
    assert response.raw["store"]


@every_dialect
@streamed_and_not
def test_rendering_error_is_waived_past_limit(prepaid_client, vllm, monkeypatch, dialect, stream):
    def fail_on_last_event(render):
        def render_or_fail(renderer, events):
            if any(type(event).__name__ == "Finish" for event in events):
                raise TypeError
            return render(renderer, events)

        return render_or_fail

    exhaust_waivers(prepaid_client, vllm)
    for renderer in ChatRenderer, BlockRenderer:
        for name in "render_frames", "render_response":
            monkeypatch.setattr(renderer, name, fail_on_last_event(getattr(renderer, name)))
    assert "The gateway failed" in dialect.post(prepaid_client, stream=stream, limit=10).text
    record = get_last_usage_record(prepaid_client)
    assert (record["status"], record["cost"], record["waived_cost"] > 0) == ("failed", 0, True)
    assert prepaid_client.get_balance()["balance"] == CREDIT

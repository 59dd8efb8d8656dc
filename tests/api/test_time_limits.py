"""Tests with a model that stalls, reasons for too long or exceeds the client's timeout."""

import math

import anthropic
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shannon_gateway.config import Limits
from shannon_gateway.generation.deadlines import calculate_deadlines
from tests.api.dialects import (
    CHAT,
    DIALECTS,
    HOSTED,
    LITE,
    TEXT_ONLY,
    TIER_3,
    get_last_usage_record,
    make_words,
    parse_error,
    streamed_and_not,
)
from tests.support.log_lines import wait_for_request_log
from tests.support.steps import Delta, Elapse, Gate, HttpError, Raw, Reasoning, ToolCall
from tests.support.vllm_rules import is_thinking_enabled

pytestmark = pytest.mark.usefixtures("virtual_clock")

USER_MESSAGES = [{"role": "user", "content": "Hi"}]
# Its last token is the first after half of `short_deadline_client`'s 2 s limit.
ENDLESS_REASONING = [*[Reasoning(" hm"), Elapse(0.4)] * 3, Reasoning(" hm"), Gate()]
PAST_TIME_LIMIT = [Elapse(2.1), Gate()]
BUSY_ERROR = HttpError(503, "The engine is currently busy and cannot accept new requests.")


@pytest.fixture
def short_deadline_client(make_gateway):
    return make_gateway(
        {"limits": {"streamed_seconds": 2, "unstreamed_seconds": 2}}
    ).create_client()


def is_unbilled(api_client):
    return (
        get_last_usage_record(api_client)["cost"] == 0
        and api_client.get_balance()["balance"] == 20_000_000
    )


@pytest.mark.parametrize("noise", [Raw(b": keep-alive\n\n"), Delta({}, 0)])
def test_only_tokens_reset_read_timeout(make_gateway, vllm, caplog, noise):
    api_client = make_gateway({"limits": {"silence_seconds": 0.4}}).create_client()
    vllm.respond = lambda body: [make_words(3), *[noise, Elapse(0.1)] * 5, Gate()]
    assert CHAT.send_request(api_client, stream=True).finish_reason == "error"
    response = CHAT.post(api_client)
    assert (response.status_code, wait_for_request_log(caplog, response)["cause"]) == (
        502,
        "silence",
    )
    assert vllm.last_request.disconnected.wait(20)
    assert is_unbilled(api_client)


def test_tokens_buffered_by_tool_parser_reset_read_timeout(make_gateway, vllm):
    api_client = make_gateway({"limits": {"silence_seconds": 1}}).create_client()
    vllm.queue_script(*[Delta({}), Elapse(0.1)] * 15, ToolCall("f"))
    assert CHAT.send_request(api_client, tools=["f"]).calls == [("f", {})]


@pytest.mark.parametrize(
    ("dialect", "stream"), list(zip(DIALECTS, (False, True, True), strict=True))
)
def test_reasoning_is_stopped_in_time_for_answer(short_deadline_client, vllm, dialect, stream):
    vllm.respond = lambda body: ENDLESS_REASONING if is_thinking_enabled(body) else ["It is Paris."]
    response = dialect.send_request(short_deadline_client, model=TIER_3, stream=stream)
    first, second = vllm.requests
    assert (response.text, response.finish_reason) == ("It is Paris.", "stop")
    assert first.disconnected.wait(20)
    prefill_message = {"role": "assistant", "content": "", "reasoning": response.reasoning}
    assert second.body["messages"] == [*first.body["messages"], prefill_message]
    assert (second.body["continue_final_message"], second.body["priority"]) == (True, -1)
    reasoning_tokens = len(response.reasoning.split())
    assert (response.prompt_tokens, response.completion_tokens) == (
        first.prompt_tokens,
        reasoning_tokens + 3,
    )
    record = get_last_usage_record(short_deadline_client)
    assert (record["status"], record["reasoning_tokens"]) == ("completed", reasoning_tokens)
    assert record["cost"] == response.cost == 2 * (first.prompt_tokens + reasoning_tokens + 3)


def test_family_without_prefill_gets_reasoning_in_user_message(short_deadline_client, vllm):
    vllm.respond = lambda body: ENDLESS_REASONING if is_thinking_enabled(body) else [ToolCall("f")]
    response = CHAT.send_request(short_deadline_client, model=TEXT_ONLY, tools=["f"])
    assert response.calls == [("f", {})]
    assert "continue_final_message" not in vllm.last_request.body
    (turn,) = vllm.last_request.body["messages"]
    assert turn["role"] == "user"
    assert turn["content"].startswith("Hi")
    assert response.reasoning in turn["content"]


def test_forced_answer_is_retried_while_backend_is_overloaded(short_deadline_client, vllm):
    for script in ENDLESS_REASONING, [BUSY_ERROR], [BUSY_ERROR], ["Yes"]:
        vllm.queue_script(*script)
    assert CHAT.send_request(short_deadline_client).text == "Yes"


@pytest.mark.parametrize(
    ("script", "options"),
    [
        ([*[Delta({"reasoning": " hm"}), Elapse(0.4)] * 4, Gate()], {}),
        (["\n", *PAST_TIME_LIMIT], {}),
        (["I will write it.", ToolCall("f", '{"text": "a'), *PAST_TIME_LIMIT], {"tools": ["f"]}),
        (['{"a": ', *PAST_TIME_LIMIT], {"response_format": {"type": "json_object"}}),
    ],
    ids=["reasoning", "blank", "partial tool call", "partial JSON"],
)
def test_response_without_answer_at_deadline_is_unbilled(
    short_deadline_client, vllm, script, options
):
    vllm.respond = lambda body: script
    assert parse_error(CHAT.post(short_deadline_client, **options))[:2] == (504, "api_error")
    assert is_unbilled(short_deadline_client)


@pytest.mark.parametrize(("length", "finish_reason"), [(5, "error"), (1100, "length")])
def test_stream_truncated_in_tool_call_is_billed_only_after_long_text(
    short_deadline_client, vllm, length, finish_reason
):
    text = Delta({"content": make_words(length)}, length)
    vllm.queue_script(text, ToolCall("f", '{"text": "a'), *PAST_TIME_LIMIT)
    assert (
        CHAT.send_request(short_deadline_client, tools=["f"], stream=True).finish_reason
        == finish_reason
    )
    assert is_unbilled(short_deadline_client) == (finish_reason == "error")


def call_openai_sdk(api_client, timeout):
    client = api_client.openai.with_options(timeout=timeout, max_retries=2)
    return client.chat.completions.create(model=LITE, messages=USER_MESSAGES)


def call_anthropic_sdk(api_client, timeout):
    client = api_client.anthropic.with_options(timeout=timeout, max_retries=2)
    return client.messages.create(model=LITE, messages=USER_MESSAGES, max_tokens=4000)


@pytest.mark.parametrize("call_sdk", [call_openai_sdk, call_anthropic_sdk])
def test_unstreamed_request_fails_before_client_timeout(api_client, vllm, call_sdk):
    vllm.respond = lambda body: [*[" w", Elapse(1)] * 29, Gate()]
    with pytest.raises((openai.APIStatusError, anthropic.APIStatusError), match="timeout of 30 s"):
        call_sdk(api_client, 30)
    assert len(vllm.requests) == 1
    assert vllm.last_request.disconnected.wait(20)
    assert is_unbilled(api_client)


def test_stream_pings_within_client_timeout(api_client, vllm):
    """Half of the client's timeout is 14 s, and the default `ping_seconds` is 15."""
    vllm.queue_script(Elapse(14.5), gate := Gate(), Elapse(14.5), "Hi")
    client = api_client.openai.with_options(timeout=28)
    chunks = client.chat.completions.create(model=HOSTED, messages=USER_MESSAGES, stream=True)
    gate.open()  # `create` returned, so a ping has opened the stream
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Hi"


@streamed_and_not
@pytest.mark.parametrize(
    "header_value", ["NOT_GIVEN", "None", "0", "-1", "nan", "1e9", "600.0", ""]
)
def test_invalid_or_large_timeout_header_has_no_effect(api_client, header_value, stream):
    headers = {"x-stainless-timeout": header_value, "x-stainless-read-timeout": header_value}
    response = api_client.http.post(
        CHAT.path, json=CHAT.build_body("Hi", stream=stream), headers=headers
    )
    assert (response.status_code, get_last_usage_record(api_client)["status"]) == (200, "completed")


@settings(max_examples=200)
@given(st.floats(0.1, 10_000) | st.just(math.inf), st.booleans())
def test_deadlines_precede_client_timeout_and_reserve_half_for_generation(timeout, is_streaming):
    deadlines = calculate_deadlines(0, timeout, Limits(), is_streaming=is_streaming)
    assert deadlines.queue_deadline < timeout
    assert max(deadlines.first_ping_deadline, deadlines.ping_interval_seconds) <= timeout / 2
    assert is_streaming or deadlines.response_deadline < timeout
    assert deadlines.first_token_deadline == (465 if is_streaming else 285) / 2

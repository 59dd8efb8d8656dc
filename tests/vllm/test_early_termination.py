"""Generations that the gateway terminates early, against real vLLM."""

import json

import pytest

from tests.api.dialects import (
    CHAT,
    TEXT_ONLY,
    TIER_3,
    get_last_usage_record,
    make_words,
    streamed_and_not,
)
from tests.support.aws_faults import AwsFaults
from tests.support.gateway import run_gateway
from tests.vllm.real_vllm import BLOCK_TOKENS, format_tool_call

QUESTION = "Is it so?"
# Multi-token characters, so that truncation may split one.
LONG_REASONING = "☀️🙂漢" * 60


@pytest.fixture(scope="module")
def short_timeout_gateway(real_vllm, tmp_path_factory):
    """Run a gateway whose timeouts expire before the default reasoning budgets are reached."""
    overrides = {"limits": {"streamed_seconds": 24, "unstreamed_seconds": 24}}
    with run_gateway(
        tmp_path_factory.mktemp("short_timeout"), real_vllm, AwsFaults(), overrides
    ) as running:
        yield running


@pytest.mark.parametrize(("model", "stream"), [(TIER_3, True), (TEXT_ONLY, False)])
def test_reasoning_is_stopped_before_the_deadline_and_the_answer_follows(
    short_timeout_gateway, real_vllm, model, stream
):
    real_vllm.set_script("Yes indeed", reasoning=LONG_REASONING)
    api_client = short_timeout_gateway.create_client()

    response = CHAT.send_request(api_client, QUESTION, model=model, stream=stream)

    assert (response.text, response.finish_reason) == ("Yes indeed", "stop")
    assert LONG_REASONING.startswith(response.reasoning)
    assert 0 < len(response.reasoning) < len(LONG_REASONING)
    assert (
        response.prompt_tokens
        == CHAT.count_tokens(api_client, QUESTION, model=model).json()["input_tokens"]
    )
    assert response.completion_tokens >= len(response.reasoning) + 3
    assert response.cost == get_last_usage_record(api_client)["cost"]


def test_tool_call_is_parsed_after_reasoning_is_stopped(short_timeout_gateway, real_vllm):
    real_vllm.set_script(format_tool_call("weather", city="Oslo"), reasoning=LONG_REASONING)

    response = CHAT.send_request(
        short_timeout_gateway.create_client(),
        model=TIER_3,
        tools=["weather"],
        tool_choice="required",
    )

    assert (response.text, response.calls) == ("", [("weather", {"city": "Oslo"})])


def test_response_schema_is_enforced_after_reasoning_is_stopped(short_timeout_gateway, real_vllm):
    real_vllm.set_script('{"verdict": "perhaps"}', reasoning=LONG_REASONING)
    schema = {"properties": {"verdict": {"enum": ["yes"]}}, "required": ["verdict"]}
    named_schema = {
        "name": "answer",
        "schema": schema | {"type": "object", "additionalProperties": False},
    }

    response = CHAT.send_request(
        short_timeout_gateway.create_client(),
        response_format={"type": "json_schema", "json_schema": named_schema},
    )

    assert json.loads(response.text) == {"verdict": "yes"}


@streamed_and_not
def test_response_truncated_at_a_stop_string_reports_exact_cached_tokens(
    api_client, real_vllm, stream
):
    real_vllm.set_script("one two" + make_words(200), reasoning="")
    prompt = make_words(2 * BLOCK_TOKENS)

    first, second = (
        CHAT.send_request(api_client, prompt, stop=" two", stream=stream) for _ in range(2)
    )

    assert (first.text, second.text) == ("one", "one")
    assert (first.cached_tokens, second.cached_tokens) == (0, 2 * BLOCK_TOKENS)


def test_response_truncated_at_the_answer_limit_reports_exact_cached_tokens(api_client, real_vllm):
    prompt = make_words(2 * BLOCK_TOKENS)
    real_vllm.set_script("Yes", reasoning="")
    CHAT.send_request(api_client, prompt)
    real_vllm.set_script(make_words(400), reasoning="")
    api_client.http.timeout = 280

    response = CHAT.send_request(api_client, prompt, limit=256)

    # The tag that ends the reasoning is the first of the 256.
    assert (response.text, response.completion_tokens, response.finish_reason) == (
        make_words(255),
        256,
        "length",
    )
    assert response.cached_tokens == 2 * BLOCK_TOKENS

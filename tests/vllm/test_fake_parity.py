"""Checks that the fake vLLM of `make test` and real vLLM respond alike to the same body."""

import json
import re
from itertools import groupby

import httpx
import pytest

from tests.api.dialects import CHAT, make_words
from tests.support.steps import Reasoning, ToolCall
from tests.vllm.real_vllm import CONTEXT_WINDOW, format_tool_call

USER = {"role": "user", "content": "Hi"}
BASE = {
    "messages": [USER],
    "max_tokens": 64,
    "stream": True,
    "stream_options": {"include_usage": True, "continuous_usage_stats": True},
}
TOOLS = {"tools": [CHAT.build_tool("weather")]}
WEATHER = {"type": "function", "function": {"name": "weather"}}


def build_user_message_fields(text):
    return {"messages": [{"role": "user", "content": text}]}


def build_tool_history_fields(arguments):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}}
    result = {"role": "tool", "tool_call_id": "c", "content": "Done"}
    return {"messages": [USER, {"role": "assistant", "tool_calls": [call]}, result]}


@pytest.fixture
def post_to_both(real_vllm, vllm):
    vllm.context_window = CONTEXT_WINDOW

    def post_request(fields):
        urls = (f"{server.url}/chat/completions" for server in (vllm, real_vllm))
        return [httpx.post(url, json=BASE | fields, timeout=200, trust_env=False) for url in urls]

    return post_request


def summarize_stream(response):
    """Return the structure of a stream, without its text and with repeated delta types merged."""
    *frames, done = [line.removeprefix("data: ") for line in response.text.splitlines() if line]
    assert done == "[DONE]"
    chunks = [json.loads(frame) for frame in frames]
    assert {chunk["usage"]["prompt_tokens"] > 0 for chunk in chunks} == {True}
    first, *_, last = chunks
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    kinds = [name for choice in choices for name, value in choice["delta"].items() if value]
    return {
        "deltas": [kind for kind, _ in groupby(kinds)],
        "finish reasons": [
            choice["finish_reason"] for choice in choices if choice["finish_reason"]
        ],
        "ends with output": any(choices[-1]["delta"].values()),
        "first": (first["usage"]["completion_tokens"], "prompt_tokens_details" in first["usage"]),
        "last": (last["choices"], last["usage"]["prompt_tokens_details"]["cached_tokens"]),
        "reasoning tokens": last["usage"]["completion_tokens_details"]["reasoning_tokens"],
    }


@pytest.mark.parametrize(
    ("fields", "calls"),
    [
        ({}, False),
        ({"max_tokens": 2}, False),
        ({"max_tokens": CONTEXT_WINDOW}, False),
        ({"thinking_token_budget": 0}, False),
        ({"max_tokens": 2, "reasoning_effort": "none"}, False),
        ({"chat_template_kwargs": {"enable_thinking": False}}, False),
        ({"reasoning_effort": "none"}, False),
        ({"unknown": 1, "seed": -1}, False),
        (build_tool_history_fields(""), False),
        (build_tool_history_fields("not JSON"), False),
        (build_tool_history_fields("[]"), False),
        (TOOLS, True),
        (TOOLS | {"tool_choice": "required"}, True),
        (TOOLS | {"tool_choice": WEATHER}, True),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_stream_structure_matches(post_to_both, real_vllm, vllm, fields, calls):
    real_vllm.set_script(
        format_tool_call("weather", city="Oslo") if calls else "Yes indeed", reasoning=make_words(6)
    )
    vllm.queue_script(
        Reasoning(make_words(6)), ToolCall("weather", {"city": "Oslo"}) if calls else "Yes indeed"
    )

    scripted, actual = post_to_both(fields)

    assert summarize_stream(scripted) == summarize_stream(actual)


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": []},
        {"messages": [USER, {"role": "system", "content": "Late"}]},
        build_user_message_fields([{"type": "unknown"}]),
        {"model": "unknown"},
        {"top_p": 0},
        {"temperature": 2.5},
        {"tools": []},
        {"tool_choice": "auto"},
        {"seed": 2**63},
        {"stop": list("abcde")},
        {"stop": [""]},
        {"max_tokens": 0},
        {"stream": False},
        {"cache_salt": "a/b"},
        {"reasoning_effort": "off"},
        {"thinking_token_budget": -2},
    ],
    ids=lambda value: str(value)[-40:],
)
def test_error_status_and_fields_match(post_to_both, fields):
    scripted, actual = post_to_both(fields)

    assert scripted.status_code == actual.status_code != 200
    assert scripted.json()["error"].keys() == actual.json()["error"].keys()


@pytest.mark.parametrize(
    "fields",
    [
        build_user_message_fields(make_words(CONTEXT_WINDOW + 1)),
        build_user_message_fields(make_words(100 * CONTEXT_WINDOW)),
        {"max_tokens": CONTEXT_WINDOW + 1},
    ],
    ids=["over", "far over", "limit over"],
)
def test_context_overflow_messages_match(post_to_both, fields):
    scripted, actual = (
        re.sub(r"\d+", "N", str(response.json())) for response in post_to_both(fields)
    )

    assert scripted == actual

"""Tests of the request fields for each model family, with the values that vLLM 0.33 accepts."""

import pytest

from tests.api.dialects import CHAT, SCHEMA

USER = {"role": "user", "content": "Hi"}
MISTRAL = {"tool_parser": "mistral", "reasoning_parser": None}
GPT_OSS = {"tool_parser": "openai", "reasoning_parser": "openai_gptoss"}


def build_thinking_fields(budget, **effort_fields):
    switches = {"enable_thinking": True, "thinking": True}
    history_options = {"preserve_thinking": True, "clear_thinking": False, "drop_thinking": False}
    history_options["truncate_history_thinking"] = False
    return {
        "chat_template_kwargs": switches | history_options | effort_fields,
        "thinking_token_budget": budget,
    }


@pytest.mark.parametrize(
    ("parsers", "effort", "expected"),
    [
        ({}, "medium", build_thinking_fields(4096, reasoning_effort="medium")),
        ({}, "high", build_thinking_fields(16_384)),
        (
            {"reasoning_parser": "deepseek_v41"},
            "medium",
            build_thinking_fields(4096, reasoning_effort="low"),
        ),
        (GPT_OSS, "high", {"reasoning_effort": "high"}),
        (GPT_OSS, "off", {"reasoning_effort": "low"}),
        (MISTRAL, "high", {}),
        (
            MISTRAL | {"reasoning_parser": "mistral"},
            "low",
            {"reasoning_effort": "high", "thinking_token_budget": 1024},
        ),
    ],
)
def test_effort_maps_to_family_fields(make_gateway, vllm, parsers, effort, expected):
    CHAT.send_request(
        make_gateway({"backends": {"small": parsers}}).create_client(), reasoning_effort=effort
    )
    fields = ("chat_template_kwargs", "reasoning_effort", "thinking_token_budget")
    assert {
        name: vllm.last_request.body[name] for name in fields if name in vllm.last_request.body
    } == expected


@pytest.mark.parametrize(
    ("parsers", "ids", "reasoning"),
    [
        (MISTRAL, ["000000000", "000000001"], None),
        ({"tool_parser": "kimi_k2"}, ["functions.f:0", "functions.f:1"], "Hm."),
    ],
)
def test_history_tool_calls_use_family_id_format(make_gateway, vllm, parsers, ids, reasoning):
    call = {"id": "call_1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    turn = {"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": "call_1", "content": "Done"}
    api_client = make_gateway({"backends": {"small": parsers}}).create_client()
    CHAT.send_request(api_client, history=[USER, turn, result, turn, result])
    messages = vllm.last_request.body["messages"]
    assert [message["tool_calls"][0]["id"] for message in messages[1::2]] == ids
    assert [message["tool_call_id"] for message in messages[2::2]] == ids
    assert messages[1].get("reasoning") == reasoning


def test_consecutive_user_messages_are_merged(api_client, vllm):
    CHAT.send_request(api_client, history=[USER, {"role": "system", "content": "Be brief."}, USER])
    assert vllm.last_request.body["messages"] == [
        {"role": "user", "content": "Hi\n\nBe brief.\n\nHi"}
    ]


def test_response_format_with_tools_marks_first_tool_strict(api_client, vllm):
    vllm.queue_script("[]")
    json_schema = {"name": "places", "schema": {"type": "array", "items": SCHEMA}}
    CHAT.send_request(
        api_client,
        tools=["f", "g"],
        response_format={"type": "json_schema", "json_schema": json_schema},
    )
    assert [tool["function"].get("strict") for tool in vllm.last_request.body["tools"]] == [
        True,
        None,
    ]
    assert vllm.last_request.body["response_format"]["json_schema"] == json_schema

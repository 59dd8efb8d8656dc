"""Tests of how each dialect's conversation history is converted for the model."""

import pytest

from tests.api.dialects import (
    CHAT,
    CODER,
    HOSTED,
    MESSAGES,
    RESPONSES,
    TIER_3,
    every_dialect,
    make_words,
    parse_error,
    streamed_and_not,
)
from tests.support.steps import Reasoning, ToolCall

USER = {"role": "user", "content": "Hi"}


def get_sent_turns(vllm):
    return [(message["role"], message["content"]) for message in vllm.last_request.body["messages"]]


@pytest.mark.parametrize("dialect", [CHAT, RESPONSES])
def test_client_system_text_follows_operator_prompt(gateway, api_client, vllm, dialect):
    system_messages = [{"role": "system", "content": "A"}, {"role": "developer", "content": "B"}]
    dialect.send_request(
        api_client,
        model=TIER_3,
        history=[*system_messages, USER, {"role": "developer", "content": "C"}],
    )
    operator_prompt = gateway.config.models[TIER_3].system_prompt
    assert get_sent_turns(vllm) == [("system", f"{operator_prompt}\n\nA\n\nB"), ("user", "Hi\n\nC")]


@every_dialect
@pytest.mark.parametrize("suffix", ["", "\nBe brief."])
def test_anthropic_billing_header_line_is_removed(api_client, vllm, dialect, suffix):
    billing_message = {
        "role": "system",
        "content": f"x-anthropic-billing-header: cc_version=1.abc;{suffix}",
    }
    dialect.send_request(api_client, history=[billing_message, USER])
    assert get_sent_turns(vllm)[:-1] == ([("system", "Be brief.")] if suffix else [])


def test_system_blocks_and_string_are_equivalent(api_client, vllm):
    for text in "Rule", [{"type": "text", "text": "Rule", "cache_control": {"type": "ephemeral"}}]:
        MESSAGES.send_request(
            api_client, system=text, history=[USER, {"role": "system", "content": text}]
        )
        assert get_sent_turns(vllm) == [("system", "Rule"), ("user", "Hi\n\nRule")]


@every_dialect
@streamed_and_not
def test_tool_loop_extends_prompt_and_hits_prefix_cache(api_client, vllm, dialect, stream):
    history = [{"role": "user", "content": make_words(100)}]
    ids = []
    for turn in range(3):
        calls = ToolCall("f", {"city": "Zürich"}, id="call_0"), ToolCall("g", "", id="call_1")
        vllm.queue_script(Reasoning("Two tools."), "One moment.", *calls)
        history.append({"role": "system", "content": f"Turn {turn}."})
        response = dialect.send_request(
            api_client, history=history, tools=["f", "g"], stream=stream
        )
        assert response.calls == [("f", {"city": "Zürich"}), ("g", {})]
        assert (response.prompt_tokens, response.cached_tokens) == (
            vllm.last_request.prompt_tokens,
            vllm.last_request.cached_tokens,
        )
        ids += response.call_ids
        history += dialect.build_tool_turns(response, ["sunny", "noon"])
    assert len(set(ids)) == 6
    assert response.cached_tokens > 100
    first, second, third = (request.body["messages"] for request in vllm.requests)
    assert (second[: len(first)], third[: len(second)]) == (first, second)
    turn, *results = second[len(first) :]
    assert (turn["reasoning"], turn["content"]) == ("Two tools.", "One moment.")
    assert [call["id"] for call in turn["tool_calls"]] == ids[:2]
    assert [(result["tool_call_id"], result["content"]) for result in results] == [
        (ids[0], "sunny"),
        (ids[1], "noon\n\nTurn 1."),
    ]


def test_prefix_cache_is_isolated_per_account(gateway, vllm):
    first, second = gateway.create_client(), gateway.create_client()
    cached = [
        CHAT.send_request(api_client, make_words(100)).cached_tokens
        for api_client in (first, second, first)
    ]
    assert cached == [0, 0, 96]
    assert first.account_id not in vllm.last_request.body["cache_salt"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [('{"a": ', '{"raw_arguments":"{\\"a\\": "}'), ("[1]", '{"raw_arguments":"[1]"}'), ("", "{}")],
)
def test_invalid_arguments_in_history_are_wrapped(api_client, vllm, arguments, expected):
    function = {"name": "f", "arguments": arguments}
    chat_turn = {"role": "assistant", "tool_calls": [{"id": "c", "function": function}]}
    item = {"type": "function_call", "call_id": "c", **function}
    for dialect, turn in (CHAT, chat_turn), (RESPONSES, item):
        dialect.send_request(api_client, history=[USER, turn, USER])
        assert (
            vllm.last_request.body["messages"][1]["tool_calls"][0]["function"]["arguments"]
            == expected
        )


def test_user_text_is_ordered_after_tool_results(api_client, vllm):
    calls = [{"type": "tool_use", "id": id_, "name": "f", "input": {}} for id_ in "cde"]
    skipped = [{"type": "redacted_thinking", "data": "x"}, {"type": "web_search_tool_result"}]
    reference = {"type": "tool_reference", "tool_name": "Fetch"}
    blocks = [
        {"type": "text", "text": "Also this."},
        {"type": "tool_result", "tool_use_id": "c", "content": "No such file", "is_error": True},
        {"type": "tool_result", "tool_use_id": "d", "content": [reference]},
        {"type": "tool_result", "tool_use_id": "e"},
    ]
    turn = {"role": "assistant", "content": [*skipped, *calls]}
    MESSAGES.send_request(api_client, history=[USER, turn, {"role": "user", "content": blocks}])
    assert get_sent_turns(vllm)[2:] == [
        ("tool", "Error: the tool failed.\n\nNo such file"),
        ("tool", "The tool Fetch is now available."),
        ("tool", ""),
        ("user", "Also this."),
    ]


def test_text_document_needs_no_file_support(api_client, vllm):
    source = {"type": "text", "media_type": "text/plain", "data": "Body"}
    MESSAGES.send_request(api_client, [{"type": "document", "title": "Title", "source": source}])
    assert get_sent_turns(vllm) == [("user", "Title\n\nBody")]


URL = "https://example.com/a.png"


@pytest.mark.parametrize(
    ("dialect", "result"),
    [
        (
            CHAT,
            {
                "role": "tool",
                "tool_call_id": "c",
                "content": [{"type": "image_url", "image_url": {"url": URL}}],
            },
        ),
        (
            MESSAGES,
            {
                "role": "user",
                "content": [
                    {
                        "type": "tool_result",
                        "tool_use_id": "c",
                        "content": [{"type": "image", "source": {"type": "url", "url": URL}}],
                    }
                ],
            },
        ),
        (
            RESPONSES,
            {
                "type": "function_call_output",
                "call_id": "c",
                "output": [{"type": "input_image", "image_url": URL}],
            },
        ),
    ],
)
def test_unsupported_image_in_tool_result_becomes_placeholder(api_client, vllm, dialect, result):
    dialect.send_request(api_client, model=CODER, history=[USER, result])
    assert get_sent_turns(vllm)[-1][1].endswith(
        "[Content of type image, which this model cannot read.]"
    )


@every_dialect
def test_provider_tools_are_omitted_when_functions_are_present(api_client, vllm, dialect):
    dialect.send_request(
        api_client, model=TIER_3, tools=["f", dialect.search_tool, {"type": "code_execution"}]
    )
    assert [tool["function"]["name"] for tool in vllm.last_request.body["tools"]] == ["f"]


@streamed_and_not
def test_namespaced_and_custom_tools_round_trip(api_client, vllm, stream):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: PATCH"}
    tools = [
        {
            "type": "namespace",
            "name": "a",
            "description": "",
            "tools": [RESPONSES.build_tool("close")],
        },
        "a__close",
        {"type": "custom", "name": "patch", "format": grammar},
    ]
    vllm.respond = lambda body: [
        ToolCall(tool["function"]["name"], {"input": "*** Begin"}) for tool in body["tools"]
    ]
    output = RESPONSES.send_request(api_client, tools=tools, stream=stream).raw["output"]
    sent_tools = [tool["function"] for tool in vllm.last_request.body["tools"]]
    assert "start: PATCH" in sent_tools[2]["description"]
    assert [(item["type"], item.get("namespace"), item["name"]) for item in output] == [
        ("function_call", "a", "close"),
        ("function_call", None, "a__close"),
        ("custom_tool_call", None, "patch"),
    ]
    assert output[2]["input"] == "*** Begin"
    RESPONSES.send_request(api_client, tools=tools, history=[USER, *output])
    history_calls = [
        call["function"] for call in vllm.last_request.body["messages"][1]["tool_calls"]
    ]
    assert [call["name"] for call in history_calls] == [tool["name"] for tool in sent_tools]
    assert history_calls[2]["arguments"] == '{"input":"*** Begin"}'


@pytest.mark.parametrize(
    ("dialect", "fields", "expected"),
    [
        (MESSAGES, {"thread": {"type": "create"}}, '{"error_code":"thread_unsupported_request"}'),
        (RESPONSES, {"previous_response_id": "r"}, '"code":"previous_response_not_found"'),
        (RESPONSES, {"conversation": "c"}, "conversation is not supported"),
        (RESPONSES, {"text": [{"type": "input_file", "file_id": "f"}]}, "file id"),
        (MESSAGES, {"text": [{"type": "image", "source": {"type": "file"}}]}, "file id"),
    ],
)
def test_reference_to_unavailable_server_state_is_rejected(api_client, dialect, fields, expected):
    response = dialect.post(api_client, **fields)
    assert parse_error(response)[0] == 400
    assert expected in response.text


@pytest.mark.parametrize(
    "block",
    [
        {"type": "tool_use", "id": "a", "name": "f", "input": {}},
        {"type": "thinking", "thinking": "So"},
    ],
)
def test_assistant_block_in_user_turn_is_rejected(api_client, block):
    turn = {"role": "user", "content": [{"type": "text", "text": "Hi"}, block]}
    response = api_client.http.post("/v1/messages", json={"messages": [turn]})
    assert (response.status_code, block["type"] in response.text) == (400, True)


def test_text_split_at_citations_is_rejoined(api_client, vllm):
    cited = {"citations": [{"type": "char_location", "cited_text": "Green."}]}
    chunks = [("It says ", {}), ("grass is green", cited), (".", {}), ("More?", {})]
    answer = [{"type": "text", "text": text, **extra_fields} for text, extra_fields in chunks]
    turns = [("user", "Hi"), ("assistant", answer), ("user", "Yes")]
    messages = [{"role": role, "content": content} for role, content in turns]
    api_client.anthropic.messages.create(model=HOSTED, max_tokens=9, messages=messages)
    assert vllm.last_request.body["messages"][1]["content"] == "It says grass is green.\n\nMore?"


def test_summary_is_used_when_reasoning_content_is_empty(api_client, vllm):
    reasoning_item = {
        "type": "reasoning",
        "content": [{"text": ""}],
        "summary": [{"text": "My plan"}],
    }
    user = {"role": "user", "content": "Hi"}
    api_client.openai.responses.create(
        model=HOSTED, input=[user, reasoning_item, user], store=False
    )
    assert vllm.last_request.body["messages"][1]["reasoning"] == "My plan"

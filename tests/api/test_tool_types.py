"""Tests of agent-specific tool and item types, from the request to the model and back."""

import json

import pytest

from tests.api.dialects import (
    CHAT,
    MESSAGES,
    RESPONSES,
    TIER_3,
    parse_error,
    streamed_and_not,
)
from tests.support.steps import ToolCall

USER = {"role": "user", "content": "Hi"}


def get_sent_tools(vllm):
    return {
        tool["function"]["name"]: tool["function"]
        for tool in vllm.last_request.body.get("tools", [])
    }


def get_sent_turns(vllm):
    return [(message["role"], message["content"]) for message in vllm.last_request.body["messages"]]


def build_namespace(name, *members, **extra_fields):
    return {
        "type": "namespace",
        "name": name,
        "tools": list(map(RESPONSES.build_tool, members)),
        **extra_fields,
    }


def test_additional_tools_item_declares_tools(api_client, vllm):
    tools = [
        RESPONSES.build_tool("exec"),
        build_namespace("agents", "spawn", "wait", description="Delegate."),
    ]
    item = {"type": "additional_tools", "role": "developer", "tools": tools}
    vllm.queue_script(ToolCall("agents__wait"))

    (call,) = RESPONSES.send_request(api_client, history=[item, USER]).raw["output"]

    assert list(get_sent_tools(vllm)) == ["exec", "agents__spawn", "agents__wait"]
    assert (
        get_sent_tools(vllm)["agents__spawn"]["description"] == "About all agents tools: Delegate."
    )
    assert (call["namespace"], call["name"]) == ("agents", "wait")


@pytest.mark.parametrize(
    ("encrypted_content", "expected_text"),
    [
        ("Count the files.", "Count the files."),
        ("gAAAAABo", "[Content of type encrypted_content, which this model cannot read.]"),
    ],
)
def test_agent_message_becomes_user_message(api_client, vllm, encrypted_content, expected_text):
    content = [{"type": "encrypted_content", "encrypted_content": encrypted_content}]
    item = {"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": content}
    RESPONSES.send_request(api_client, model=TIER_3, history=[item])
    assert get_sent_turns(vllm)[-1] == (
        "user",
        f"Message from /root to /root/a:\n\n{expected_text}",
    )


def test_output_without_call_becomes_user_text(api_client, vllm):
    item = {"type": "function_call_output", "name": "timer", "output": "Ten minutes are up."}
    RESPONSES.send_request(
        api_client, history=[USER, {"role": "assistant", "content": "Waiting."}, item]
    )
    role, text = get_sent_turns(vllm)[-1]
    assert role == "user"
    assert text.endswith("From timer:\n\nTen minutes are up.")


@streamed_and_not
def test_client_tool_search_adds_tools(api_client, vllm, stream):
    tools = [{"type": "tool_search", "execution": "client", "description": "Find MCP tools."}]
    vllm.queue_script(ToolCall("tool_search", {"query": "mail"}))
    (call,) = RESPONSES.send_request(api_client, tools=tools, stream=stream).raw["output"]
    assert get_sent_tools(vllm)["tool_search"]["description"] == "Find MCP tools."
    assert (call["type"], call["execution"]) == ("tool_search_call", "client")
    assert call["arguments"] == {"query": "mail"}

    search_output = {
        "type": "tool_search_output",
        "call_id": call["call_id"],
        "execution": "client",
    }
    history = [USER, call, search_output | {"tools": [build_namespace("mail", "send")]}]
    RESPONSES.send_request(api_client, tools=tools, history=history)
    assert list(get_sent_tools(vllm)) == ["tool_search", "mail__send"]
    assert get_sent_turns(vllm)[-1] == ("tool", "These tools are now available: mail__send.")


PATCH = {"type": "update_file", "path": "a.txt", "diff": "@@\n-a\n+b\n"}
SHELL_OUTPUT = [{"stdout": "a.txt", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]


@streamed_and_not
@pytest.mark.parametrize(
    ("tool", "arguments", "fields", "result", "expected_text"),
    [
        (
            "shell",
            {"commands": ["ls"]},
            {"action": {"commands": ["ls"]}},
            {"output": SHELL_OUTPUT},
            "a.txt",
        ),
        (
            "local_shell",
            {"command": ["ls"]},
            {"action": {"type": "exec", "command": ["ls"], "env": {}}},
            {"output": "a.txt"},
            "a.txt",
        ),
        ("apply_patch", PATCH, {"operation": PATCH}, {"status": "failed"}, "the tool failed"),
    ],
)
def test_openai_client_tools_round_trip(
    api_client, vllm, stream, tool, arguments, fields, result, expected_text
):
    vllm.queue_script(ToolCall(tool, arguments))
    options = {"tools": [{"type": tool}], "tool_choice": "auto"}
    (call,) = RESPONSES.send_request(api_client, stream=stream, **options).raw["output"]
    assert call.items() >= {"type": f"{tool}_call", **fields}.items()

    id_field = "id" if tool == "local_shell" else "call_id"
    output = {"type": f"{tool}_call_output", id_field: call["call_id"], **result}
    RESPONSES.send_request(api_client, history=[USER, call, output], **options)
    _, turn, answer = vllm.last_request.body["messages"]
    assert turn["tool_calls"][0]["function"]["name"] == tool
    assert json.loads(turn["tool_calls"][0]["function"]["arguments"]) == arguments
    assert answer["tool_call_id"] == call["call_id"]
    assert expected_text in answer["content"]


def test_built_in_tool_can_be_forced_despite_function_with_same_name(api_client, vllm):
    vllm.respond = lambda body: [ToolCall(body["tool_choice"]["function"]["name"], {"oops": 1})]
    options = {"tools": [{"type": "shell"}, "shell"], "tool_choice": {"type": "shell"}}
    (call,) = RESPONSES.send_request(api_client, **options).raw["output"]
    assert "commands" in get_sent_tools(vllm)[call["name"]]["parameters"]["properties"]
    assert (call["type"], call["name"] == "shell") == ("function_call", False)


def test_configuration_update_overrides_request(api_client, vllm):
    def build_update(**changes):
        return {"type": "configuration_update", **changes}

    def build_reference(name):
        return {"type": "function", "name": name}

    history = [
        USER,
        build_update(tools={"replace": [{"definition": RESPONSES.build_tool("c")}]}),
        build_update(
            tools={
                "add": [{"reference": build_reference("a")}, {"reference": build_reference("b")}]
            }
        ),
        build_update(tools={"remove": [build_reference("b")]}, reasoning={"effort": "none"}),
    ]
    response = RESPONSES.send_request(
        api_client, history=history, tools=["a", "b"], reasoning={"effort": "high"}
    )
    assert list(get_sent_tools(vllm)) == ["a", "c"]
    assert vllm.last_request.body["chat_template_kwargs"]["enable_thinking"] is False
    assert response.raw["reasoning"]["effort"] == "none"


@pytest.mark.parametrize("dialect", [CHAT, RESPONSES])
def test_allowed_tools_filters_tools(api_client, vllm, dialect):
    def build_choice(name):
        allowed = {"mode": "required", "tools": [dialect.build_tool(name)]}
        return {"type": "allowed_tools"} | (
            {"allowed_tools": allowed} if dialect is CHAT else allowed
        )

    vllm.queue_script(ToolCall("b"))
    dialect.send_request(api_client, tools=["a", "b"], tool_choice=build_choice("b"))
    assert (list(get_sent_tools(vllm)), vllm.last_request.body["tool_choice"]) == (
        ["b"],
        "required",
    )
    assert (
        "allows 'c'"
        in parse_error(dialect.post(api_client, tools=["a"], tool_choice=build_choice("c")))[2]
    )


@pytest.mark.parametrize(
    ("tool_type", "name", "argument"),
    [
        ("bash_20250124", "bash", "restart"),
        ("text_editor_20250124", "str_replace_editor", "new_str"),
        ("text_editor_20250728", "str_replace_based_edit_tool", "insert_text"),
        ("memory_20250818", "memory", "new_path"),
    ],
)
def test_anthropic_client_tools_get_schema(api_client, vllm, tool_type, name, argument):
    vllm.queue_script(ToolCall(name, {"command": "view"}))
    response = MESSAGES.send_request(api_client, tools=[{"type": tool_type, "name": name}])
    assert {"command", argument} <= set(get_sent_tools(vllm)[name]["parameters"]["properties"])
    assert response.calls == [(name, {"command": "view"})]


def test_system_message_changes_tools_and_effort(api_client, vllm):
    added = MESSAGES.build_tool("c") | {"input_examples": [{"city": "Oslo"}]}
    changes = [
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": added}},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "a"}},
    ]
    effort = {"role": "system", "output_config": {"effort": "none"}}
    history = [USER, {"role": "system", "content": changes}, effort]
    MESSAGES.send_request(api_client, tools=["a", "b"], history=history)
    assert list(get_sent_tools(vllm)) == ["b", "c"]
    assert get_sent_tools(vllm)["c"]["description"] == 'Example inputs: [{"city":"Oslo"}]'
    assert vllm.last_request.body["chat_template_kwargs"]["enable_thinking"] is False
    assert get_sent_turns(vllm) == [("user", "Hi")]


def test_provider_tool_history_keeps_text_and_omits_media_and_ids(api_client, vllm):
    outputs = [{"type": "logs", "logs": "42"}, {"type": "image", "url": "data:image/png;base64,QQ"}]
    history = [
        USER,
        {"type": "code_interpreter_call", "id": "ci_1", "code": "print(6*7)", "outputs": outputs},
        {"type": "image_generation_call", "id": "ig_1", "result": "QQ", "revised_prompt": "A cat"},
        USER,
    ]
    RESPONSES.send_request(api_client, history=history)
    role, text = get_sent_turns(vllm)[1]
    assert role == "assistant"
    assert [word for word in ("print(6*7)", "42", "A cat", "QQ", "_1") if word in text] == [
        "print(6*7)",
        "42",
        "A cat",
    ]


def test_legacy_and_third_party_chat_messages_are_converted(api_client, vllm):
    custom = {"id": "c", "type": "custom", "custom": {"name": "sql", "input": "select 1"}}
    history = [
        USER,
        {"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}, "reasoning": "Hm"},
        {"role": "function", "name": "f", "content": "one"},
        {"role": "assistant", "tool_calls": [custom]},
        {"role": "tool", "tool_call_id": "c", "content": [{"type": "input_audio"}]},
        {"role": "assistant", "content": None, "refusal": "I cannot."},
        USER,
    ]
    CHAT.send_request(api_client, history=history)
    _, first, function_result, second, audio_result, refusal, _ = vllm.last_request.body["messages"]
    assert (first["reasoning"], function_result["content"]) == ("Hm", "one")
    assert function_result["tool_call_id"] == first["tool_calls"][0]["id"]
    assert second["tool_calls"][0]["function"]["arguments"] == '{"input":"select 1"}'
    assert ("input_audio" in audio_result["content"], refusal["content"]) == (True, "I cannot.")


@pytest.mark.parametrize(
    ("dialect", "fields", "expected_name"),
    [
        (CHAT, {"functions": [{"name": "f"}]}, "functions"),
        (MESSAGES, {"compaction": {"type": "summarize"}}, "compaction"),
        (MESSAGES, {"mcp_servers": [{"name": "m"}]}, "mcp_servers"),
        (
            MESSAGES,
            {
                "tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}],
                "tool_choice": {"type": "tool", "name": "web_fetch"},
            },
            "web_fetch_20250910",
        ),
        (RESPONSES, {"background": True}, "background"),
        (RESPONSES, {"prompt": {"id": "pmpt_1"}}, "prompt"),
        (RESPONSES, {"tools": [{"type": "clock"}], "tool_choice": "required"}, "clock"),
        (RESPONSES, {"tools": [{"type": "clock"}], "tool_choice": {"type": "clock"}}, "clock"),
        (
            RESPONSES,
            {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]},
            "container_auto",
        ),
    ],
)
def test_unsupported_feature_is_rejected_by_name(api_client, vllm, dialect, fields, expected_name):
    status, _, message = parse_error(dialect.post(api_client, **fields))
    assert (status, expected_name in message, vllm.requests) == (400, True, [])

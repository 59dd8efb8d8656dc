"""Tests of the reasoning parts that frameworks replay in an assistant's content."""

from tests.api.dialects import CHAT, RESPONSES, every_dialect, parse_error

TEXT = {"type": "text", "text": "Yes?"}
REASONING_PARTS = (
    {"type": "reasoning", "reasoning": "Hm.", "extras": {"signature": "s"}},  # LangChain
    {"type": "reasoning", "text": "Hm."},  # AI SDK
    {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]},
    {"type": "reasoning_content", "reasoning_content": {"text": "Hm."}},  # Bedrock Converse
    {"type": "thinking", "thinking": "Hm.", "signature": "s"},  # Anthropic
)


def build_history(*assistant_parts):
    return [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": list(assistant_parts)},
        {"role": "user", "content": "Go"},
    ]


@every_dialect
def test_reasoning_part_is_sent_to_the_model_as_reasoning(api_client, vllm, dialect):
    ciphertext = {"type": "redacted_thinking", "data": "x"}
    for part in REASONING_PARTS:
        dialect.send_request(api_client, history=build_history(ciphertext, part, TEXT))
        expected = {"role": "assistant", "content": "Yes?", "reasoning": "Hm."}
        assert vllm.last_request.body["messages"][1] == expected


@every_dialect
def test_reasoning_part_without_text_is_ignored(api_client, vllm, dialect):
    part = {"type": "reasoning", "reasoning": None, "summary": [1, {"text": []}]}
    dialect.send_request(api_client, history=build_history(part, TEXT))
    assert vllm.last_request.body["messages"][1] == {"role": "assistant", "content": "Yes?"}


@every_dialect
def test_reasoning_part_in_user_message_is_rejected(api_client, dialect):
    history = [{"role": "user", "content": [TEXT, REASONING_PARTS[0]]}]
    status, _, message = parse_error(dialect.post(api_client, history=history))
    assert (status, "content[1]" in message) == (400, True)


def test_mistral_thinking_part_is_accepted(api_client, vllm):
    part = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    for dialect in CHAT, RESPONSES:
        dialect.send_request(api_client, history=build_history(part, TEXT))
        assert vllm.last_request.body["messages"][1]["reasoning"] == "Hm."


def test_call_part_is_accepted_only_if_tool_calls_repeats_it(api_client, vllm):
    history = build_history(TEXT, {"type": "function_call", "call_id": "c", "name": "f"})
    assert CHAT.post(api_client, history=history).status_code == 400
    history[1]["tool_calls"] = [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]
    CHAT.send_request(api_client, history=history)
    message = vllm.last_request.body["messages"][1]
    assert (message["content"], len(message["tool_calls"])) == ("Yes?", 1)

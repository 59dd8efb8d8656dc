"""Tests that each dialect's settings reach the model, and that the applied values are echoed."""

from tests.api.dialects import HOSTED, MESSAGES, RESPONSES, TIER_3, every_dialect
from tests.support.steps import ToolCall


@every_dialect
def test_each_dialect_can_disable_parallel_tool_calls(api_client, vllm, dialect):
    anthropic_fields = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
    fields = anthropic_fields if dialect is MESSAGES else {"parallel_tool_calls": False}
    vllm.queue_script(ToolCall("a"), ToolCall("b"))
    assert dialect.send_request(api_client, tools=["a", "b"], **fields).calls == [("a", {})]


def test_responses_echoes_only_applied_settings(make_gateway):
    api_client = make_gateway({"profiles": {"3": {"applies": []}}}).create_client()
    requested_fields = {
        "temperature": 9.0,
        "top_p": 0.5,
        "presence_penalty": 1.0,
        "parallel_tool_calls": False,
        "reasoning": {"effort": "low"},
        "tools": ["f", {"type": "web_search"}, {"type": "image_generation"}],
        "tool_choice": {"type": "function", "name": "f"},
    }

    def get_echoed_settings(model):
        body = RESPONSES.send_request(api_client, model=model, **requested_fields).raw
        assert [tool["type"] for tool in body["tools"]] == ["function"]
        names = "temperature", "top_p", "presence_penalty", "parallel_tool_calls", "tool_choice"
        return [body[name] for name in names] + [body["reasoning"]["effort"]]

    assert get_echoed_settings(HOSTED) == [
        2.0,
        0.5,
        0.0,
        False,
        requested_fields["tool_choice"],
        "low",
    ]
    assert get_echoed_settings(TIER_3) == [1.0, 1.0, 0.0, True, "auto", "high"]

"""An integer outside 64 bits keeps every digit, wherever JSON is parsed and serialized again."""

import json

import pytest

from tests.api.dialects import CHAT, MESSAGES, RESPONSES, every_dialect, streamed_and_not
from tests.support.steps import Delta, ToolCall

ARGUMENTS = {"above": 2**64 + 1, "below": [-(2**63) - 1], "largest": 2**64 - 1, "float": 1e30}
CONST_SCHEMA = {"type": "object", "properties": {"id": {"const": 10**30 + 1}}}


def get_backend_arguments(vllm):
    calls = [call for m in vllm.last_request.body["messages"] for call in m.get("tool_calls", ())]
    return [json.loads(call["function"]["arguments"]) for call in calls]


@every_dialect
@streamed_and_not
def test_tool_input_is_exact_in_both_directions(api_client, vllm, dialect, stream):
    vllm.queue_script(ToolCall("f", ARGUMENTS))
    response = dialect.send_request(api_client, tools=["f"], stream=stream)
    assert response.calls == [("f", ARGUMENTS)]
    history = [{"role": "user", "content": "Hi"}, *dialect.build_tool_turns(response, ["Done"])]
    dialect.send_request(api_client, tools=["f"], history=history, temperature=10**30)
    assert get_backend_arguments(vllm) == [ARGUMENTS]


def test_arguments_that_a_server_sends_as_an_object_are_exact(api_client, vllm):
    call = {"index": 0, "id": "c", "function": {"name": "f", "arguments": ARGUMENTS}}
    vllm.queue_script(Delta({"tool_calls": [call]}))
    assert CHAT.send_request(api_client, tools=["f"]).calls == [("f", ARGUMENTS)]


@pytest.mark.parametrize("text", ["Hi", "\ud83d"], ids=["valid", "lone surrogate"])
def test_schema_preserves_large_integers(api_client, vllm, text):
    body = MESSAGES.build_body(text, tools=[{"name": "f", "input_schema": CONST_SCHEMA}])
    headers = {"content-type": "application/json"}
    api_client.http.post(MESSAGES.path, content=json.dumps(body), headers=headers)
    assert vllm.last_request.body["tools"][0]["function"]["parameters"] == CONST_SCHEMA


def test_stored_response_preserves_large_integers(api_client, vllm):
    vllm.respond = lambda body: [ToolCall(body["tools"][0]["function"]["name"], ARGUMENTS)]
    tools = [{"type": "tool_search", "execution": "client"}]
    first = RESPONSES.post(api_client, tools=tools, metadata=ARGUMENTS).json()
    stored = api_client.http.get(f"{RESPONSES.path}/{first['id']}").json()
    assert (stored["output"][0]["arguments"], stored["metadata"]) == (ARGUMENTS, ARGUMENTS)

    RESPONSES.post(api_client, tools=tools, previous_response_id=first["id"])
    assert get_backend_arguments(vllm) == [ARGUMENTS]
    history = [{"id": first["output"][0]["id"]}]
    second = RESPONSES.post(api_client, tools=tools, history=history).json()
    assert get_backend_arguments(vllm) == [ARGUMENTS]
    items = api_client.http.get(f"{RESPONSES.path}/{second['id']}/input_items").json()["data"]
    assert items[0]["arguments"] == ARGUMENTS

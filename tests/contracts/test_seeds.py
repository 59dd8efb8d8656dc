"""The default seed hashes the messages' field names, so renaming a field changes model output."""

from tests.contracts.snapshot import assert_matches_snapshot

PNG_BASE64 = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
IMAGE_URL = f"data:image/png;base64,{PNG_BASE64}"
TEXT_BASE64 = "SGVsbG8="
CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
USER = {"role": "user", "content": "What is the weather in Zürich?"}
FUNCTION = {"name": "get_weather", "parameters": {"type": "object", "properties": {}}}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALL = {"name": "get_weather", "arguments": '{"city": "Zürich"}'}
ASSISTANT = {
    "role": "assistant",
    "content": "Checking.",
    "reasoning_content": "Call the tool.",
    "tool_calls": [{"id": "call_1", "type": "function", "function": CALL}],
}
TOOL_RESULT = {"role": "tool", "tool_call_id": "call_1", "content": "Sunny"}
TEXT = {"type": "text", "text": "Describe this."}
IMAGE_PART = {"type": "image_url", "image_url": {"url": IMAGE_URL}}
IMAGE_BLOCK = {
    "type": "image",
    "source": {"type": "base64", "media_type": "image/png", "data": PNG_BASE64},
}
FILE_PART = {
    "type": "file",
    "file": {"filename": "a.txt", "file_data": f"data:text/plain;base64,{TEXT_BASE64}"},
}
ASSISTANT_BLOCKS = [
    {"type": "thinking", "thinking": "Call the tool.", "signature": ""},
    {"type": "tool_use", "id": "call_1", "name": "get_weather", "input": {"city": "Zürich"}},
]
ERROR_BLOCK = {"type": "tool_result", "tool_use_id": "call_1", "content": "No", "is_error": True}
RESPONSE_ITEMS = [
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Call the tool."}]},
    {"type": "function_call", "call_id": "call_1", **CALL},
    {"type": "function_call_output", "call_id": "call_1", "output": "Sunny"},
]
# Only the first and the last message are hashed, so each message type is at one of those indexes.
REQUESTS = {
    "chat text": (CHAT, {"messages": [USER]}),
    "chat other model": (CHAT, {"messages": [USER], "model": "Qwen3.5-4B"}),
    "chat negative seed": (CHAT, {"messages": [USER], "model": "Qwen3.5-4B", "seed": -1}),
    "chat system": (CHAT, {"messages": [{"role": "system", "content": "Be brief."}, USER]}),
    "chat tools": (CHAT, {"messages": [USER], "tools": TOOLS}),
    "chat tool result": (CHAT, {"messages": [USER, ASSISTANT, TOOL_RESULT], "tools": TOOLS}),
    "chat tool call": (CHAT, {"messages": [ASSISTANT, TOOL_RESULT, USER], "tools": TOOLS}),
    "chat image": (CHAT, {"messages": [{"role": "user", "content": [TEXT, IMAGE_PART]}]}),
    "chat file": (CHAT, {"messages": [{"role": "user", "content": [TEXT, FILE_PART]}]}),
    "messages text": (MESSAGES, {"system": "Be brief.", "messages": [USER]}),
    "messages image": (MESSAGES, {"messages": [{"role": "user", "content": [TEXT, IMAGE_BLOCK]}]}),
    "messages tool error": (
        MESSAGES,
        {
            "messages": [
                {"role": "assistant", "content": ASSISTANT_BLOCKS},
                {"role": "user", "content": "Try again."},
                {"role": "assistant", "content": ASSISTANT_BLOCKS},
                {"role": "user", "content": [ERROR_BLOCK]},
            ]
        },
    ),
    "responses text": (RESPONSES, {"instructions": "Be brief.", "input": "Hi"}),
    "responses tool result": (RESPONSES, {"input": [USER, *RESPONSE_ITEMS]}),
    "responses tool call": (RESPONSES, {"input": [*RESPONSE_ITEMS, USER]}),
}


def test_derived_seeds(make_gateway, vllm):
    # The one profile that accepts files does not apply seeds by default.
    client = make_gateway({"profiles": {"3": {"applies": ["seed"]}}}).create_client()
    seeds = {}
    for name, (path, fields) in REQUESTS.items():
        limit = {"max_tokens": 2000} if path == MESSAGES else {}
        response = client.http.post(path, json={"model": "shannon-3", **limit, **fields})
        assert response.status_code == 200, (name, response.text)
        seeds[name] = vllm.last_request.body["seed"]
    assert_matches_snapshot("seeds", seeds)

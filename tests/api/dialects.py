"""An HTTP client for each dialect that validates responses and returns a `ParsedResponse`.

Every event and object is strictly validated against the types of the official SDKs.
"""

import json
from dataclasses import dataclass, field

import pytest
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.support.steps import Chunk, NoUsage

HOSTED = "Qwen3.5-4B"
TEXT_ONLY = "DeepSeek-V4-Flash-0731-W4A16-AUTOROUND-REAP"
LITE, CODER, TIER_2, TIER_3 = "shannon-1.6-lite", "shannon-coder-1", "shannon-2-lite", "shannon-3"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
_MESSAGES_EVENT = TypeAdapter(RawMessageStreamEvent)
_RESPONSES_EVENT = TypeAdapter(ResponseStreamEvent)


@dataclass
class ParsedResponse:
    reasoning: str = ""
    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments)
    finish_reason: str = "stop"  # or tool_calls, length, error
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    cost: int = 0
    call_ids: list = field(default_factory=list, compare=False)
    raw: object = field(default=None, compare=False, repr=False)


def parse_sse_events(response):
    """Return the (event name, data) pairs of `response`.

    Lines are split on every Unicode line boundary, as some clients do.
    """
    assert response.status_code == 200, response.text
    assert response.headers["content-type"] == "text/event-stream"
    *blocks, remainder = response.text.split("\n\n")
    assert remainder == ""
    events = []
    for block in blocks:
        *event_lines, line = block.splitlines()
        if line != ": ping":
            assert line.startswith("data: ")
            data = line[6:] if line == "data: [DONE]" else json.loads(line[6:])
            assert event_lines in ([], [f"event: {event_lines and data['type']}"])
            events.append((event_lines and data["type"], data))
    return events


def _validate_strictly(sdk_type, value):
    validate = getattr(sdk_type, "validate_json", None) or sdk_type.model_validate_json
    validate(json.dumps(value), strict=True)
    return value


class Dialect:
    def post(self, api_client, text="Hi", *, path=None, **options):
        return api_client.http.post(path or self.path, json=self.build_body(text, **options))

    def send_request(self, api_client, text="Hi", **options):
        response = self.post(api_client, text, **options)
        assert response.status_code == 200, response.text
        body = (
            self.assemble_stream(parse_sse_events(response))
            if options.get("stream")
            else response.json()
        )
        return self.parse_response(body) if body else ParsedResponse(finish_reason="error")

    def count_tokens(self, api_client, text="Hi", **options):
        return self.post(api_client, text, path=self.counting_path, **options)

    def build_body(self, text, *, model=HOSTED, tools=(), limit=None, history=None, **extra_fields):
        turns = history or [{"role": "user", "content": text}]
        tools = [self.build_tool(tool) if isinstance(tool, str) else tool for tool in tools]
        return {
            "model": model,
            self.turns: turns,
            "tools": tools,
            self.limit: limit,
            **extra_fields,
        }


class Chat(Dialect):
    path, counting_path = "/v1/chat/completions", "/v1/chat/completions/count_tokens"
    turns, limit = "messages", "max_tokens"
    search_tool = {"type": "web_search"}  # noqa: RUF012

    def build_tool(self, name):
        return {"type": "function", "function": {"name": name, "parameters": SCHEMA}}

    def build_tool_turns(self, response, results):
        call_results = zip(response.call_ids, results, strict=True)
        messages = [
            {"role": "tool", "tool_call_id": call_id, "content": text}
            for call_id, text in call_results
        ]
        return [response.raw["choices"][0]["message"], *messages]

    def assemble_stream(self, events):
        *chunks, end = [data for _, data in events]
        if end != "[DONE]":
            assert end["error"]["code"]
            assert all(chunk["choices"][0]["finish_reason"] is None for chunk in chunks)
            return None
        assert len({_validate_strictly(ChatCompletionChunk, chunk)["id"] for chunk in chunks}) == 1
        *choices, last = [chunk["choices"][0] for chunk in chunks]
        deltas = [choice["delta"] for choice in choices]
        assert [delta.get("role") for delta in deltas] == ["assistant"] + [None] * (len(deltas) - 1)
        assert {choice["finish_reason"] for choice in choices} == {None}
        assert last["delta"] == {}
        calls = [call for delta in deltas for call in delta.get("tool_calls", [])]
        assert [call["index"] for call in calls] == list(range(len(calls)))
        message = {"role": "assistant", "tool_calls": calls}
        for name in ("content", "reasoning_content"):
            message[name] = "".join(delta.get(name, "") for delta in deltas)
        return chunks[-1] | {"object": "chat.completion", "choices": [last | {"message": message}]}

    def parse_response(self, body):
        (choice,) = _validate_strictly(ChatCompletion, body)["choices"]
        message, usage = choice["message"], body["usage"]
        calls = message.get("tool_calls", [])
        assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]
        return ParsedResponse(
            message["reasoning_content"] or "",
            message["content"] or "",
            [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls],
            choice["finish_reason"],
            usage["prompt_tokens"],
            usage.get("prompt_tokens_details", {}).get("cached_tokens", 0),
            usage["completion_tokens"],
            usage["balance_tokens"],
            [call["id"] for call in calls],
            body,
        )


class Messages(Dialect):
    path, counting_path = "/v1/messages", "/v1/messages/count_tokens"
    turns, limit = "messages", "max_tokens"
    search_tool = {"type": "web_search_20250305", "name": "web_search"}  # noqa: RUF012

    def build_tool(self, name):
        return {"name": name, "input_schema": SCHEMA}

    def build_tool_turns(self, response, results):
        call_results = zip(response.call_ids, results, strict=True)
        blocks = [
            {"type": "tool_result", "tool_use_id": call_id, "content": text}
            for call_id, text in call_results
        ]
        turn = {"role": "assistant", "content": response.raw["content"]}
        return [turn, {"role": "user", "content": blocks}] if blocks else [turn]

    def assemble_stream(self, events):
        assert events[0][0] == "message_start"
        if events[-1][0] == "error":
            assert "message_delta" not in dict(events)
            return None
        start, *content_events, message_delta, stop = [
            _validate_strictly(_MESSAGES_EVENT, data) for name, data in events if name != "ping"
        ]
        assert (message_delta["type"], stop["type"]) == ("message_delta", "message_stop")
        blocks, block = start["message"]["content"], None
        for event in content_events:
            assert event["index"] == len(blocks)
            assert (block is None) == (event["type"] == "content_block_start")
            if event["type"] == "content_block_start":
                block = event["content_block"]
            elif event["type"] == "content_block_stop":
                blocks, block = [*blocks, block], None
            elif "partial_json" in event["delta"]:
                block["input"] = json.loads(event["delta"]["partial_json"])
            else:
                name = event["delta"]["type"].removesuffix("_delta")
                block[name] += event["delta"][name]
        assert block is None
        return (
            start["message"]
            | message_delta["delta"]
            | {"content": blocks, "usage": message_delta["usage"]}
        )

    def parse_response(self, body):
        blocks, usage = _validate_strictly(Message, body)["content"], body["usage"]
        assert all(block["signature"] for block in blocks if block["type"] == "thinking")
        calls = [block for block in blocks if block["type"] == "tool_use"]
        finish_reasons = {"tool_use": "tool_calls", "max_tokens": "length"}
        return ParsedResponse(
            "".join(block.get("thinking", "") for block in blocks),
            "".join(block.get("text", "") for block in blocks),
            [(call["name"], call["input"]) for call in calls],
            finish_reasons.get(body["stop_reason"], "stop"),
            usage["input_tokens"] + usage["cache_read_input_tokens"],
            usage["cache_read_input_tokens"],
            usage["output_tokens"],
            usage["balance_tokens"],
            [call["id"] for call in calls],
            body,
        )


class Responses(Dialect):
    path, counting_path = "/v1/responses", "/v1/responses/input_tokens"
    turns, limit = "input", "max_output_tokens"
    search_tool = {"type": "web_search"}  # noqa: RUF012

    def build_tool(self, name):
        return {"type": "function", "name": name, "parameters": SCHEMA}

    def build_tool_turns(self, response, results):
        call_results = zip(response.call_ids, results, strict=True)
        items = [
            {"type": "function_call_output", "call_id": call_id, "output": text}
            for call_id, text in call_results
        ]
        return [*response.raw["output"], *items]

    def assemble_stream(self, events):
        *events, (_, end) = events
        assert end == "[DONE]"
        assert [data["sequence_number"] for _, data in events] == list(range(len(events)))
        created, started, *content_events, last = [
            _validate_strictly(_RESPONSES_EVENT, data)
            for name, data in events
            if name != "keepalive"
        ]
        assert (created["type"], started["type"]) == ("response.created", "response.in_progress")
        assert last["type"] == f"response.{last['response']['status']}"
        if last["type"] == "response.failed":
            assert content_events[-1]["type"] == "error"
            return None
        items, open_id, streamed_text = [], None, ""
        for event in content_events:
            assert event["output_index"] == len(items)
            assert (open_id is None) == (event["type"] == "response.output_item.added")
            if open_id is None:
                open_id, streamed_text = event["item"]["id"], ""
            elif event["type"] == "response.output_item.done":
                assert (event["item"]["id"], _get_streamed_text(event["item"])) == (
                    open_id,
                    streamed_text,
                )
                items, open_id = [*items, event["item"]], None
            else:
                assert event["item_id"] == open_id
                streamed_text += event.get("delta", "")
        assert (open_id, items) == (None, last["response"]["output"])
        return last["response"]

    def parse_response(self, body):
        items, usage = _validate_strictly(Response, body)["output"], body["usage"]
        calls = [item for item in items if item["type"] == "function_call"]
        message_delta = (
            "length" if body["status"] == "incomplete" else "tool_calls" if calls else "stop"
        )
        return ParsedResponse(
            "".join(_get_streamed_text(item) for item in items if item["type"] == "reasoning"),
            "".join(_get_streamed_text(item) for item in items if item["type"] == "message"),
            [(call["name"], json.loads(call["arguments"])) for call in calls],
            message_delta,
            usage["input_tokens"],
            usage["input_tokens_details"]["cached_tokens"],
            usage["output_tokens"],
            usage["balance_tokens"],
            [call["call_id"] for call in calls],
            body,
        )


def _get_streamed_text(item):
    """Return the text of `item` that a stream delivers in delta events."""
    if item["type"] == "tool_search_call":
        return ""
    parts = item.get("content") or item.get("summary") or []
    return item.get("arguments") or item.get("input") or "".join(part["text"] for part in parts)


CHAT, MESSAGES, RESPONSES = DIALECTS = Chat(), Messages(), Responses()
every_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=["chat", "messages", "responses"])
streamed_and_not = pytest.mark.parametrize("stream", [False, True], ids=["unstreamed", "streamed"])


def parse_error(response):
    error = response.json()["error"]
    assert error.get("param") is None
    return response.status_code, error["type"], error["message"]


def make_words(token_count):
    """Return text of `token_count` tokens."""
    return " w" * token_count


def exhaust_waivers(api_client, vllm):
    """Use the day's first waiver, which has no limit, for more than the daily limit."""
    vllm.queue_script(NoUsage, Chunk({"choices": [], "usage": {"prompt_tokens": 2_000_000}}))
    assert CHAT.send_request(api_client, model=LITE, limit=1).cost == 0


def get_last_usage_record(api_client):
    return api_client.http.get("/v1/usage?limit=1").json()["data"][0]

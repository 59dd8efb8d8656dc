"""Builds each dialect's request for a workload, and parses its responses."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import orjson

from benchmarks.history import History, ToolStep
from benchmarks.workloads import Workload
from shannon_gateway.conversation import JsonObject

_MAX_TOKENS = 4096


@dataclass(frozen=True)
class ResponseContent:
    """The content of a complete response, or of one stream event."""

    text: str = ""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    finished: bool = False


@dataclass(frozen=True)
class ClientDialect:
    name: str
    path: str
    build_fields: Callable[[History, bool], JsonObject]
    parse_event: Callable[[JsonObject], ResponseContent]

    def build_body(self, workload: Workload, model: str) -> bytes:
        history = workload.build_history()
        history = replace(history, task=f"{workload.script} {history.task}")
        fields = self.build_fields(history, workload.stream)
        non_empty_fields = {name: value for name, value in fields.items() if value}
        return orjson.dumps({"model": model, "stream": workload.stream, **non_empty_fields})


def _build_chat_fields(history: History, stream: bool) -> JsonObject:
    messages = [_build_message("system", history.system), _build_message("user", history.task)]
    for step in history.steps:
        call = {"id": step.call_id, "type": "function", "function": _build_function_call(step)}
        messages.append(_build_message("assistant", step.assistant_text, tool_calls=[call]))
        messages.append(_build_message("tool", step.result, tool_call_id=step.call_id))
    return {
        "messages": messages,
        "tools": [{"type": "function", "function": tool} for tool in history.tools],
        "max_tokens": _MAX_TOKENS,
        "stream_options": {"include_usage": True} if stream else None,
    }


def _build_messages_fields(history: History, stream: bool) -> JsonObject:
    messages = [_build_message("user", history.task)]
    for step in history.steps:
        call = {"type": "tool_use", "id": step.call_id, "name": step.tool, "input": step.arguments}
        result = {"type": "tool_result", "tool_use_id": step.call_id, "content": step.result}
        messages.append(
            _build_message("assistant", [{"type": "text", "text": step.assistant_text}, call])
        )
        messages.append(_build_message("user", [result]))
    tools = [
        {
            "name": tool["name"],
            "description": tool["description"],
            "input_schema": tool["parameters"],
        }
        for tool in history.tools
    ]
    return {
        "system": history.system,
        "messages": messages,
        "tools": tools,
        "max_tokens": _MAX_TOKENS,
    }


def _build_responses_fields(history: History, stream: bool) -> JsonObject:
    items = [_build_message("user", history.task)]
    for step in history.steps:
        items += [
            _build_message(
                "assistant", [{"type": "output_text", "text": step.assistant_text}], type="message"
            ),
            {"type": "function_call", "call_id": step.call_id, **_build_function_call(step)},
            {"type": "function_call_output", "call_id": step.call_id, "output": step.result},
        ]
    return {
        "instructions": history.system,
        "input": items,
        "tools": [{"type": "function", **tool} for tool in history.tools],
        "max_output_tokens": _MAX_TOKENS,
    }


def _build_message(role: str, content: object, **extra_fields: object) -> JsonObject:
    return {"role": role, "content": content, **extra_fields}


def _build_function_call(step: ToolStep) -> JsonObject:
    return {"name": step.tool, "arguments": orjson.dumps(step.arguments).decode()}


def _parse_chat_event(event: JsonObject) -> ResponseContent:
    choice = (event.get("choices") or [{}])[0]
    usage = event.get("usage") or {}
    return ResponseContent(
        (choice.get("delta") or choice.get("message") or {}).get("content") or "",
        usage.get("prompt_tokens", 0),
        usage.get("completion_tokens", 0),
        choice.get("finish_reason") == "stop",
    )


def _parse_messages_event(event: JsonObject) -> ResponseContent:
    delta = event.get("delta", {})
    text = "".join(block.get("text", "") for block in event.get("content", [delta]))
    return _build_content(
        text, event.get("message", event), (delta or event).get("stop_reason") == "end_turn"
    )


def _parse_responses_event(event: JsonObject) -> ResponseContent:
    if event.get("type") == "response.output_text.delta":
        return ResponseContent(event["delta"])
    parts = [part for item in event.get("output", ()) for part in item.get("content") or ()]
    response = event.get("response", event)
    return _build_content(
        "".join(part["text"] for part in parts), response, response.get("status") == "completed"
    )


def _build_content(text: str, response: JsonObject, finished: bool) -> ResponseContent:
    usage = response.get("usage") or {}
    return ResponseContent(
        text, usage.get("input_tokens", 0), usage.get("output_tokens", 0), finished
    )


CHAT = ClientDialect("chat", "/v1/chat/completions", _build_chat_fields, _parse_chat_event)
DIALECTS = (
    CHAT,
    ClientDialect("messages", "/v1/messages", _build_messages_fields, _parse_messages_event),
    ClientDialect("responses", "/v1/responses", _build_responses_fields, _parse_responses_event),
)

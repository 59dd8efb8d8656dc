"""Renders events as Chat Completions chunks, or as one completion."""

import time
from dataclasses import replace
from secrets import token_hex

from shannon_gateway.conversation import JsonObject, ToolCall
from shannon_gateway.dialects import build_error_body, sse
from shannon_gateway.dialects.provider_tools import build_url_citation
from shannon_gateway.events import (
    Citation,
    Citations,
    Event,
    Failure,
    Finish,
    Reasoning,
    SearchResults,
    Source,
    Start,
    Text,
)


class ChatRenderer:
    def __init__(self) -> None:
        self._choice: JsonObject = {"index": 0, "delta": {}, "finish_reason": None}
        self._chunk: JsonObject = {}  # reused for every chunk; only the choice changes
        self._sources: list[Source] = []
        self._call_count = 0

    def render_frames(self, events: list[Event]) -> bytes:
        return b"".join([self._render_event(event) for event in events])

    def render_response(self, events: list[Event]) -> JsonObject:
        calls = [_build_tool_call(event) for event in events if isinstance(event, ToolCall)]
        text = "".join([event.text for event in events if isinstance(event, Text)])
        reasoning = "".join([event.text for event in events if isinstance(event, Reasoning)])
        message: JsonObject = {
            "role": "assistant",
            "content": (text or None) if calls else text,
            "reasoning_content": reasoning or None,
        }
        if calls:
            message["tool_calls"] = calls
        choice = {"index": 0, "message": message}
        response: JsonObject = {}
        for event in events:
            match event:
                case Start(model):
                    response = _build_envelope("chat.completion", model) | {"choices": [choice]}
                case SearchResults(sources=sources) if sources:
                    response["sources"], message["annotations"] = _build_sources(sources), []
                case Citations(citations):
                    message["annotations"] = _build_annotations(citations)
                case Finish():
                    choice["finish_reason"], response["usage"] = event.reason, _build_usage(event)
        return response

    def _render_event(self, event: Event) -> bytes:
        match event:
            case Text():
                return self._render_delta({"content": event.text})
            case Reasoning():
                return self._render_delta({"reasoning_content": event.text})
            case Start(model):
                self._chunk = _build_envelope("chat.completion.chunk", model) | {
                    "choices": [self._choice]
                }
                return self._render_delta({"role": "assistant"})
            case SearchResults(sources=sources):
                self._sources = sources
                return b""
            case Citations(citations):  # the SDKs' helpers need all annotations in one delta
                self._choice["delta"] = {"annotations": _build_annotations(citations)}
                return sse.encode_data_frame(
                    self._chunk | {"sources": _build_sources(self._sources)}
                )
            case ToolCall():
                call = {"index": self._call_count} | _build_tool_call(event)
                self._call_count += 1
                return self._render_delta({"tool_calls": [call]})
            case Finish():
                self._choice |= {"delta": {}, "finish_reason": event.reason}
                return (
                    sse.encode_data_frame(self._chunk | {"usage": _build_usage(event)})
                    + sse.DONE_FRAME
                )
            case Failure(error):
                return sse.encode_data_frame(
                    build_error_body(replace(error, code=error.code or "server_error"))
                )
        return b": ping\n\n"

    def _render_delta(self, delta: JsonObject) -> bytes:
        self._choice["delta"] = delta
        return sse.encode_data_frame(self._chunk)


def _build_envelope(object_type: str, model: str) -> JsonObject:
    completion_id = f"chatcmpl-{token_hex(16)}"
    return {"id": completion_id, "object": object_type, "created": int(time.time()), "model": model}


def _build_tool_call(call: ToolCall) -> JsonObject:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _build_sources(sources: list[Source]) -> list[JsonObject]:
    return [{"index": s.index, "title": s.title, "url": s.url} for s in sources]


def _build_annotations(citations: list[Citation]) -> list[JsonObject]:
    return [{"type": "url_citation", "url_citation": build_url_citation(c)} for c in citations]


def _build_usage(finish: Finish) -> JsonObject:
    usage = finish.usage
    counts: JsonObject = {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.total_tokens,
        "balance_tokens": finish.cost,
    }
    if finish.shows_usage_details:
        counts["prompt_tokens_details"] = {"cached_tokens": usage.cached_tokens}
        counts["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning_tokens}
    return counts

"""Renders events as Messages stream events, or as one message."""

from dataclasses import replace
from secrets import token_hex

import orjson

from shannon_gateway.conversation import JsonObject, ToolCall
from shannon_gateway.dialects import build_error_body, sse
from shannon_gateway.dialects.block_renderer import BlockKind, BlockRenderer
from shannon_gateway.errors import ApiError
from shannon_gateway.events import Citation, Finish, SearchResults, Start, Text, Usage

_SIGNATURE = "dW5zaWduZWQ="  # required for clients to resend the block; never verified
_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}


def build_messages_error_body(error: ApiError) -> JsonObject:
    if error.code == "unreadable_image":  # this text makes Claude Code retry without the image
        error = replace(error, message=f"{error.message}. Could not process image")
    return {"type": "error"} | build_error_body(error)


class MessagesRenderer(BlockRenderer):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[JsonObject] = []

    def render_start(self, event: Start) -> None:
        self.response = {
            "id": f"msg_{token_hex(16)}",
            "type": "message",
            "role": "assistant",
            "model": event.model,
            "content": self._blocks,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _build_usage(Usage(event.prompt_tokens)),
        }
        self._emit_event("message_start", message=self.response)

    def render_search(self, event: SearchResults) -> None:
        tool_use_id = f"srvtoolu_{token_hex(12)}"
        query = orjson.dumps({"query": event.query}).decode()
        self._emit_tool_block("server_tool_use", ToolCall(tool_use_id, "web_search", query))
        results = [
            {"type": "web_search_result", "url": s.url, "title": s.title, "encrypted_content": ""}
            for s in event.sources
        ]
        self._emit_block_start(
            {"type": "web_search_tool_result", "tool_use_id": tool_use_id, "content": results}
        )
        self._emit_block_stop()

    def open_block(self, kind: BlockKind) -> None:
        name = "text" if kind is Text else "thinking"
        self._emit_block_start(
            {"type": name, name: ""} | ({} if kind is Text else {"signature": ""})
        )

    def extend_block(self, text: str) -> None:
        if self.open_block_kind is Text:
            self.pending_frames.append(self._encode_delta({"type": "text_delta", "text": text}))
        else:
            self.pending_frames.append(
                self._encode_delta({"type": "thinking_delta", "thinking": text})
            )

    def render_citation(self, citation: Citation) -> None:
        location = {
            "type": "web_search_result_location",
            "url": citation.source.url,
            "title": citation.source.title,
            "cited_text": citation.source.snippet,
            "encrypted_index": "",
        }
        self._blocks[-1].setdefault("citations", []).append(location)
        self.pending_frames.append(
            self._encode_delta({"type": "citations_delta", "citation": location})
        )

    def close_block(self, kind: BlockKind, text: str, *, is_truncated: bool) -> None:
        if kind is Text:
            self._emit_block_stop(text=text)
        else:
            self.pending_frames.append(
                self._encode_delta({"type": "signature_delta", "signature": _SIGNATURE})
            )
            self._emit_block_stop(thinking=text, signature=_SIGNATURE)

    def render_tool_call(self, call: ToolCall) -> None:
        self._emit_tool_block("tool_use", call)

    def render_finish(self, event: Finish) -> None:
        reason = "stop_sequence" if event.stop_string else _STOP_REASONS[event.reason]
        stop_fields = {"stop_reason": reason, "stop_sequence": event.stop_string}
        usage = _build_usage(event.usage) | {"balance_tokens": event.cost}
        self.response |= {**stop_fields, "usage": usage}
        self._emit_event("message_delta", delta=stop_fields, usage=usage)
        self._emit_event("message_stop")

    def render_error(self, error: ApiError) -> None:
        self.pending_frames.append(sse.encode_named_frame(build_messages_error_body(error)))

    def render_keep_alive(self) -> None:
        self._emit_event("ping")

    def _emit_tool_block(self, kind: str, call: ToolCall) -> None:
        self._emit_block_start({"type": kind, "id": call.id, "name": call.name, "input": {}})
        self.pending_frames.append(
            self._encode_delta({"type": "input_json_delta", "partial_json": call.arguments})
        )
        self._emit_block_stop(input=orjson.Fragment(call.arguments))

    def _emit_block_start(self, block: JsonObject) -> None:
        self._emit_event("content_block_start", index=len(self._blocks), content_block=block)
        self._blocks.append(block)

    def _encode_delta(self, delta: JsonObject) -> bytes:
        index = len(self._blocks) - 1
        return sse.encode_named_frame(
            {"type": "content_block_delta", "index": index, "delta": delta}
        )

    def _emit_block_stop(self, **final_fields: object) -> None:
        self._blocks[-1] |= final_fields
        self._emit_event("content_block_stop", index=len(self._blocks) - 1)

    def _emit_event(self, kind: str, **data: object) -> None:
        self.pending_frames.append(sse.encode_named_frame({"type": kind, **data}))


def _build_usage(usage: Usage) -> JsonObject:
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
    }

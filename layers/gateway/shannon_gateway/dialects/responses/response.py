"""Renders events as Responses stream events, or as one response object."""

import time
from collections.abc import Callable

import orjson

from shannon_gateway.conversation import JsonObject, Request, ToolCall
from shannon_gateway.dialects import sse
from shannon_gateway.dialects.block_renderer import BlockKind, BlockRenderer
from shannon_gateway.dialects.provider_tools import build_url_citation
from shannon_gateway.dialects.responses import ids
from shannon_gateway.dialects.responses.applied_settings import AppliedSettings
from shannon_gateway.dialects.responses.tool_registry import ToolRegistry
from shannon_gateway.errors import ApiError
from shannon_gateway.events import Citation, Finish, SearchResults, Start, Text

# Called with the finished response before the last frame. Returns whether it was stored.
StoreResponseCallback = Callable[[JsonObject], bool]

_STREAMED_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}


class ResponsesRenderer(BlockRenderer):
    def __init__(
        self,
        applied_settings: AppliedSettings,
        registry: ToolRegistry,
        store_response: StoreResponseCallback | None,
    ) -> None:
        super().__init__()
        self._applied_settings = applied_settings
        self._registry = registry
        self._store_response = store_response
        self._secret = ids.generate_secret()
        self._items: list[JsonObject] = []
        self._part: JsonObject = {}  # the open item's content or summary part
        self._delta_event: JsonObject = {}  # reused for each delta of that part
        self._sequence_number = 0

    def render_start(self, event: Start) -> None:
        self.response = {
            "id": ids.format_response_id(self._secret),
            "object": "response",
            "created_at": int(time.time()),
            "completed_at": None,
            "model": event.model,
            "status": "in_progress",
            "output": self._items,
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "store": self._store_response is not None,
            **self._applied_settings.build_response_fields(
                event.effective_request or Request(model=None, messages=[])
            ),
        }
        response = orjson.Fragment(orjson.dumps(self.response))
        self._emit_event("response.created", response=response)
        self._emit_event("response.in_progress", response=response)

    def render_search(self, event: SearchResults) -> None:
        sources = [{"type": "url", "url": source.url} for source in event.sources]
        action = {"type": "search", "query": event.query, "sources": sources}
        self._emit_item_added({"type": "web_search_call", "action": action})
        for step in ("in_progress", "searching", "completed"):
            self._emit_item_event(f"web_search_call.{step}")
        self._emit_item_done()

    def open_block(self, kind: BlockKind) -> None:
        # Render reasoning as a summary, the only form that Codex displays.
        if kind is Text:
            self._part = {"type": "output_text", "text": "", "annotations": [], "logprobs": []}
            self._emit_item_added({"type": "message", "role": "assistant", "content": []})
            self._items[-1]["content"].append(self._part)
            self._emit_item_event("content_part.added", content_index=0, part=self._part)
            self._delta_event = self._build_item_event(
                "output_text.delta", content_index=0, logprobs=[]
            )
        else:
            self._part = {"type": "summary_text", "text": ""}
            self._emit_item_added({"type": "reasoning", "summary": []})
            self._items[-1]["summary"].append(self._part)
            self._emit_item_event("reasoning_summary_part.added", summary_index=0, part=self._part)
            self._delta_event = self._build_item_event(
                "reasoning_summary_text.delta", summary_index=0
            )

    def extend_block(self, text: str) -> None:
        self._delta_event["delta"], self._delta_event["sequence_number"] = (
            text,
            self._sequence_number,
        )
        self.pending_frames.append(sse.encode_named_frame(self._delta_event))
        self._sequence_number += 1

    def render_citation(self, citation: Citation) -> None:
        annotation = {"type": "url_citation"} | build_url_citation(citation)
        self._emit_item_event(
            "output_text.annotation.added",
            content_index=0,
            annotation_index=len(self._part["annotations"]),
            annotation=annotation,
        )
        self._part["annotations"].append(annotation)

    def close_block(self, kind: BlockKind, text: str, *, is_truncated: bool) -> None:
        self._part["text"] = text
        if kind is Text:
            self._emit_item_event("output_text.done", content_index=0, text=text, logprobs=[])
            self._emit_item_event("content_part.done", content_index=0, part=self._part)
        else:
            self._emit_item_event("reasoning_summary_text.done", summary_index=0, text=text)
            self._emit_item_event("reasoning_summary_part.done", summary_index=0, part=self._part)
        self._emit_item_done("incomplete" if is_truncated else "completed")

    def render_tool_call(self, call: ToolCall) -> None:
        item = self._registry.build_call_item(call)
        if field := _STREAMED_FIELDS.get(item["type"]):
            kind, final_field = f"{item['type']}_{field}", {field: item[field]}
            self._emit_item_added(item | {field: ""})
            self._items[-1] |= final_field
            self._emit_item_event(f"{kind}.delta", delta=item[field])
            self._emit_item_event(f"{kind}.done", name=item["name"], **final_field)
        else:
            self._emit_item_added(item)
        self._emit_item_done()

    def render_finish(self, event: Finish) -> None:
        usage = event.usage
        self.response["usage"] = {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.total_tokens,
            "balance_tokens": event.cost,
        }
        if event.reason == "length":
            details = {"reason": "max_output_tokens"}
            self.response |= {"status": "incomplete", "incomplete_details": details}
        else:
            self.response |= {"status": "completed", "completed_at": int(time.time())}
        self._emit_final_event(
            is_stored=self._store_response is not None and self._store_response(self.response)
        )

    def render_error(self, error: ApiError) -> None:
        if self.open_block_kind:
            self._part["text"] = "".join(self.open_block_chunks)
            self._items[-1]["status"] = "incomplete"
        # Codex retries `server_error` and stops on `invalid_prompt`.
        code = error.code or ("invalid_prompt" if error.status < 500 else "server_error")
        error_fields = {"code": code, "message": error.message}
        self._emit_event(
            "error",
            **error_fields,
            param=None,
            error={"type": error.type, **error_fields, "param": None},
        )
        if error.status >= 500:  # the SDKs' type for a response has no `overloaded` or `timeout`
            error_fields["code"] = "server_error"
        self.response |= {"status": "failed", "error": error_fields}
        self._emit_final_event(is_stored=False)

    def render_keep_alive(self) -> None:
        self._emit_event("keepalive")  # Codex's idle timeout ignores SSE comments

    def _emit_item_added(self, item: JsonObject) -> None:
        item_id = ids.format_item_id(
            item["type"], ids.ItemLocation(self._secret, "output", len(self._items))
        )
        item = {"id": item_id, "status": "in_progress", **item}
        self._emit_event("response.output_item.added", output_index=len(self._items), item=item)
        self._items.append(item)

    def _emit_item_done(self, status: str = "completed") -> None:
        item = self._items[-1]
        item["status"] = status
        self._emit_event("response.output_item.done", output_index=len(self._items) - 1, item=item)

    def _emit_final_event(self, *, is_stored: bool) -> None:
        self.response["store"] = is_stored
        self._emit_event(f"response.{self.response['status']}", response=self.response)
        self.pending_frames.append(
            sse.DONE_FRAME
        )  # older clients of the Open Responses specification need it

    def _build_item_event(self, kind: str, **data: object) -> JsonObject:
        item_fields = {"item_id": self._items[-1]["id"], "output_index": len(self._items) - 1}
        return {"type": f"response.{kind}", **item_fields, **data}

    def _emit_item_event(self, kind: str, **data: object) -> None:
        self._emit_event(**self._build_item_event(kind, **data))

    def _emit_event(self, type: str, **data: object) -> None:
        self.pending_frames.append(
            sse.encode_named_frame({"type": type, **data, "sequence_number": self._sequence_number})
        )
        self._sequence_number += 1

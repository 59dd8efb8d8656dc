"""The block state machine shared by the Messages and Responses renderers.

At most one block is open. The JSON response is built by the same calls as the SSE frames, so the
two cannot differ.
"""

from abc import ABC, abstractmethod

from shannon_gateway.conversation import JsonObject, ToolCall
from shannon_gateway.errors import ApiError
from shannon_gateway.events import (
    Citation,
    Citations,
    Event,
    Failure,
    Finish,
    KeepAlive,
    Reasoning,
    SearchResults,
    Start,
    Text,
)

BlockKind = type[Reasoning] | type[Text]


class BlockRenderer(ABC):
    def __init__(self) -> None:
        self.response: JsonObject = {}
        self.pending_frames: list[bytes] = []
        self.open_block_kind: BlockKind | None = None
        self.open_block_chunks: list[str] = []
        self._closed_text_length = 0

    def render_frames(self, events: list[Event]) -> bytes:
        for event in events:
            if isinstance(event, Text | Reasoning):
                if type(event) is not self.open_block_kind:
                    self._close_current_block()
                    self.open_block_kind = type(event)
                    self.open_block(self.open_block_kind)
                self.open_block_chunks.append(event.text)
                self.extend_block(event.text)
            else:
                self._render_event(event)
        frames, self.pending_frames = b"".join(self.pending_frames), []
        return frames

    def render_response(self, events: list[Event]) -> JsonObject:
        self.render_frames(events)
        return self.response

    def _render_event(self, event: Event) -> None:
        match event:
            case Start():
                self.render_start(event)
            case SearchResults():
                self.render_search(event)
            case Citations(citations) if self.open_block_kind is Text:
                offset = self._closed_text_length
                for citation in citations:
                    if citation.start_index >= offset:
                        start, end = citation.start_index - offset, citation.end_index - offset
                        self.render_citation(Citation(citation.source, start, end))
            case ToolCall():
                self._close_current_block()
                self.render_tool_call(event)
            case Finish():
                self._close_current_block(is_truncated=event.reason == "length")
                self.render_finish(event)
            case Failure(error):  # leave the block open: clients treat a closed one as complete
                self.render_error(error)
            case KeepAlive():
                self.render_keep_alive()

    def _close_current_block(self, *, is_truncated: bool = False) -> None:
        if self.open_block_kind:
            text = "".join(self.open_block_chunks)
            self.close_block(self.open_block_kind, text, is_truncated=is_truncated)
            self._closed_text_length += len(text) if self.open_block_kind is Text else 0
            self.open_block_kind, self.open_block_chunks = None, []

    @abstractmethod
    def render_start(self, event: Start) -> None: ...

    @abstractmethod
    def render_search(self, event: SearchResults) -> None: ...

    @abstractmethod
    def open_block(self, kind: BlockKind) -> None: ...

    @abstractmethod
    def extend_block(self, text: str) -> None: ...

    @abstractmethod
    def render_citation(self, citation: Citation) -> None: ...

    @abstractmethod
    def close_block(self, kind: BlockKind, text: str, *, is_truncated: bool) -> None: ...

    @abstractmethod
    def render_tool_call(self, call: ToolCall) -> None: ...

    @abstractmethod
    def render_finish(self, event: Finish) -> None: ...

    @abstractmethod
    def render_error(self, error: ApiError) -> None: ...

    @abstractmethod
    def render_keep_alive(self) -> None: ...

"""The events of a response, which all three dialects render.

The order is `Start`, an optional `SearchResults`, any mix of `Reasoning` and `Text`, an optional
`Citations`, every `ToolCall`, then one `Finish` or `Failure`. `KeepAlive` may occur anywhere after
`Start`.
"""

from dataclasses import dataclass
from typing import Literal

from shannon_gateway.conversation import Request, ToolCall
from shannon_gateway.errors import ApiError

FinishReason = Literal["stop", "tool_calls", "length"]


@dataclass(slots=True)
class Usage:
    prompt_tokens: int = 0  # includes `cached_tokens`
    cached_tokens: int = 0
    completion_tokens: int = 0  # includes `reasoning_tokens`
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


@dataclass(slots=True)
class Source:
    """A search result. The model cites it as `[index]`, counted from 1."""

    index: int
    title: str
    url: str
    snippet: str


@dataclass(slots=True)
class Citation:
    """The character offsets of a citation marker in the answer. `end_index` is exclusive."""

    source: Source
    start_index: int
    end_index: int


@dataclass(slots=True)
class Start:
    model: str
    prompt_tokens: int
    effective_request: Request | None = None  # the applied settings, which a response may echo


@dataclass(slots=True)
class SearchResults:
    query: str
    sources: list[Source]


@dataclass(slots=True)
class Reasoning:
    text: str


@dataclass(slots=True)
class Text:
    text: str


@dataclass(slots=True)
class Citations:
    citations: list[Citation]


@dataclass(slots=True)
class Finish:
    reason: FinishReason
    stop_string: str | None
    usage: Usage
    shows_usage_details: bool
    cost: int


@dataclass(slots=True)
class Failure:
    error: ApiError


@dataclass(slots=True)
class KeepAlive:
    pass


Event = (
    Start | SearchResults | Reasoning | Text | Citations | ToolCall | Finish | Failure | KeepAlive
)

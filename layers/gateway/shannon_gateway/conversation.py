"""The dialect-independent request model, which all three dialects parse into."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal
from unicodedata import is_normalized

Role = Literal["system", "user", "assistant", "tool"]
Effort = Literal["off", "low", "medium", "high"]
JsonObject = dict[str, Any]

DEFAULT_MAX_TOKENS = 4096
DEFAULT_TEMPERATURE = 1.0
DEFAULT_TOP_P = 0.95
MAX_JSON_VALUES = 300_000  # a parsed value needs about 50 times its serialized size
EFFORTS: dict[str, Effort] = {
    **dict.fromkeys(("off", "none", "minimal"), "off"),
    "low": "low",
    **dict.fromkeys(("medium", "default"), "medium"),
    **dict.fromkeys(("high", "max"), "high"),
}


@dataclass(slots=True)
class Attachment:
    """An image or document as the client sent it, before it is fetched or parsed."""

    kind: Literal["image", "file", "text"]  # "text": a file that must be plain text
    where: str  # its JSON path, for error messages: "messages[0].content[1]"
    url: str  # http(s), or data: with base64
    filename: str | None = None


@dataclass(slots=True)
class Image:
    """An image that the media function has validated and resized for the backend."""

    media_type: str
    base64: str


Part = str | Attachment | Image


@dataclass(slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str


@dataclass(slots=True)
class Message:
    role: Role
    parts: list[Part]
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    tool_call_id: str = ""

    @property
    def text(self) -> str:
        if len(self.parts) == 1 and isinstance(first_part := self.parts[0], str):
            return first_part  # fast path for most messages
        return "\n\n".join([part for part in self.parts if isinstance(part, str)])


@dataclass(slots=True)
class Tool:
    name: str
    description: str | None = None
    parameters: JsonObject | None = None
    strict: bool | None = None


@dataclass(slots=True)
class NamedTool:
    name: str


ToolChoice = Literal["auto", "none", "required"] | NamedTool


@dataclass(slots=True)
class JsonFormat:
    """A JSON response format: any object, or one that matches `schema`."""

    schema: JsonObject | None = None
    name: str | None = None
    description: str | None = None


@dataclass(slots=True)
class SearchTool:
    """A provider's search tool that is forced or is the only tool. It works on every model."""

    allowed_domains: list[str] = field(default_factory=list)
    blocked_domains: list[str] = field(default_factory=list)


@dataclass(slots=True, kw_only=True)
class Request:
    """The client's request. `None` means that the field was omitted."""

    model: str | None
    messages: list[Message]
    stream: bool = False
    max_tokens: int | None = None
    extended_max_tokens: int | None = None  # the output limit, if above the default `max_tokens`
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    logit_bias: dict[str, float] | None = None  # by token id
    seed: int | None = None
    stop: list[str] = field(default_factory=list)
    effort: str | None = None  # as the client sent it, not normalized
    reasoning_budget_tokens: int | None = None  # selects the effort if `effort` is None
    tools: list[Tool] = field(default_factory=list)
    tool_choice: ToolChoice = "auto"
    parallel_tool_calls: bool = True
    json_format: JsonFormat | None = None
    web_search: bool = False  # the `web_search` field, which only some profiles apply
    search_tool: SearchTool | None = None
    continues_answer: bool = False  # whether a final assistant message is a prefill
    allows_call_billing: bool = False  # whether this endpoint bills coder models per call


@lru_cache(maxsize=16)  # a body may have 100,000 such parts, which then share one string
def format_unreadable_placeholder(kind: str) -> str:
    """Return the text that replaces unsupported content of type `kind` in a tool result."""
    return f"[Content of type {kind}, which this model cannot read.]"


def calculate_max_token_count(text: str) -> int:
    """Return an upper bound on the token count of `text`.

    A token is at least one byte. Qwen's tokenizer first applies NFC, which can triple the size.
    """
    if text.isascii():
        return len(text)
    return len(text.encode()) * (1 if is_normalized("NFC", text) else 3)

"""An incremental parser from a model's server-sent events to chunks. No I/O."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import orjson

from shannon_gateway.backends.errors import BackendError, parse_error_response
from shannon_gateway.conversation import JsonObject
from shannon_gateway.events import Usage
from shannon_gateway.exact_json import parse_json

_MAX_LINE_BYTES = 16 * 2**20
_MAX_TOKENS = 10**9
_COMPLETE_FINISH_REASONS = frozenset(
    {
        "stop",
        "tool_calls",
        "function_call",
        "tool_use",
        "end_turn",
        "stop_sequence",
        "eos",
        "eos_token",
    }
)
_EMPTY_OBJECT: JsonObject = {}
_Value = TypeVar("_Value")


@dataclass(slots=True)
class CallFragment:
    index: int
    id: str
    name: str
    arguments: str


@dataclass(slots=True)
class Chunk:
    reasoning: str
    text: str
    calls: Sequence[CallFragment]
    finish_reason: str
    usage: Usage | None  # cumulative

    @property
    def has_output(self) -> bool:
        return bool(self.reasoning or self.text or self.calls)

    @property
    def has_progress(self) -> bool:
        """Whether the server has started processing the request.

        vLLM's first chunk has the prompt usage. Other servers send an empty chunk before queueing.
        """
        return self.has_output or bool(self.usage or self.finish_reason)


class ChunkParser:
    """Parses one response. An error is raised only after the preceding chunks have been yielded."""

    def __init__(self, *, needs_done: bool = False) -> None:
        """With `needs_done`, a response is complete only if `[DONE]` follows its finish reason."""
        self.response_id = ""
        self.cached_tokens: int | None = None  # None until reported, or until `[DONE]`
        self.is_finished = False  # a finish reason has arrived; only usage may follow
        self.expects_abort = False
        self._needs_done = needs_done
        self._has_output = False
        self._is_done = False
        self._failure: Exception | None = None
        self._partial_line = bytearray()

    def parse_stream(self, byte_chunks: Iterator[bytes]) -> Iterator[list[Chunk]]:
        """Yield a list of chunks per item of `byte_chunks`. Raise if the response is incomplete."""
        for data in byte_chunks:
            yield self.parse_bytes(data)
            if self._failure:
                raise self._failure
            if self._is_done:
                with suppress(BackendError):
                    next(byte_chunks, None)  # read to EOF, so that the connection can be reused
                return
        self.parse_bytes(b"\n")  # the last line may lack a newline
        if not self._is_done and (self._failure or self._needs_done or not self.is_finished):
            raise self._failure or BackendError("the stream ended early")

    def parse_bytes(self, data: bytes) -> list[Chunk]:
        *lines, remainder = data.split(b"\n")
        if lines and self._partial_line:
            lines[0] = bytes(self._partial_line) + lines[0]
            self._partial_line.clear()
        self._partial_line += remainder
        if len(self._partial_line) > _MAX_LINE_BYTES:
            self._failure = BackendError(f"SSE line exceeds {_MAX_LINE_BYTES:,} bytes")
        chunks: list[Chunk] = []
        for line in lines:
            if line.startswith(b"data:") and not self._parse_data_line(line[5:], chunks):
                break
        return chunks

    def parse_frame(self, frame: JsonObject) -> Chunk:
        chunk = _parse_chunk(frame)
        if chunk.usage and frame["usage"].get("prompt_tokens_details"):
            self.cached_tokens = chunk.usage.cached_tokens or self.cached_tokens or 0
        self.response_id = self.response_id or str(frame.get("id") or "")
        return chunk

    def _parse_data_line(self, data: bytes, chunks: list[Chunk]) -> bool:
        """Parse `data` and append its chunk to `chunks`. Return False if the stream has ended."""
        try:
            # Some servers send a call's arguments as an object, which is serialized again.
            frame = parse_json(data) if b'"arguments"' in data else orjson.loads(data)
            if error := frame.get("error"):
                status = error.get("code") or error.get("http_status_code")  # TGI's
                rejection = parse_error_response(status, data.decode())
                # After output, an error is not a rejection: a retry would splice two responses.
                self._failure = (
                    BackendError("error after output") if self._has_output else rejection
                )
                return False
            chunk = self.parse_frame(frame)
        except (ValueError, LookupError, TypeError, AttributeError):
            if not data.strip():
                return True
            self._is_done = self.is_finished and data.strip() == b"[DONE]"
            self._failure = (
                None if self._is_done else BackendError("malformed or unfinished stream")
            )
            if self._is_done:
                self.cached_tokens = self.cached_tokens or 0
            return False
        if chunk.finish_reason:
            if chunk.finish_reason in ("abort", "error") and not self.expects_abort:
                self._failure = BackendError("generation aborted")
                return False
            self.is_finished = True
            if chunk.finish_reason not in _COMPLETE_FINISH_REASONS:  # such as a content filter's
                chunk.finish_reason = "length"
        self._has_output = self._has_output or chunk.has_output
        chunks.append(chunk)
        return True


ChunkFilter = Callable[[Chunk], None]  # modifies the chunk in place


class FilteringParser(ChunkParser):
    """Parses the format variants of servers other than vLLM, and applies `filters` in order."""

    def __init__(self, filters: Sequence[ChunkFilter]) -> None:
        super().__init__()
        self._filters = filters

    def parse_frame(self, frame: JsonObject) -> Chunk:
        if not frame.get("usage") and (groq_fields := frame.get("x_groq")):
            frame["usage"] = groq_fields.get("usage")
        for choice in frame.get("choices") or ():
            if isinstance((delta := choice.get("delta") or _EMPTY_OBJECT).get("content"), list):
                _flatten_content_parts(delta)
        chunk = super().parse_frame(frame)
        for apply_filter in self._filters:
            apply_filter(chunk)
        return chunk


def _flatten_content_parts(delta: JsonObject) -> None:
    """Replace the list of parts in `delta`, as Mistral sends it, with `content` and `reasoning`."""
    parts = delta["content"]
    delta["content"] = _join_text_parts(parts)
    if thinking := [part["thinking"] for part in parts if part["type"] == "thinking"]:
        delta["reasoning"] = "".join(map(_join_text_parts, thinking))


def _join_text_parts(parts: str | list[JsonObject]) -> str:
    if isinstance(parts, str):
        return parts
    return "".join([part["text"] for part in parts if part["type"] == "text"])


def _parse_usage(usage: JsonObject | None) -> Usage | None:
    """Parse `usage`. Return None for 0 prompt tokens, a placeholder that must not be billed."""
    if not usage or not usage.get("prompt_tokens"):
        return None
    prompt = usage["prompt_tokens"]
    completion = usage.get("completion_tokens") or 0
    cached = (usage.get("prompt_tokens_details") or _EMPTY_OBJECT).get("cached_tokens") or 0
    reasoning = (usage.get("completion_tokens_details") or _EMPTY_OBJECT).get(
        "reasoning_tokens"
    ) or 0
    total = usage.get("total_tokens") or 0
    for count in prompt, completion, cached, reasoning, total:
        if type(count) is not int or not 0 <= count <= _MAX_TOKENS:
            raise ValueError
    completion = max(completion, total - prompt)  # some count reasoning only in the total
    return Usage(prompt, min(cached, prompt), completion, min(reasoning, completion))


def _parse_chunk(frame: JsonObject) -> Chunk:
    choice = (frame.get("choices") or (_EMPTY_OBJECT,))[0]
    delta = choice.get("delta") or _EMPTY_OBJECT
    calls = delta.get("tool_calls")
    return Chunk(
        _require_type(delta.get("reasoning") or delta.get("reasoning_content"), ""),
        _require_type(delta.get("content") or delta.get("refusal"), ""),
        [_parse_call_fragment(call) for call in calls] if calls else (),
        _require_type(choice.get("finish_reason"), ""),
        _parse_usage(frame.get("usage")),
    )


def _parse_call_fragment(call: JsonObject) -> CallFragment:
    function = call.get("function") or _EMPTY_OBJECT
    arguments = function.get("arguments")
    return CallFragment(
        _require_type(call.get("index"), 0),
        _require_type(call.get("id"), ""),
        _require_type(function.get("name"), ""),
        orjson.dumps(arguments).decode()
        if isinstance(arguments, dict)
        else _require_type(arguments, ""),
    )


def _require_type(value: Any, default: _Value) -> _Value:
    if value is None:
        return default
    if not isinstance(value, type(default)):
        raise TypeError
    return value

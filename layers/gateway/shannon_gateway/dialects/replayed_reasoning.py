"""Reasoning that a framework replays as a part of an assistant's content, in any vendor's form."""

from collections.abc import Iterable
from typing import Literal, get_args

from shannon_gateway.dialects.fields import Noted

_PartType = Literal[
    "reasoning", "reasoning_content", "reasoning_text", "thinking", "redacted_thinking"
]
REASONING_PART_TYPES = get_args(_PartType)
_TEXT_FIELDS = ("reasoning", "thinking", "reasoning_content", "text", "content", "summary")


class ReasoningPart(Noted):
    schema_description = (
        "An assistant's earlier reasoning, as a framework such as LangChain replays it."
    )

    type: _PartType


def join_reasoning_parts(parts: Iterable[object]) -> str:
    """Return the text of every `ReasoningPart` in `parts`."""
    texts = (extract_reasoning(part) for part in parts if isinstance(part, ReasoningPart))
    return "\n\n".join(filter(None, texts))


def extract_reasoning(part: Noted) -> str:
    """Return the text of `part`, or "" if it has only a signature or ciphertext."""
    fields = part.model_extra or {}
    return next(filter(None, (_extract_text(fields.get(name)) for name in _TEXT_FIELDS)), "")


def _extract_text(value: object) -> str:
    """Return the text of `value`: a string, an object with `text`, or a list of those."""
    texts = (
        item.get("text") if isinstance(item, dict) else item
        for item in (value if isinstance(value, list) else [value])
    )
    return "\n\n".join([text for text in texts if text and isinstance(text, str)])

"""Formats and parses response and item ids. Each contains the stored response's secret.

An item id also encodes its direction and index, because the AI SDK references items without their
response id. OpenAI rejects a replayed id that exceeds 64 characters or has another prefix.
"""

import re
from dataclasses import dataclass
from secrets import token_hex
from typing import Literal

ItemDirection = Literal["input", "output"]

_RESPONSE_ID_PATTERN = re.compile(r"resp_([0-9a-f]{40})")
_ITEM_ID_PATTERN = re.compile(r"[a-z]{2,4}_([0-9a-f]{40})([01])([0-9a-f]{5})")
_DIRECTIONS: tuple[ItemDirection, ItemDirection] = ("output", "input")
_PREFIXES = {
    "apply_patch_call": "apc",
    "custom_tool_call": "ctc",
    "function_call": "fc",
    "local_shell_call": "lsh",
    "message": "msg",
    "reasoning": "rs",
    "shell_call": "sh",
    "tool_search_call": "tsc",
    "web_search_call": "ws",
    "custom_tool_call_output": "ctco",
    "function_call_output": "fco",
}


@dataclass(frozen=True, slots=True)
class ItemLocation:
    """The position of an item in a stored response's input or output."""

    secret: str
    direction: ItemDirection
    index: int


def generate_secret() -> str:
    return token_hex(20)


def format_response_id(secret: str) -> str:
    return f"resp_{secret}"


def format_item_id(item_type: str, location: ItemLocation) -> str:
    prefix = _PREFIXES.get(item_type, "item")
    return f"{prefix}_{location.secret}{_DIRECTIONS.index(location.direction)}{location.index:05x}"


def parse_response_secret(response_id: str) -> str | None:
    return match[1] if (match := _RESPONSE_ID_PATTERN.fullmatch(response_id)) else None


def parse_item_location(item_id: str) -> ItemLocation | None:
    match = _ITEM_ID_PATTERN.fullmatch(item_id)
    return ItemLocation(match[1], _DIRECTIONS[int(match[2])], int(match[3], 16)) if match else None

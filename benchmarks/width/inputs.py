"""Large inputs sliced from the Python manual, as realistic prose and code."""

from functools import cache
from pydoc_data.topics import topics

from benchmarks.history import MARKER, History, ToolStep, build_greeting
from benchmarks.workloads import Script
from shannon_gateway.conversation import JsonObject

_MANUAL = "".join(topics.values())
_BEYOND_THE_BMP = "✅ 🐍"  # one such character makes a str use four bytes per character


def slice_manual(length: int, index: int = 0) -> str:
    start = index * length % len(_MANUAL)
    text = _MANUAL[start : start + length]
    while len(text) < length:
        text += _MANUAL[: length - len(text)]
    return text


@cache
def build_session(step_count: int, result_length: int) -> History:
    # The stub counts markers as tokens. A response with far more bytes than tokens is not stored.
    markers = MARKER * (1 + result_length // 500)

    def build_step(index: int) -> ToolStep:
        assistant_text, arguments = slice_manual(40, index) + MARKER, {"path": f"docs/{index}.rst"}
        result = slice_manual(result_length, index) + _BEYOND_THE_BMP + markers
        return ToolStep(f"call_{index}", assistant_text, "tool_0", arguments, result)

    return History(
        build_greeting().system,
        build_greeting().task,
        [_build_tool(0)],
        list(map(build_step, range(step_count))),
    )


@cache
def build_tool_history(tool_count: int) -> History:
    return History(
        build_greeting().system, build_greeting().task, list(map(_build_tool, range(tool_count)))
    )


def build_near_miss_stop_strings() -> list[str]:
    """Return four maximum-length stop strings that each differ from the output in one character."""
    response_text = "".join(Script(1000).list_tokens()[1:])[:1024]
    return [
        f"{response_text[:mismatch_index]}#{response_text[mismatch_index + 1 :]}"
        for mismatch_index in (255, 511, 767, 1023)
    ]


def _build_tool(number: int) -> JsonObject:
    """Return a tool whose schema has nested `$defs`, as pydantic and MCP servers generate."""
    fields = {
        f"field_{index}": {"type": "string", "description": slice_manual(80, index)}
        for index in range(6)
    }
    nested = {"anyOf": [{"$ref": "#/$defs/Filter"}, {"type": "null"}]}
    schema = {
        "type": "object",
        "properties": fields | {"filter": nested},
        "$defs": {"Filter": {"type": "object", "properties": fields}},
    }
    return {
        "name": f"tool_{number}",
        "description": slice_manual(600, number) + MARKER,
        "parameters": schema,
    }

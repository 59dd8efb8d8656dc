"""A coding agent's session of 200 KB: instructions, tools, and many calls with their results."""

import random
from dataclasses import dataclass, field
from functools import cache

from shannon_gateway.conversation import JsonObject

# Ends each prompt text. The model stub counts markers, so usage proves that every text arrived.
MARKER = "(end)"

_TOOLS = (
    *("read_file", "write_file", "edit_file", "run_command", "find_files", "search_text"),
    *("list_folder", "run_tests", "show_diff", "commit", "fetch_page", "update_plan"),
    *("ask_user", "start_task", "read_output", "stop_task"),
)
_WORDS = (
    *("account", "before", "cache", "change", "check", "each", "error", "file", "first", "index"),
    *("invoice", "keep", "limit", "line", "name", "order", "path", "read", "result", "retry"),
    *("should", "small", "test", "the", "total", "until", "value", "when", "with", "write"),
)
_STEP_COUNT = 63


@dataclass(frozen=True)
class ToolStep:
    """One agent step: assistant text, a tool call and its result."""

    call_id: str
    assistant_text: str
    tool: str
    arguments: JsonObject
    result: str


@dataclass(frozen=True)
class History:
    system: str
    task: str
    tools: list[JsonObject] = field(default_factory=list)
    steps: list[ToolStep] = field(default_factory=list)


def build_greeting() -> History:
    return History(f"You are a helpful assistant. {MARKER}", f"Say hello in a few words. {MARKER}")


@cache
def build_coding_session() -> History:
    rng = random.Random(0)
    return History(
        system="\n".join(f"- {_generate_prose(rng, 2)}" for _ in range(70)) + MARKER,
        task=f"The invoice tests fail since the last change. Find out why and fix it. {MARKER}",
        tools=[_generate_tool(rng, name) for name in _TOOLS],
        steps=[_generate_step(rng, index) for index in range(_STEP_COUNT)],
    )


def _generate_tool(rng: random.Random, name: str) -> JsonObject:
    property_schemas: JsonObject = {
        "path": {"type": "string"},
        "limit": {"type": "integer", "minimum": 1},
        "mode": {"type": "string", "enum": ["brief", "full"]},
        "patterns": {"type": "array", "items": {"type": "string"}},
    }
    properties = {
        key: property_schema | {"description": _generate_prose(rng, 1)}
        for key, property_schema in property_schemas.items()
    }
    schema = {"type": "object", "properties": properties, "required": ["path"]}
    return {"name": name, "description": _generate_prose(rng, 12) + MARKER, "parameters": schema}


def _generate_step(rng: random.Random, index: int) -> ToolStep:
    arguments = {"path": "src/{}/{}.py".format(*rng.sample(_WORDS, 2)), "mode": "full"}
    code = "".join(_generate_function(rng) for _ in range(rng.randint(1, 15)))
    listing = "\n".join(
        f"{line_number:4}→{line}" for line_number, line in enumerate(code.splitlines(), 1)
    )
    assistant_text, tool = _generate_prose(rng, 2) + MARKER, rng.choice(_TOOLS)
    return ToolStep(f"call_{index:024}", assistant_text, tool, arguments, listing + MARKER)


def _generate_function(rng: random.Random) -> str:
    verb, noun, key, other = rng.sample(_WORDS, 4)
    return (
        f"def {verb}_{noun}(rows, {other}=None):\n"
        f'    """{_generate_prose(rng, 1)}"""\n'
        f'    found = [row["{key}"] for row in rows if row != {other}]\n'
        '    return "\\n".join(found)\n\n'
    )


def _generate_prose(rng: random.Random, sentence_count: int) -> str:
    lines = (" ".join(rng.choices(_WORDS, k=12)).capitalize() for _ in range(sentence_count))
    return ". ".join(lines) + "."

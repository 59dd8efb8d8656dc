"""Forces a tool call through a JSON schema, on a server whose `tool_choice` cannot force one."""

import re

import orjson

from shannon_gateway.backends.grammar import sanitize_tool_schema
from shannon_gateway.backends.prompt import Prompt
from shannon_gateway.backends.sse_parser import CallFragment, Chunk
from shannon_gateway.conversation import JsonObject
from shannon_gateway.exact_json import parse_json

_CALL_PREFIX = re.compile(r'"name"\s*:\s*(?P<name>"(?:[^"\\]|\\.)*")\s*,\s*"arguments"\s*:')


class ForcedCallFilter:
    """Converts the JSON answer that `build_forced_call_fields` requests to a tool call."""

    def __init__(self) -> None:
        self._name = ""
        self._buffer = ""  # the call's prefix, and later a possible closing brace

    def __call__(self, chunk: Chunk) -> None:
        text, name = self._buffer + chunk.text, ""
        if not self._name and (prefix := _CALL_PREFIX.search(text)):
            self._name = name = orjson.loads(prefix["name"])
            text = text[prefix.end() :]
        arguments = text.rstrip().removesuffix("}") if self._name else ""
        self._buffer, chunk.text = text[len(arguments) :], ""
        if name or arguments:  # else keep any call that Ollama has already parsed from the JSON
            chunk.calls = [CallFragment(0, "", name, arguments)]


def is_tool_call_forced(prompt: Prompt) -> bool:
    return prompt.tool_choice not in ("auto", "none")


def build_forced_call_fields(tools: list[JsonObject], choice: str | JsonObject) -> JsonObject:
    """Return request fields that force a call to one of `tools` through a JSON schema."""
    functions = [tool["function"] for tool in tools]
    if isinstance(choice, dict):
        functions = [
            function for function in functions if function["name"] == choice["function"]["name"]
        ]
    calls, definitions = [], {}
    for index, function in enumerate(functions):
        pointer = f"#/$defs/tool{index}"
        schema = orjson.dumps(sanitize_tool_schema(function["parameters"]))
        rebased = schema.replace(b'"$ref":"#', f'"$ref":"{pointer}'.encode())
        definitions[f"tool{index}"] = parse_json(rebased)
        fields = {"name": {"const": function["name"]}, "arguments": {"$ref": pointer}}
        calls.append({"type": "object", "properties": fields, "required": [*fields]})
    json_schema = {"name": "call", "schema": {"anyOf": calls, "$defs": definitions}}
    return {
        "tool_choice": "none",
        "response_format": {"type": "json_schema", "json_schema": json_schema},
    }

"""Function schemas for OpenAI's client-side built-in tools, and conversion of their calls."""

import orjson

from shannon_gateway.conversation import JsonObject, Tool
from shannon_gateway.dialects.body import MAX_DEPTH
from shannon_gateway.exact_json import summarize_json


def _build_object_schema(*required: str, **properties: JsonObject) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(required)}


def _build_string_schema(description: str) -> JsonObject:
    return {"type": "string", "description": description}


def _build_string_array_schema(description: str) -> JsonObject:
    return {"type": "array", "items": {"type": "string"}, "description": description}


_TIMEOUT_SCHEMA = {"type": "integer", "description": "How many milliseconds it may take."}
_DIFF_DESCRIPTION = (
    "For create_file, each line of the file after a '+'. For update_file, hunks that each start "
    "with a line '@@', followed by lines that start with ' ' (unchanged), '-' or '+'. Give three "
    "unchanged lines around each change, and no line numbers or file headers."
)
FUNCTIONS = {
    "shell": Tool(
        "shell",
        "Runs shell commands, and returns their output and exit codes.",
        _build_object_schema(
            "commands",
            commands=_build_string_array_schema("Command lines, run in order."),
            timeout_ms=_TIMEOUT_SCHEMA,
        ),
    ),
    "local_shell": Tool(
        "local_shell",
        "Runs a program, and returns its output.",
        _build_object_schema(
            "command",
            command=_build_string_array_schema(
                'The program and its arguments, such as ["bash", "-c", "ls"].'
            ),
            working_directory=_build_string_schema("Where to run it."),
            timeout_ms=_TIMEOUT_SCHEMA,
        ),
    ),
    "apply_patch": Tool(
        "apply_patch",
        "Creates, changes or deletes one file.",
        _build_object_schema(
            "type",
            "path",
            type={"type": "string", "enum": ["create_file", "update_file", "delete_file"]},
            path=_build_string_schema("The file's path."),
            diff=_build_string_schema(_DIFF_DESCRIPTION),
        ),
    ),
    "tool_search": Tool(
        "tool_search",
        "Finds more tools, which you can then call.",
        _build_object_schema("query", query=_build_string_schema("What the tool should do.")),
    ),
}


def build_call_fields(tool_type: str, arguments: JsonObject) -> JsonObject | None:
    """Return the fields of a `tool_type` call item, or None if `arguments` do not match it."""
    timeout = arguments.get("timeout_ms")
    timeout_field = {"timeout_ms": timeout} if type(timeout) in (int, orjson.Fragment) else {}
    match tool_type, arguments:
        case "shell", {"commands": str(command)}:
            return {"action": {"commands": [command], **timeout_field}}
        case "shell", {"commands": commands} if _is_string_list(commands):
            return {"action": {"commands": commands, **timeout_field}}
        case "local_shell", {"command": command} if _is_string_list(command):
            directory = arguments.get("working_directory")
            directory_field = {"working_directory": directory} if isinstance(directory, str) else {}
            return {
                "action": {
                    "type": "exec",
                    "command": command,
                    "env": {},
                    **directory_field,
                    **timeout_field,
                }
            }
        case "apply_patch", {"type": "delete_file", "path": str(path)}:
            return {"operation": {"type": "delete_file", "path": path}}
        case "apply_patch", {"type": "create_file" | "update_file", "path": str(), "diff": str()}:
            return {"operation": {name: arguments[name] for name in ("type", "path", "diff")}}
        case "tool_search", _ if summarize_json(arguments).depth <= MAX_DEPTH:
            return {"execution": "client", "arguments": arguments}
    return None


def extract_arguments(tool_type: str, action: JsonObject) -> JsonObject:
    """Return the model's original arguments from `action`, without fields added afterwards."""
    schema = FUNCTIONS[tool_type].parameters or {}
    return {k: v for k, v in action.items() if k in schema["properties"] and v is not None}


def _is_string_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(member, str) for member in value)

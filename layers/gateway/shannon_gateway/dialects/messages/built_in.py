"""Schemas for Anthropic's client-side built-in tools, which requests send without one."""

from shannon_gateway.conversation import JsonObject, Tool


def _build_string_schema(description: str) -> JsonObject:
    return {"type": "string", "description": description}


def _build_command_schema(names: list[str], **arguments: JsonObject) -> JsonObject:
    properties = {"command": {"type": "string", "enum": names}, **arguments}
    return {"type": "object", "properties": properties, "required": ["command"]}


def _build_file_argument_schemas() -> dict[str, JsonObject]:
    return {
        "path": _build_string_schema("The absolute path of the file or directory."),
        "view_range": {
            "type": "array",
            "items": {"type": "integer"},
            "description": "For view: the first and last line, from 1. -1 is the file's end.",
        },
        "file_text": _build_string_schema("For create: the whole content of the file."),
        "old_str": _build_string_schema(
            "For str_replace: the exact text to replace, which must occur once."
        ),
        "new_str": _build_string_schema("For str_replace: the text to put in its place."),
        "insert_line": {
            "type": "integer",
            "description": "For insert: the line after which to insert. 0 is the file's start.",
        },
        "insert_text": _build_string_schema("For insert: the text to insert."),
    }


def _build_bash_tool(name: str) -> Tool:
    properties = {
        "command": _build_string_schema("The command to run."),
        "restart": {"type": "boolean", "description": "Start a new shell, and run no command."},
    }
    description = "Runs a command in a bash shell, which keeps its state between calls."
    return Tool(name, description, {"type": "object", "properties": properties})


def _build_editor_tool(name: str, version: str) -> Tool:
    commands, arguments = (
        ["view", "create", "str_replace", "insert"],
        _build_file_argument_schemas(),
    )
    if version < "20250429":
        commands.append("undo_edit")
    if version < "20250728":  # these clients read the text to insert from `new_str`
        del arguments["insert_text"]
        arguments["new_str"] = _build_string_schema("For str_replace and insert: the new text.")
    schema = _build_command_schema(commands, **arguments) | {"required": ["command", "path"]}
    return Tool(name, "Views a file or directory, creates a file, or edits one.", schema)


def _build_memory_tool(name: str) -> Tool:
    schema = _build_command_schema(
        ["view", "create", "str_replace", "insert", "delete", "rename"],
        **_build_file_argument_schemas(),
        old_path=_build_string_schema("For rename: the present path."),
        new_path=_build_string_schema("For rename: the new path."),
    )
    description = (
        "Reads and writes notes that last between conversations, as files under /memories. "
        "View /memories before you begin a task, and note there what you will need again."
    )
    return Tool(name, description, schema)


def build_function_tool(tool_type: str, name: str | None) -> Tool:
    family, _, version = tool_type.rpartition("_")
    if family == "text_editor":
        return _build_editor_tool(name or "str_replace_based_edit_tool", version)
    return (
        _build_bash_tool(name or family) if family == "bash" else _build_memory_tool(name or family)
    )

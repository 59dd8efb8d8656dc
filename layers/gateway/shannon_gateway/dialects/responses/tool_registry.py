"""Maps every tool type to a uniquely named function, and maps calls back to the original tool."""

from dataclasses import replace

from shannon_gateway.conversation import JsonObject, Tool, ToolCall
from shannon_gateway.dialects.provider_tools import ProviderTool
from shannon_gateway.dialects.responses import built_in
from shannon_gateway.dialects.responses.tools import (
    CallableTool,
    CustomTool,
    ResponsesBuiltInTool,
    ResponsesFunctionTool,
    ToolKey,
    ToolSet,
)
from shannon_gateway.exact_json import parse_json

_MAX_NAMESPACE_CHARACTERS = 128  # the namespace prefixes each of its tools' names
_CUSTOM_TOOL_SCHEMA: JsonObject = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
    "additionalProperties": False,
}


class ToolRegistry:
    """The `functions` sent to the model, and the client's tool definition for each."""

    def __init__(self, tool_set: ToolSet) -> None:
        self.functions: list[Tool] = []
        self._flat_names: dict[ToolKey, str] = {}
        self._origins: dict[str, tuple[ToolKey, CallableTool]] = {}
        pending_descriptions = dict(tool_set.namespace_descriptions)
        active_keys = tool_set.get_active_keys()
        for key, tool in tool_set.definitions.items():
            if isinstance(tool, ProviderTool):
                continue
            name = self.get_flat_name(key)
            while key[0] is not None and (
                name in self._origins or (None, name) in tool_set.definitions
            ):
                name += f"_{len(self._origins)}"
            self._flat_names[key], self._origins[name] = name, (key, tool)
            if key in active_keys:
                function = _convert_tool(name, tool)
                if namespace_description := pending_descriptions.pop(key[0], None):
                    suffix = f"About all {key[0]} tools: {namespace_description}"
                    function.description = f"{function.description or ''}\n\n{suffix}".lstrip()
                self.functions.append(function)

    def get_flat_name(self, key: ToolKey) -> str:
        """Return the function name for `key`, even if its tool is no longer defined."""
        namespace, name = key
        joined = f"{namespace[:_MAX_NAMESPACE_CHARACTERS]}__{name}" if namespace else name
        return self._flat_names.get(key, joined)

    def build_call_item(self, call: ToolCall) -> JsonObject:
        """Return the output item for `call`, with the client's tool name, namespace and type."""
        (namespace, name), tool = self._origins.get(call.name, ((None, call.name), None))
        if isinstance(tool, ResponsesBuiltInTool):
            if call_fields := built_in.build_call_fields(tool.type, parse_json(call.arguments)):
                return {"type": f"{tool.type}_call", "call_id": call.id, **call_fields}
            name = call.name  # the flat name cannot collide with a client function's name
        item = {"call_id": call.id, "name": name} | ({"namespace": namespace} if namespace else {})
        if isinstance(tool, CustomTool):
            return {
                "type": "custom_tool_call",
                **item,
                "input": _extract_custom_input(call.arguments),
            }
        return {"type": "function_call", **item, "arguments": call.arguments}


def _convert_tool(name: str, tool: CallableTool) -> Tool:
    if isinstance(tool, ResponsesFunctionTool):
        return Tool(name, tool.description, tool.parameters, tool.strict)
    if isinstance(tool, ResponsesBuiltInTool):
        default_function = built_in.FUNCTIONS[tool.type]
        function = replace(
            default_function,
            name=name,
            description=tool.description or default_function.description,
        )
        if tool.type == "tool_search" and tool.parameters:
            function.parameters = tool.parameters
        return function
    description = tool.description or ""
    if tool.format and tool.format.definition:
        description += f"\n\n`input` must follow this grammar:\n{tool.format.definition}"
    return Tool(name, description.lstrip(), _CUSTOM_TOOL_SCHEMA)


def _extract_custom_input(arguments: str) -> str:
    match list(parse_json(arguments).values()):
        case [str(text)]:  # accept any argument name
            return text
    return arguments

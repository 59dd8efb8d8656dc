"""Messages tool models, and the tool additions and removals within a conversation."""

from collections.abc import Iterable
from typing import Annotated, Literal

import orjson
from pydantic import Field

from shannon_gateway import errors
from shannon_gateway.conversation import JsonObject, Tool
from shannon_gateway.dialects import fields, provider_tools
from shannon_gateway.dialects.fields import Array, RequestModel, TypeDiscriminator


class ClientTool(RequestModel):
    schema_description = "A function that your program runs. `type` may be left out."

    type: Literal["custom", None] = None
    name: str = Field(description="The name by which the model calls it.")
    description: str | None = Field(
        default=None, description="Tells the model what it does and when to call it."
    )
    input_schema: JsonObject = Field(description="A JSON Schema of its input.")
    input_examples: Array[JsonObject] | None = Field(
        default=None, description="Inputs that the model reads after the description."
    )
    strict: bool | None = Field(
        default=None, description="With `true`, the input always follows the schema."
    )


class MessagesBuiltInTool(RequestModel):
    schema_description = (
        "One of Anthropic's tools that your program runs. The gateway supplies its schema."
    )

    type: Literal[
        "bash_20241022",
        "bash_20250124",
        "memory_20250818",
        "text_editor_20241022",
        "text_editor_20250124",
        "text_editor_20250429",
        "text_editor_20250728",
    ]
    name: str | None = Field(default=None, description="The name by which the model calls it.")


class ServerTool(provider_tools.ProviderTool):
    schema_description = (
        "A tool that Anthropic would run. The manual says which are run, left out or refused."
    )

    name: str | None = Field(default=None, description="The name by which `tool_choice` forces it.")


AnyTool = Annotated[
    ClientTool | MessagesBuiltInTool | ServerTool, TypeDiscriminator(lambda _: "custom")
]


class ChangedTool(RequestModel):
    name: str | None = Field(
        default=None, description="The name of a tool that was defined before."
    )
    definition: AnyTool | None = Field(default=None, description="A new tool.")


class ToolChange(RequestModel):
    schema_description = "Adds or removes a tool in the middle of a conversation."

    type: Literal["tool_addition", "tool_removal"]
    tool: ChangedTool | None = Field(
        default=None, description="The tool, by its name or its definition."
    )


class ActiveTools:
    """The tools active after the last message. A later definition replaces one of the same name."""

    def __init__(self, tools: list[AnyTool], changes: Iterable[tuple[str, ToolChange]]) -> None:
        self._tools_by_name: dict[str, Tool | ServerTool] = {}
        removed: set[str | None] = set()
        for index, tool in enumerate(tools):
            self._register_tool(tool, f"tools[{index}]")
        for location, change in changes:
            changed = change.tool or ChangedTool()
            name = (
                self._register_tool(changed.definition, location)
                if changed.definition
                else changed.name
            )
            (removed.add if change.type == "tool_removal" else removed.discard)(name)
        active = [tool for name, tool in self._tools_by_name.items() if name not in removed]
        if len(active) > fields.MAX_TOOLS:
            raise errors.make_too_large_error(
                f"tools: at most {fields.MAX_TOOLS:,} items; got {len(active):,}"
            )
        self.functions = [tool for tool in active if isinstance(tool, Tool)]
        self.provider_tools = [tool for tool in active if isinstance(tool, ServerTool)]

    def _register_tool(self, tool: AnyTool, location: str) -> str:
        if isinstance(tool, ServerTool):
            provider_tools.require_optional_tool(tool, location)
            self._tools_by_name[tool.name or tool.type] = tool
            return tool.name or tool.type
        function = _convert_tool(tool)
        self._tools_by_name[function.name] = function
        return function.name


def _convert_tool(tool: ClientTool | MessagesBuiltInTool) -> Tool:
    if isinstance(tool, MessagesBuiltInTool):
        from shannon_gateway.dialects.messages import built_in  # lazy import: rarely needed

        return built_in.build_function_tool(tool.type, tool.name)
    description = tool.description
    if tool.input_examples:
        examples = orjson.dumps(tool.input_examples).decode()
        description = f"{description or ''}\n\nExample inputs: {examples}".lstrip()
    return Tool(tool.name, description, tool.input_schema, tool.strict)

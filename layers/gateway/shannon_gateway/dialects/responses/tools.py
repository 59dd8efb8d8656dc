"""Responses tool models, and the set of tools that is active in a conversation."""

from typing import Annotated, Literal

from pydantic import Field

from shannon_gateway import errors
from shannon_gateway.conversation import JsonObject
from shannon_gateway.dialects import fields, provider_tools
from shannon_gateway.dialects.fields import Other, RequestModel, ToolArray, TypeDiscriminator
from shannon_gateway.dialects.provider_tools import ProviderTool

BUILT_IN_NAMESPACE = ""  # lets a function have the same name as a built-in tool
ToolKey = tuple[str | None, str]  # (namespace, name)
_ToolSelector = ToolKey | str | None  # one tool, or the name of a whole namespace


class ResponsesFunctionTool(fields.Function):
    schema_description = "A function that your program runs."

    type: Literal["function"]


class InputFormat(RequestModel):
    definition: str | None = Field(
        default=None, description="A grammar. The model reads it, but is not held to it."
    )


class CustomTool(RequestModel):
    schema_description = "A tool that your program runs, and that takes free text."

    type: Literal["custom"]
    name: str = Field(description="The name by which the model calls it.")
    description: str | None = Field(
        default=None, description="Tells the model what it does and when to call it."
    )
    format: InputFormat | None = Field(default=None, description="The form of the text.")


class ResponsesBuiltInTool(RequestModel):
    schema_description = (
        "One of OpenAI's tools that your program runs. The gateway supplies its schema."
    )

    type: Literal["shell", "local_shell", "apply_patch", "tool_search"]
    environment: Other | None = Field(
        default=None, description="Where a `shell` runs. Only the type `local` is taken."
    )
    execution: str | None = Field(
        default=None,
        description="A `tool_search` is offered with `client`. Without it, the model sees all "
        "tools anyway.",
    )
    description: str | None = Field(default=None, description="Replaces the gateway's description.")
    parameters: JsonObject | None = Field(
        default=None, description="A JSON Schema of a `tool_search`'s arguments."
    )


CallableTool = ResponsesFunctionTool | CustomTool | ResponsesBuiltInTool


class Namespace(RequestModel):
    schema_description = "A group of tools. Their calls come back with `namespace`."

    type: Literal["namespace"]
    name: str = Field(description="The group's name.")
    description: str | None = Field(
        default=None, description="The model reads this with the group's first tool."
    )
    tools: ToolArray[Annotated[ResponsesFunctionTool | CustomTool | Other, TypeDiscriminator()]] = (
        Field(description="Function and custom tools.")
    )


AnyTool = Annotated[CallableTool | Namespace | ProviderTool, TypeDiscriminator()]


class ToolName(RequestModel):
    type: str = Field(description="The tool's type.")
    name: str | None = Field(
        default=None, description="The name of a function, custom tool or namespace."
    )
    namespace: str | None = Field(default=None, description="The namespace that holds the tool.")

    @property
    def key(self) -> ToolKey:
        if self.type in ("function", "custom"):
            return self.namespace or None, self.name or ""
        return BUILT_IN_NAMESPACE, self.type

    @property
    def selector(self) -> _ToolSelector:
        return self.name if self.type == "namespace" else self.key


class ToolEntry(RequestModel):
    definition: AnyTool | None = Field(default=None, description="A new tool.")
    reference: ToolName | None = Field(default=None, description="A tool that was defined before.")


class ToolUpdate(RequestModel):
    add: ToolArray[ToolEntry] | None = Field(
        default=None, description="Tools to offer from here on."
    )
    remove: ToolArray[ToolName] | None = Field(
        default=None, description="Tools to offer no longer."
    )
    replace: ToolArray[ToolEntry] | None = Field(
        default=None, description="The only tools to offer from here on."
    )


def is_hidden_from_model(tool: AnyTool) -> bool:
    """Return whether `tool` is omitted from the functions sent to the model."""
    if isinstance(tool, ResponsesBuiltInTool):
        return tool.type == "tool_search" and tool.execution != "client"
    return isinstance(tool, ProviderTool)


class ToolSet:
    """Tracks tool changes in a conversation. A later definition replaces one with the same key."""

    def __init__(self) -> None:
        self.definitions: dict[ToolKey, CallableTool | ProviderTool] = {}
        self.namespace_descriptions: dict[str | None, str] = {}
        self._keys_by_namespace: dict[str | None, set[ToolKey]] = {}
        # Whether each selector was last added or removed, oldest change first. A namespace is
        # expanded only when this is read, so that repeating a change to it takes constant time.
        self._changes: dict[_ToolSelector, bool] = {}

    def get_active_keys(self) -> set[ToolKey]:
        is_active_by_key = {
            key: is_active
            for selector, is_active in self._changes.items()
            for key in self._resolve_keys(selector)
        }
        return {key for key, is_active in is_active_by_key.items() if is_active}

    @property
    def provider_tools(self) -> list[ProviderTool]:
        active_keys = self.get_active_keys()
        active = (tool for key, tool in self.definitions.items() if key in active_keys)
        return [tool for tool in active if isinstance(tool, ProviderTool)]

    def add_tools(self, tools: list[AnyTool], location: str) -> None:
        for index, tool in enumerate(tools):
            if isinstance(tool, ResponsesFunctionTool | CustomTool):
                self._register_tool((None, tool.name), tool)
            elif isinstance(tool, Namespace):
                self._add_namespace(tool, f"{location}[{index}]")
            else:
                _validate_built_in_tool(tool, f"{location}[{index}]")
                if isinstance(tool, ProviderTool) or not is_hidden_from_model(tool):
                    self._register_tool((BUILT_IN_NAMESPACE, tool.type), tool)

    def apply_update(self, update: ToolUpdate, location: str) -> None:
        if update.replace is not None:
            self._changes.clear()
        for name in update.remove or ():
            self._record_change(name.selector, is_active=False)
        for entry in (*(update.replace or ()), *(update.add or ())):
            if entry.definition:
                self.add_tools([entry.definition], location)
            elif entry.reference:
                self._record_change(entry.reference.selector, is_active=True)

    def restrict_tools(self, names: list[ToolName]) -> None:
        fields.reject_unknown_allowed_tools(
            {name.name or name.type for name in names if not self._resolve_keys(name.selector)}
        )
        selectors = {name.selector for name in names}
        allowed_keys = {key for selector in selectors for key in self._resolve_keys(selector)}
        self._changes = dict.fromkeys(self.get_active_keys() & allowed_keys, True)

    def _record_change(self, selector: _ToolSelector, *, is_active: bool) -> None:
        self._changes.pop(selector, None)
        self._changes[selector] = is_active

    def _resolve_keys(self, selector: _ToolSelector) -> set[ToolKey]:
        if isinstance(selector, tuple):
            return {selector} if selector in self.definitions else set()
        return self._keys_by_namespace.get(selector, set())

    def _add_namespace(self, group: Namespace, location: str) -> None:
        namespace = group.name or None
        if group.description:
            self.namespace_descriptions[namespace] = group.description
        for index, tool in enumerate(group.tools):
            if isinstance(tool, Other):
                raise fields.make_unsupported_type_error(f"{location}.tools[{index}]", tool.type)
            self._register_tool((namespace, tool.name), tool)
            self._keys_by_namespace.setdefault(namespace, set()).add((namespace, tool.name))

    def _register_tool(self, key: ToolKey, tool: CallableTool | ProviderTool) -> None:
        self.definitions[key] = tool
        self._record_change(key, is_active=True)
        if len(self.definitions) > fields.MAX_TOOLS:
            raise errors.make_too_large_error(f"tools: at most {fields.MAX_TOOLS:,} items")


def _validate_built_in_tool(tool: ResponsesBuiltInTool | ProviderTool, location: str) -> None:
    if isinstance(tool, ProviderTool):
        provider_tools.require_optional_tool(tool, location)
    elif tool.environment and tool.environment.type != "local":
        raise fields.make_unsupported_type_error(f"{location}.environment", tool.environment.type)

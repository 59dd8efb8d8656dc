"""The Responses request model, and its conversion to `Request`."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import orjson
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from shannon_gateway import errors
from shannon_gateway.conversation import (
    DEFAULT_MAX_TOKENS,
    JsonFormat,
    Message,
    NamedTool,
    Request,
    ToolChoice,
)
from shannon_gateway.dialects import fields, provider_tools
from shannon_gateway.dialects.fields import (
    Integer,
    MessageArray,
    RequestModel,
    ToolArray,
    TypeDiscriminator,
)
from shannon_gateway.dialects.responses.history import convert_item
from shannon_gateway.dialects.responses.items import (
    ConfigurationUpdate,
    Item,
    MessageItem,
    TextFormat,
    TextOptions,
    ToolsItem,
)
from shannon_gateway.dialects.responses.tool_registry import ToolRegistry
from shannon_gateway.dialects.responses.tools import (
    BUILT_IN_NAMESPACE,
    AnyTool,
    ResponsesBuiltInTool,
    ToolName,
    ToolSet,
)

_EXTENDED_MAX_TOKENS = 32_768  # Codex sets no limit, and fails on a truncated response
# OpenAI allows 16 pairs of 64 and 512 characters, which are at most 55,393 bytes when escaped.
_MAX_METADATA_BYTES = 64 * 2**10
_UNSUPPORTED_FIELDS = {
    "background": "Leave it out, and stream the reply if it is long",
    "conversation": "Use previous_response_id, or send the whole conversation",
    "prompt": "Send the prompt's text as instructions",
}

LocatedItems = list[tuple[str, Item]]  # (path for error messages, item)


class ResponsesAllowedChoice(RequestModel):
    schema_description = "Narrows the tools for this request."

    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"] | None = Field(
        default=None, description="Whether the model may answer without calling one."
    )
    tools: ToolArray[ToolName] = Field(description="The tools that the model is shown.")


Choice = Annotated[ResponsesAllowedChoice | ToolName, TypeDiscriminator()]


class ResponsesRequest(fields.OpenAiFields):
    input: str | MessageArray[Item] | None = Field(
        default=None,
        description="One user message, or a list of items. Needed unless `previous_response_id` "
        "is sent.",
    )
    instructions: str | None = Field(
        default=None,
        description="Instructions to the model. The next response does not inherit them.",
    )
    max_output_tokens: Integer | None = Field(
        default=None,
        description="The reply's limit. Without it, 4,096 are reserved and the reply may run to "
        "32,768.",
        json_schema_extra={"x-needs": "max_tokens"},
    )
    reasoning: fields.EffortOptions | None = Field(
        default=None, description="How long the model may reason."
    )
    text: TextOptions | None = Field(default=None, description="The answer's format.")
    tools: ToolArray[AnyTool] | None = Field(
        default=None,
        description="The tools that the model may call. The next response does not inherit them.",
    )
    tool_choice: Literal["auto", "none", "required"] | Choice | None = Field(
        default=None,
        description="Whether the model may, may not or must call a tool, or which one it must "
        "call.",
        json_schema_extra={"x-needs": "tool_choice"},
    )
    store: bool | None = Field(
        default=None,
        description="The response is stored, encrypted under its id, unless this is `false`.",
    )
    previous_response_id: str | None = Field(
        default=None, description="A stored response. Its conversation comes before `input`."
    )
    metadata: Any = Field(
        default=None,
        description="An object of your own, which the response repeats. At most 64 KiB of JSON.",
    )
    background: bool | None = Field(default=None, description="`true` is refused.")
    conversation: Any = Field(default=None, description="Refused. Use `previous_response_id`.")
    prompt: Any = Field(
        default=None, description="Refused. Send the prompt's text as `instructions`."
    )
    input_as_sent: SkipJsonSchema[Any] = Field(None, validation_alias="input")
    tools_as_sent: SkipJsonSchema[Any] = Field(None, validation_alias="tools")


@dataclass
class EffectiveSettings:
    """The settings that input items can override, after the last item has been applied."""

    effort: str | None = None
    text_format: TextFormat | None = None
    tools: ToolSet = field(default_factory=ToolSet)

    def apply_update(self, source: ResponsesRequest | ConfigurationUpdate) -> None:
        if source.reasoning and source.reasoning.effort is not None:
            self.effort = fields.normalize_effort(source.reasoning.effort)
        if source.text and source.text.format:
            self.text_format = source.text.format


def get_input_items(body: ResponsesRequest) -> LocatedItems:
    fields.reject_unsupported_fields(body, _UNSUPPORTED_FIELDS)
    if body.metadata and (size_bytes := len(orjson.dumps(body.metadata))) > _MAX_METADATA_BYTES:
        raise errors.make_too_large_error(
            f"metadata: at most {_MAX_METADATA_BYTES:,} bytes of JSON; got {size_bytes:,}"
        )
    if isinstance(body.input, str):
        return [("input", MessageItem.model_construct(role="user", content=body.input))]
    if body.input is None and body.previous_response_id is None:
        raise errors.make_missing_field_error("input")
    return [(f"input[{index}]", item) for index, item in enumerate(body.input or ())]


def build_precheck_request(body: ResponsesRequest) -> Request:
    """Return a `Request` with the model and token limit of `body`, and no messages."""
    limit = DEFAULT_MAX_TOKENS if body.max_output_tokens is None else body.max_output_tokens
    return Request(model=body.model, messages=[], max_tokens=limit)


def convert_request(body: ResponsesRequest, items: LocatedItems) -> tuple[Request, ToolRegistry]:
    settings = _resolve_settings(body, items)
    registry = ToolRegistry(settings.tools)
    choice, limit = _convert_tool_choice(body, settings.tools, registry), body.max_output_tokens
    system_messages = [Message("system", [body.instructions])] if body.instructions else []
    request = Request(
        model=body.model,
        messages=[
            *system_messages,
            *filter(None, (convert_item(item, location, registry) for location, item in items)),
        ],
        stream=bool(body.stream),
        max_tokens=build_precheck_request(body).max_tokens,
        extended_max_tokens=_EXTENDED_MAX_TOKENS if limit is None else None,
        temperature=body.temperature,
        top_p=body.top_p,
        presence_penalty=body.presence_penalty,
        frequency_penalty=body.frequency_penalty,
        effort=settings.effort,
        tools=registry.functions,
        tool_choice=choice,
        parallel_tool_calls=body.parallel_tool_calls is not False,
        json_format=_convert_text_format(settings.text_format) if settings.text_format else None,
        web_search=bool(body.web_search),
        search_tool=provider_tools.select_search_tool(
            settings.tools.provider_tools,
            choice,
            has_functions=bool(registry.functions),
            is_forced=is_search_forced(body.tool_choice),
        ),
    )
    return request, registry


def is_search_forced(choice: object) -> bool:
    return isinstance(choice, ToolName) and provider_tools.is_search_tool(choice.type)


def _resolve_settings(body: ResponsesRequest, items: LocatedItems) -> EffectiveSettings:
    settings = EffectiveSettings()
    settings.apply_update(body)
    settings.tools.add_tools(body.tools or [], "tools")
    for location, item in items:
        if isinstance(item, ToolsItem):
            settings.tools.add_tools(item.tools, f"{location}.tools")
        elif isinstance(item, ConfigurationUpdate):
            settings.apply_update(item)
            if item.tools:
                settings.tools.apply_update(item.tools, f"{location}.tools")
    if isinstance(body.tool_choice, ResponsesAllowedChoice):
        settings.tools.restrict_tools(body.tool_choice.tools)
    return settings


def _convert_tool_choice(
    body: ResponsesRequest, tool_set: ToolSet, registry: ToolRegistry
) -> ToolChoice:
    choice = body.tool_choice
    if isinstance(choice, ResponsesAllowedChoice):
        return choice.mode or "auto"
    if not isinstance(choice, ToolName):
        return choice or "auto"
    if is_search_forced(choice):
        return "auto"
    if choice.key[0] != BUILT_IN_NAMESPACE and choice.name is None:
        raise errors.make_missing_field_error("tool_choice.name")
    if choice.key[0] == BUILT_IN_NAMESPACE and not isinstance(
        tool_set.definitions.get(choice.key), ResponsesBuiltInTool
    ):
        raise fields.make_unsupported_type_error("tool_choice", choice.type)
    return NamedTool(registry.get_flat_name(choice.key))


def _convert_text_format(text_format: TextFormat) -> JsonFormat | None:
    if text_format.type != "json_schema":
        return JsonFormat() if text_format.type == "json_object" else None
    if text_format.schema_ is None:
        raise errors.make_missing_field_error("text.format.schema")
    return JsonFormat(text_format.schema_, text_format.name, text_format.description)

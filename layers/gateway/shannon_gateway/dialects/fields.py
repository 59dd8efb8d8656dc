"""Base classes, field types and helpers shared by the dialects' request models.

`/openapi.json` publishes each model's class name and `schema_description`, and each field's
`description`, but no docstring. `x-needs` marks a field whose effect depends on the model: it names
the entry that the profile's `applies` or `accepts` must contain.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args

import orjson
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
)
from pydantic_core import CoreSchema, core_schema

from shannon_gateway import errors
from shannon_gateway.conversation import JsonObject, Part, format_unreadable_placeholder
from shannon_gateway.exact_json import round_large_integer

MAX_MESSAGES = 50_000
MAX_TOOLS = 2_000
TOOL_ERROR_TEXT = "Error: the tool failed."


def _coerce_integral_float(value: object) -> object:
    """Convert an integral float to int: 1e3 is an integer."""
    value = round_large_integer(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


_Item = TypeVar("_Item")
Integer = Annotated[int, BeforeValidator(_coerce_integral_float)]
Number = Annotated[float, BeforeValidator(round_large_integer)]
Array = Annotated[list[_Item], Field(fail_fast=True)]
MessageArray = Annotated[list[_Item], Field(fail_fast=True, max_length=MAX_MESSAGES)]
ToolArray = Annotated[list[_Item], Field(fail_fast=True, max_length=MAX_TOOLS)]


class RequestModel(BaseModel):
    """Base request model. It ignores unknown fields and never coerces between JSON types."""

    model_config = ConfigDict(strict=True, defer_build=True)
    # Describes the model in `/openapi.json`, and its `type` field if that has no description.
    schema_description: ClassVar[str] = ""


class Other(RequestModel):
    schema_description = "An object whose `type` has no model of its own."

    type: str


class Noted(RequestModel):
    schema_description = (
        "Any other type, such as the work of a provider's own tool. The manual lists them."
    )

    model_config = ConfigDict(extra="allow")

    type: str


class SharedFields(RequestModel):
    """Fields common to all three dialects."""

    model: str | None = Field(
        default=None,
        description="An id or alias, in any letter case. Without one, the gateway's default model "
        "answers.",
    )
    stream: bool | None = Field(
        default=None, description="Send the reply as server-sent events while it is written."
    )
    temperature: Number | None = Field(
        default=None,
        description="How freely tokens are chosen. Kept in 0 to 2.",
        json_schema_extra={"x-needs": "temperature"},
    )
    top_p: Number | None = Field(
        default=None,
        description="Choose among the likeliest tokens that add up to this share. Kept in 0 to 1; "
        "default 0.95.",
        json_schema_extra={"x-needs": "top_p"},
    )
    web_search: bool | None = Field(
        default=None,
        description="Search the web first, and give the model the results to cite.",
        json_schema_extra={"x-needs": "web_search"},
    )


class OpenAiFields(SharedFields):
    """Fields common to Chat Completions and Responses."""

    parallel_tool_calls: bool | None = Field(
        default=None,
        description="With `false`, a reply has at most one tool call.",
        json_schema_extra={"x-needs": "parallel_tool_calls"},
    )
    presence_penalty: Number | None = Field(
        default=None,
        description="Above 0, makes tokens that have appeared less likely. Kept in -2 to 2.",
        json_schema_extra={"x-needs": "presence_penalty"},
    )
    frequency_penalty: Number | None = Field(
        default=None,
        description="Above 0, makes tokens less likely each time that they appear. Kept in -2 to "
        "2.",
        json_schema_extra={"x-needs": "frequency_penalty"},
    )


class EffortOptions(RequestModel):
    effort: str | None = Field(
        default=None,
        description="How long the model may reason: `none`, `low`, `medium` or `high`.",
        json_schema_extra={"x-needs": "effort"},
    )


class Function(RequestModel):
    name: str = Field(description="The name by which the model calls it.")
    description: str | None = Field(
        default=None, description="Tells the model what it does and when to call it."
    )
    parameters: JsonObject | None = Field(
        default=None, description="A JSON Schema of its arguments."
    )
    strict: bool | None = Field(
        default=None, description="With `true`, the arguments always follow the schema."
    )


class Refusal(RequestModel):
    schema_description = "A refusal in an earlier reply."

    type: Literal["refusal"]
    refusal: str = Field(description="The model reads this as text.")


@dataclass(frozen=True)
class TypeDiscriminator:
    """Selects a union member by `type`. The member with `type: str` matches all other values."""

    get_default_type: Callable[[JsonObject], str] | None = None  # for an object without `type`

    def __get_pydantic_core_schema__(self, union: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        members = {
            type_name: member
            for member in get_args(union)
            for type_name in _get_type_literals(member) or [""]
        }
        # Prefix each tag with "=", so that it is never mistaken for a field in an error path.
        tags = {type_name: f"={type_name}" for type_name in members}

        def get_tag(value: Any) -> str:
            try:
                return tags[value["type"]]
            except (KeyError, TypeError):
                is_untyped = isinstance(value, dict) and value.get("type") is None
                return (
                    tags.get(self.get_default_type(value), "=")
                    if is_untyped and self.get_default_type
                    else "="
                )

        return core_schema.tagged_union_schema(
            {
                tags[type_name]: handler.generate_schema(member)
                for type_name, member in members.items()
            },
            get_tag,
        )

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        return {"anyOf": handler(schema)["oneOf"]}  # the catch-all overlaps the others


def _get_type_literals(member: type[BaseModel]) -> list[str]:
    values = get_args(member.model_fields["type"].annotation)
    return [value for value in values if isinstance(value, str)]


def make_unsupported_type_error(location: str, type_name: str) -> errors.ApiError:
    """Return the 400 error for the unsupported `type_name` at `location`.

    Content is never dropped silently, or the model would answer without having seen it.
    """
    return errors.make_invalid_request_error(
        f"{location}: type '{errors.truncate_text(type_name)}' is not supported"
    )


def reject_unsupported_fields(body: RequestModel, advice_by_field: dict[str, str]) -> None:
    """Raise a 400 if `body` sets a field in `advice_by_field`.

    Ignoring one of these fields would change the meaning of the request.
    """
    for name, advice in advice_by_field.items():
        if getattr(body, name):
            raise errors.make_invalid_request_error(f"{name} is not supported. {advice}")


def raise_or_make_placeholder(
    error: errors.ApiError, type_name: str, *, in_tool_result: bool
) -> Part:
    """Raise `error`, or return placeholder text for `type_name` if `in_tool_result`.

    An agent cannot remove a tool result from its history, so an error would repeat on every turn.
    """
    if in_tool_result:
        return format_unreadable_placeholder(errors.truncate_text(type_name))
    raise error


def make_file_id_error(location: str) -> errors.ApiError:
    return errors.make_invalid_request_error(
        f"{location}: this API stores no files, so it takes no file id. Send the file's data or URL"
    )


def build_data_url(base64: str, media_type: str | None = None) -> str:
    """Return `base64` as a `data:` URL. OpenAI clients send it with or without the prefix."""
    if base64.startswith("data:"):
        return base64
    return f"data:{media_type or 'application/octet-stream'};base64,{base64}"


def normalize_effort(name: str | None) -> str | None:
    """Map the effort `xhigh`, which only Messages and Responses accept, to `high`."""
    return "high" if name == "xhigh" else name


def encode_custom_tool_input(text: str) -> str:
    """Encode a custom tool's free-form `text` as the JSON arguments of a function call."""
    return orjson.dumps({"input": text}).decode()


def reject_unknown_allowed_tools(unknown_names: set[str]) -> None:
    if unknown_names:
        name = errors.truncate_text(min(unknown_names))
        raise errors.make_invalid_request_error(
            f"tool_choice allows '{name}', which is not among the tools"
        )

"""The Chat Completions request model, and its conversion to `Request`."""

from typing import Annotated, Any, Literal

from pydantic import Field

from shannon_gateway import errors
from shannon_gateway.conversation import (
    JsonFormat,
    JsonObject,
    NamedTool,
    Request,
    Tool,
    ToolChoice,
)
from shannon_gateway.dialects import fields, provider_tools
from shannon_gateway.dialects.chat.content import ChatMessage, convert_message
from shannon_gateway.dialects.fields import (
    Array,
    Integer,
    MessageArray,
    Other,
    RequestModel,
    ToolArray,
    TypeDiscriminator,
)
from shannon_gateway.dialects.provider_tools import ProviderTool


class ChatFunctionTool(RequestModel):
    schema_description = "A function that your program runs."

    type: Literal["function"]
    function: fields.Function = Field(
        description="Its name and arguments. To choose a tool, the name is enough."
    )


class AllowedTools(RequestModel):
    mode: Literal["auto", "required"] = Field(
        description="Whether the model may answer without calling one."
    )
    tools: ToolArray[ChatFunctionTool] = Field(description="The functions that the model is shown.")


class ChatAllowedChoice(RequestModel):
    schema_description = "Narrows `tools` for this request."

    type: Literal["allowed_tools"]
    allowed_tools: AllowedTools = Field(description="Which tools, and whether one must be called.")


class NamedSchema(RequestModel):
    name: str | None = Field(default=None, description="A name for the format.")
    description: str | None = Field(
        default=None, description="Tells the model what the format is for."
    )
    schema_: JsonObject | None = Field(
        default=None, alias="schema", description="The JSON Schema that the answer follows."
    )


class ResponseFormat(RequestModel):
    type: Literal["text", "json_object", "json_schema"] = Field(
        description="Free text, any JSON object, or one that follows a schema."
    )
    json_schema: NamedSchema | None = Field(
        default=None, description="Needed with the type `json_schema`."
    )


Choice = Annotated[ChatFunctionTool | ChatAllowedChoice | Other, TypeDiscriminator()]


class ChatRequest(fields.OpenAiFields):
    messages: MessageArray[ChatMessage] = Field(description="The conversation, oldest first.")
    max_tokens: Integer | None = Field(
        default=None,
        description="The reply's limit, which is reserved from the balance. Default 4,096.",
        json_schema_extra={"x-needs": "max_tokens"},
    )
    max_completion_tokens: Integer | None = Field(
        default=None,
        description="The same as `max_tokens`, which wins if both are sent.",
        json_schema_extra={"x-needs": "max_tokens"},
    )
    top_k: Integer | None = Field(
        default=None,
        description="Choose among this many of the likeliest tokens.",
        json_schema_extra={"x-needs": "top_k"},
    )
    min_p: fields.Number | None = Field(
        default=None,
        description="Drop tokens that are less likely than this share of the likeliest. Kept in 0 "
        "to 1.",
        json_schema_extra={"x-needs": "min_p"},
    )
    repetition_penalty: fields.Number | None = Field(
        default=None,
        description="Above 1, makes tokens of the prompt and the reply less likely.",
        json_schema_extra={"x-needs": "repetition_penalty"},
    )
    logit_bias: Annotated[dict[str, fields.Number], Field(fail_fast=True)] | None = Field(
        default=None,
        description="From a token's id to a bias between -100 and 100.",
        json_schema_extra={"x-needs": "logit_bias"},
    )
    seed: Integer | None = Field(
        default=None,
        description="Makes sampling repeatable. Any integer.",
        json_schema_extra={"x-needs": "seed"},
    )
    stop: str | Array[str] | None = Field(
        default=None,
        description="The answer ends before the first of these strings. The first four count.",
        json_schema_extra={"x-needs": "stop"},
    )
    reasoning_effort: str | None = Field(
        default=None,
        description="How long the model may reason: `off`, `low`, `medium` or `high`.",
        json_schema_extra={"x-needs": "effort"},
    )
    reasoning: fields.EffortOptions | None = Field(
        default=None,
        description="Another place for `reasoning_effort`, which wins if both are sent.",
    )
    tools: ToolArray[Annotated[ChatFunctionTool | ProviderTool, TypeDiscriminator()]] | None = (
        Field(default=None, description="The tools that the model may call.")
    )
    tool_choice: Literal["auto", "none", "required"] | Choice | None = Field(
        default=None,
        description="Whether the model may, may not or must call a tool, or which one it must "
        "call.",
        json_schema_extra={"x-needs": "tool_choice"},
    )
    response_format: ResponseFormat | None = Field(
        default=None,
        description="Asks for a JSON answer.",
        json_schema_extra={"x-needs": "response_format"},
    )
    web_search_options: JsonObject | None = Field(
        default=None, description="Any object counts as a web search tool among `tools`."
    )
    functions: Any = Field(default=None, description="Refused. Send `tools`.")


def convert_request(body: ChatRequest) -> Request:
    effort, choice = body.reasoning_effort, body.tool_choice
    functions, tool_choice = _convert_function_tools(body), _convert_tool_choice(choice)
    return Request(
        model=body.model,
        messages=[convert_message(message, index) for index, message in enumerate(body.messages)],
        stream=bool(body.stream),
        max_tokens=body.max_completion_tokens if body.max_tokens is None else body.max_tokens,
        temperature=body.temperature,
        top_p=body.top_p,
        top_k=body.top_k,
        min_p=body.min_p,
        presence_penalty=body.presence_penalty,
        frequency_penalty=body.frequency_penalty,
        repetition_penalty=body.repetition_penalty,
        logit_bias=body.logit_bias,
        seed=body.seed,
        stop=[body.stop] if isinstance(body.stop, str) else body.stop or [],
        effort=body.reasoning.effort if effort is None and body.reasoning else effort,
        tools=functions,
        tool_choice=tool_choice,
        parallel_tool_calls=body.parallel_tool_calls is not False,
        json_format=_convert_response_format(body.response_format)
        if body.response_format
        else None,
        web_search=bool(body.web_search),
        search_tool=provider_tools.select_search_tool(
            _collect_provider_tools(body),
            tool_choice,
            has_functions=bool(functions),
            is_forced=isinstance(choice, Other),
        ),
        allows_call_billing=True,
    )


def _convert_function_tools(body: ChatRequest) -> list[Tool]:
    fields.reject_unsupported_fields(body, {"functions": "Send them as tools"})
    functions = [tool.function for tool in body.tools or () if isinstance(tool, ChatFunctionTool)]
    if isinstance(body.tool_choice, ChatAllowedChoice):
        allowed_names = {tool.function.name for tool in body.tool_choice.allowed_tools.tools}
        functions = [function for function in functions if function.name in allowed_names]
        fields.reject_unknown_allowed_tools(
            allowed_names - {function.name for function in functions}
        )
    return [Tool(f.name, f.description, f.parameters, f.strict) for f in functions]


def _collect_provider_tools(body: ChatRequest) -> list[ProviderTool]:
    tools = [] if body.web_search_options is None else [ProviderTool(type="web_search")]
    for index, tool in enumerate(body.tools or ()):
        if isinstance(tool, ProviderTool):
            provider_tools.require_optional_tool(tool, f"tools[{index}]")
            tools.append(tool)
    return tools


def _convert_tool_choice(choice: Literal["auto", "none", "required"] | Choice | None) -> ToolChoice:
    match choice:
        case ChatFunctionTool():
            return NamedTool(choice.function.name)
        case ChatAllowedChoice():
            return choice.allowed_tools.mode
        case Other() if not provider_tools.is_search_tool(choice.type):
            raise fields.make_unsupported_type_error("tool_choice", choice.type)
    return choice if isinstance(choice, str) else "auto"


def _convert_response_format(response_format: ResponseFormat) -> JsonFormat | None:
    if response_format.type != "json_schema":
        return JsonFormat() if response_format.type == "json_object" else None
    if (json_schema := response_format.json_schema) is None:
        raise errors.make_missing_field_error("response_format.json_schema")
    if json_schema.schema_ is None:
        raise errors.make_missing_field_error("response_format.json_schema.schema")
    return JsonFormat(json_schema.schema_, json_schema.name, json_schema.description)

"""The Messages request model, and its conversion to `Request`."""

from dataclasses import replace
from typing import Any, Literal

from pydantic import Field

from shannon_gateway import errors
from shannon_gateway.conversation import (
    DEFAULT_MAX_TOKENS,
    JsonFormat,
    JsonObject,
    Message,
    NamedTool,
    Request,
    ToolChoice,
)
from shannon_gateway.dialects import fields, provider_tools
from shannon_gateway.dialects.fields import Array, Integer, MessageArray, RequestModel, ToolArray
from shannon_gateway.dialects.messages.content import (
    TextBlock,
    Turn,
    convert_turn,
    iter_tool_changes,
)
from shannon_gateway.dialects.messages.tools import ActiveTools, AnyTool

_UNSUPPORTED_FIELDS = {
    "compaction": "Ask for a summary in a message",
    "mcp_servers": "Connect to them in your program, and send their tools",
}


class Choice(RequestModel):
    type: Literal["auto", "none", "any", "tool"] = Field(
        description="Whether the model may, may not or must call a tool, or must call the one in "
        "`name`."
    )
    name: str | None = Field(default=None, description="The tool to call.")
    disable_parallel_tool_use: bool | None = Field(
        default=None,
        description="With `true`, a reply has at most one tool call.",
        json_schema_extra={"x-needs": "parallel_tool_calls"},
    )


class Thinking(RequestModel):
    type: str = Field(
        description="`disabled` turns reasoning off and `enabled` sets a budget. Others keep the "
        "default."
    )
    budget_tokens: Integer | None = Field(
        default=None, description="Picks the lowest effort whose budget covers this many tokens."
    )


class OutputFormat(RequestModel):
    schema_description = "A JSON answer."

    type: Literal["json_schema"]
    schema_: JsonObject = Field(
        alias="schema", description="The JSON Schema that the answer follows."
    )


class OutputConfig(fields.EffortOptions):
    format: OutputFormat | None = Field(
        default=None,
        description="Asks for a JSON answer.",
        json_schema_extra={"x-needs": "response_format"},
    )


class MessagesRequest(fields.SharedFields):
    messages: MessageArray[Turn] = Field(description="The conversation, oldest first.")
    system: str | Array[TextBlock] | None = Field(
        default=None, description="Instructions to the model."
    )
    max_tokens: Integer | None = Field(
        default=None,
        description="The reply's limit, which is reserved from the balance. Default 4,096.",
        json_schema_extra={"x-needs": "max_tokens"},
    )
    top_k: Integer | None = Field(
        default=None,
        description="Choose among this many of the likeliest tokens.",
        json_schema_extra={"x-needs": "top_k"},
    )
    stop_sequences: Array[str] | None = Field(
        default=None,
        description="The answer ends before the first of these strings. The first four count.",
        json_schema_extra={"x-needs": "stop"},
    )
    thinking: Thinking | None = Field(
        default=None,
        description="Turns reasoning off, or sets its budget.",
        json_schema_extra={"x-needs": "effort"},
    )
    output_config: OutputConfig | None = Field(
        default=None, description="The reasoning effort, and the answer's format."
    )
    output_format: OutputFormat | None = Field(
        default=None,
        description="The older place of `output_config.format`.",
        json_schema_extra={"x-needs": "response_format"},
    )
    tools: ToolArray[AnyTool] | None = Field(
        default=None, description="The tools that the model may call."
    )
    tool_choice: Choice | None = Field(
        default=None,
        description="Whether the model must call a tool, and how many it may call.",
        json_schema_extra={"x-needs": "tool_choice"},
    )
    compaction: Any = Field(default=None, description="Refused. Ask for a summary in a message.")
    mcp_servers: Any = Field(
        default=None,
        description="Refused. Connect to the servers in your program, and send their tools.",
    )
    thread: Any = Field(default=None, description="Refused. Send the whole conversation.")


def convert_request(body: MessagesRequest) -> Request:
    _reject_server_state_fields(body)
    tools = ActiveTools(body.tools or [], iter_tool_changes(body.messages))
    choice = _convert_tool_choice(body.tool_choice)
    is_search_forced = _is_search_forced(choice, tools)
    thinking = body.thinking or Thinking(type="adaptive")
    output_format = (body.output_config and body.output_config.format) or body.output_format
    return Request(
        model=body.model,
        messages=_convert_messages(body),
        stream=bool(body.stream),
        max_tokens=DEFAULT_MAX_TOKENS if body.max_tokens is None else body.max_tokens,
        temperature=body.temperature,
        top_p=body.top_p,
        top_k=body.top_k,
        stop=body.stop_sequences or [],
        effort="off" if thinking.type == "disabled" else _get_last_effort(body),
        reasoning_budget_tokens=thinking.budget_tokens if thinking.type == "enabled" else None,
        tools=tools.functions,
        tool_choice="auto" if is_search_forced else choice,
        parallel_tool_calls=not (body.tool_choice and body.tool_choice.disable_parallel_tool_use),
        json_format=JsonFormat(output_format.schema_) if output_format else None,
        web_search=bool(body.web_search),
        search_tool=provider_tools.select_search_tool(
            tools.provider_tools,
            choice,
            has_functions=bool(tools.functions),
            is_forced=is_search_forced,
        ),
        continues_answer=True,
    )


def _reject_server_state_fields(body: MessagesRequest) -> None:
    if body.thread is not None:
        error = errors.make_invalid_request_error(
            "thread is not supported. Send the whole conversation"
        )
        # This error code makes the SDKs' tool runners fall back to sending the full history.
        raise replace(error, details={"error_code": "thread_unsupported_request"})
    fields.reject_unsupported_fields(body, _UNSUPPORTED_FIELDS)


def _convert_messages(body: MessagesRequest) -> list[Message]:
    messages = []
    if system := body.system:
        texts = [system] if isinstance(system, str) else [block.text for block in system]
        messages.append(Message("system", [*texts]))
    for index, turn in enumerate(body.messages):
        messages += convert_turn(turn, f"messages[{index}]")
    return messages


def _get_last_effort(body: MessagesRequest) -> str | None:
    """Return the last effort set by `body` or by one of its messages, or None."""
    configs = [body.output_config, *(turn.output_config for turn in body.messages)]
    efforts = [config.effort for config in configs if config and config.effort is not None]
    return fields.normalize_effort(efforts[-1]) if efforts else None


def _convert_tool_choice(choice: Choice | None) -> ToolChoice:
    if choice is None:
        return "auto"
    if choice.type != "tool":
        return "required" if choice.type == "any" else choice.type
    if choice.name is None:
        raise errors.make_missing_field_error("tool_choice.name")
    return NamedTool(choice.name)


def _is_search_forced(choice: ToolChoice, tools: ActiveTools) -> bool:
    for tool in tools.provider_tools:
        if choice == NamedTool(tool.name or tool.type):
            if not provider_tools.is_search_tool(tool.type):
                raise fields.make_unsupported_type_error("tool_choice", tool.type)
            return True
    return False

"""Converts Responses input items to `Message`."""

import orjson

from shannon_gateway import errors
from shannon_gateway.conversation import (
    Attachment,
    Message,
    Part,
    Role,
    ToolCall,
    format_unreadable_placeholder,
)
from shannon_gateway.dialects import fields
from shannon_gateway.dialects.fields import Noted, Refusal
from shannon_gateway.dialects.provider_tool_history import format_provider_item
from shannon_gateway.dialects.replayed_reasoning import ReasoningPart, join_reasoning_parts
from shannon_gateway.dialects.responses import built_in, items
from shannon_gateway.dialects.responses.tool_registry import ToolRegistry
from shannon_gateway.dialects.responses.tools import (
    BUILT_IN_NAMESPACE,
    AnyTool,
    Namespace,
    is_hidden_from_model,
)

# The following answer reflects the search results, and the listed MCP tools cannot be called.
_OMITTED_ITEM_TYPES = ("web_search_call", "mcp_list_tools")
# The role of a provider item's message. Any other `*_call` or `*_output` type is "assistant".
_ROLES_BY_ITEM_TYPE: dict[str, Role] = {
    "computer_call_output": "user",
    "current_time_reminder": "system",
    "mcp_approval_request": "assistant",
    "mcp_approval_response": "user",
    "program": "assistant",
    "reasoning_deadline": "system",
}
_CALL_ITEM_CLASSES = (items.FunctionCallItem, items.CustomCallItem, items.BuiltInCallItem)
_OPENAI_CIPHERTEXT_PREFIX = "gAAAAA"


def convert_item(item: items.Item, location: str, registry: ToolRegistry) -> Message | None:
    """Return the message for `item`, or None if it has no prompt content.

    Consecutive assistant messages stay separate here; `generation` merges them into one turn.
    """
    if isinstance(item, items.MessageItem):
        return _convert_message_item(item, f"{location}.content")
    if isinstance(item, items.OutputItem):
        return _convert_tool_output(item, location)
    if isinstance(item, _CALL_ITEM_CLASSES):
        call = _convert_tool_call(item, registry)
        return Message("assistant", [], "", [call]) if call else None
    return _convert_other_item(item, location, registry)


def _convert_message_item(item: items.MessageItem, location: str) -> Message:
    if item.role != "assistant" or isinstance(item.content, str):
        parts = _convert_content(item.content, location, in_tool_result=False)
        return Message("system" if item.role == "developer" else item.role, parts)
    parts = [
        _convert_part(part, f"{location}[{index}]", in_tool_result=False)
        for index, part in enumerate(item.content)
        if not isinstance(part, ReasoningPart)
    ]
    return Message("assistant", parts, join_reasoning_parts(item.content))


def _convert_other_item(item: items.Item, location: str, registry: ToolRegistry) -> Message | None:
    match item:
        case items.ReasoningItem():
            reasoning = _join_reasoning(item.content) or _join_reasoning(item.summary)
            return Message("assistant", [], reasoning) if reasoning else None
        case items.ShellOutputItem():
            return Message("tool", [orjson.dumps(item.output).decode()], tool_call_id=item.call_id)
        case items.ToolsItem(call_id=str(call_id)) if item.execution != "server":
            return Message(
                "tool", [_format_tool_search_result(item.tools, registry)], tool_call_id=call_id
            )
        case items.AgentMessage():
            heading = f"Message from {item.author or 'an agent'} to {item.recipient or 'you'}:"
            parts = _convert_content(item.content, f"{location}.content", in_tool_result=True)
            return Message("user", [heading, *parts])
        case Noted():
            return _convert_provider_item(item, location)
    return None  # the item only changes settings or tools


def _join_reasoning(reasoning_parts: list[items.Thought] | None) -> str:
    return "\n\n".join([part.text for part in reasoning_parts or () if part.text])


def _convert_tool_call(
    item: items.FunctionCallItem | items.CustomCallItem | items.BuiltInCallItem,
    registry: ToolRegistry,
) -> ToolCall | None:
    if isinstance(item, items.BuiltInCallItem):
        return _convert_built_in_call(item, registry)
    name = registry.get_flat_name((item.namespace or None, item.name))
    if isinstance(item, items.CustomCallItem):
        return ToolCall(item.call_id, name, fields.encode_custom_tool_input(item.input))
    return ToolCall(item.call_id, name, item.arguments or "")


def _convert_built_in_call(item: items.BuiltInCallItem, registry: ToolRegistry) -> ToolCall | None:
    if item.type == "tool_search_call" and (item.execution == "server" or not item.call_id):
        return None
    tool_type, arguments = item.type.removesuffix("_call"), item.arguments or {}
    if action := item.action or item.operation:
        arguments = built_in.extract_arguments(tool_type, action)
    text = arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()
    return ToolCall(
        item.call_id or "", registry.get_flat_name((BUILT_IN_NAMESPACE, tool_type)), text
    )


def _convert_tool_output(item: items.OutputItem, location: str) -> Message:
    parts = _convert_content(item.output or "", f"{location}.output", in_tool_result=True)
    if item.status == "failed":
        parts.insert(0, fields.TOOL_ERROR_TEXT)
    elif item.type == "apply_patch_call_output" and not item.output:
        parts = ["Done."]
    call_id = item.call_id or (item.id if item.type == "local_shell_call_output" else None)
    if not call_id and item.name:
        parts.insert(0, f"From {item.name}:")
    # `generation` converts a tool result with no matching call to user text.
    return Message("tool", parts, tool_call_id=call_id or "")


def _format_tool_search_result(tools: list[AnyTool], registry: ToolRegistry) -> str:
    names = []
    for tool in tools:
        if isinstance(tool, Namespace):
            members = (getattr(member, "name", "") for member in tool.tools)
            names += [registry.get_flat_name((tool.name or None, name)) for name in members]
        elif not is_hidden_from_model(tool):
            names.append(getattr(tool, "name", tool.type))
    return f"These tools are now available: {', '.join(names)}." if names else "No tool was found."


def _convert_provider_item(item: Noted, location: str) -> Message | None:
    if item.type in _OMITTED_ITEM_TYPES:
        return None
    if item.type in _ROLES_BY_ITEM_TYPE or item.type.endswith(("_call", "_output")):
        return Message(
            _ROLES_BY_ITEM_TYPE.get(item.type, "assistant"), [format_provider_item(item)]
        )
    if "compaction" in item.type:
        error = fields.make_unsupported_type_error(location, item.type)
        raise errors.make_invalid_request_error(
            f"{error.message}: only OpenAI can read or write its summaries. "
            "Send the conversation, or a summary as a message"
        )
    raise fields.make_unsupported_type_error(location, item.type)


def _convert_content(
    content: str | list[items.InputPart], location: str, *, in_tool_result: bool
) -> list[Part]:
    if isinstance(content, str):
        return [content]
    return [
        _convert_part(part, f"{location}[{index}]", in_tool_result)
        for index, part in enumerate(content)
    ]


def _convert_part(part: items.InputPart, location: str, in_tool_result: bool) -> Part:
    match part:
        case items.InputText(text=text) | Refusal(refusal=text):
            return text
        case items.InputImage(image_url=str(url)):
            return Attachment("image", location, url)
        case items.InputFile(file_data=str(data)):
            return Attachment("file", location, fields.build_data_url(data), part.filename)
        case items.InputFile(file_url=str(url)):
            return Attachment("file", location, url, part.filename)
        case items.InputImage() | items.InputFile():
            return fields.raise_or_make_placeholder(
                fields.make_file_id_error(location), part.type, in_tool_result=in_tool_result
            )
        case items.SealedText(encrypted_content=text):
            return (
                format_unreadable_placeholder(part.type)
                if text.startswith(_OPENAI_CIPHERTEXT_PREFIX)
                else text
            )
    return fields.raise_or_make_placeholder(
        fields.make_unsupported_type_error(location, part.type),
        part.type,
        in_tool_result=in_tool_result,
    )

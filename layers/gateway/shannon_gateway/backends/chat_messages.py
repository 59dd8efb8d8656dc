"""Converts normalized messages to the `messages` field for one model family's chat template."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count, groupby

from shannon_gateway.backends.families import ModelFamily, sanitize_tool_name
from shannon_gateway.conversation import Image, JsonObject, Message, Part

_NEXT_TURN_PROMPT = "Go on."
_TOOL_RESULT_ACKNOWLEDGEMENT = "I have the results."
_CONTINUE_PROMPT = "Continue your last message from exactly where it stops. Repeat none of it."


def build_chat_messages(
    messages: list[Message], family: ModelFamily, *, continues_answer: bool
) -> Iterator[JsonObject]:
    """Yield `messages` as JSON for `family`. `continues_answer` marks the last as a prefill."""
    if not family.supports_past_reasoning:  # a reasoning-only message would be empty
        messages = [
            message
            for message in messages
            if message.role != "assistant" or message.parts or message.tool_calls
        ]
    if family.needs_sanitized_names or family.call_id_format:
        messages = list(_rename_tool_calls(messages, family))
    if messages[-1].role == "assistant" and not (continues_answer and family.supports_prefill):
        messages = [
            *messages,
            Message("user", [_CONTINUE_PROMPT if continues_answer else _NEXT_TURN_PROMPT]),
        ]
    if family.splits_text_from_calls:
        messages = list(_split_text_from_calls(messages))
    converted: Iterable[Message] = (
        _merge_system_into_tool_results(messages)
        if family.merges_system_into_results
        else _convert_system_to_user_messages(messages)
    )
    if not family.supports_user_after_tool:
        converted = _acknowledge_tool_results(converted)
    for role, group in groupby(converted, lambda message: message.role):
        if role == "tool":
            yield from (
                {
                    "role": role,
                    "tool_call_id": message.tool_call_id,
                    "content": _serialize_content(message),
                }
                for message in group
            )
        elif role == "assistant":
            yield from (_serialize_assistant_message(message, family) for message in group)
        else:  # some templates, such as Gemma 3's, reject consecutive user messages
            parts = [part for message in group for part in message.parts]
            yield {"role": role, "content": _serialize_content(Message(role, parts))}


def _rename_tool_calls(messages: list[Message], family: ModelFamily) -> Iterator[Message]:
    """Yield `messages` with tool names and call ids in the format that `family` requires.

    Calls are numbered from the start of the conversation, so ids are stable across turns.
    """
    numbers, ids = count(), dict[str, str]()
    for message in messages:
        calls = []
        for call in message.tool_calls:
            name = sanitize_tool_name(call.name) if family.needs_sanitized_names else call.name
            id_format = family.call_id_format
            ids[call.id] = (
                id_format.format(name=name, number=next(numbers)) if id_format else call.id
            )
            calls.append(replace(call, id=ids[call.id], name=name))
        tool_call_id = ids.get(message.tool_call_id, message.tool_call_id)
        yield replace(message, tool_calls=calls, tool_call_id=tool_call_id)


def _merge_system_into_tool_results(messages: list[Message]) -> list[Message]:
    converted = messages[:1]
    for role, group in groupby(messages[1:], lambda message: message.role):
        if role != "system":
            converted += group
            continue
        system_parts = [part for message in group for part in message.parts]
        if (last := converted[-1]).role == "tool":
            converted[-1] = replace(last, parts=[*last.parts, *system_parts])
        else:
            converted.append(Message("user", system_parts))
    return converted


def _convert_system_to_user_messages(messages: list[Message]) -> Iterator[Message]:
    """Yield `messages` with later system messages and tool result images as user messages.

    Templates reject a system message after the first, and few render images in a tool result.
    """
    yield messages[0]
    for are_results, group in groupby(messages[1:], lambda message: message.role == "tool"):
        image_parts: list[Part] = []
        for message in group:
            if message.role == "system":
                message = Message("user", message.parts)
            elif are_results and (images := [p for p in message.parts if isinstance(p, Image)]):
                image_parts += [
                    f"Images from the result of tool call {message.tool_call_id}:",
                    *images,
                ]
                message = replace(message, parts=[message.text or "The result's images follow."])
            yield message
        if image_parts:
            yield Message("user", image_parts)


def _acknowledge_tool_results(messages: Iterable[Message]) -> Iterator[Message]:
    """Yield `messages` with an assistant message between a tool result and a user message."""
    previous_role = ""
    for message in messages:
        if (previous_role, message.role) == ("tool", "user"):
            yield Message("assistant", [_TOOL_RESULT_ACKNOWLEDGEMENT])
        yield message
        previous_role = message.role


def _split_text_from_calls(messages: list[Message]) -> Iterator[Message]:
    for message in messages:
        if message.parts and message.tool_calls:
            yield replace(message, tool_calls=[])
            message = Message("assistant", [], tool_calls=message.tool_calls)
        yield message


def _serialize_assistant_message(message: Message, family: ModelFamily) -> JsonObject:
    text = message.text
    turn: JsonObject = {"role": "assistant", "content": text}
    # Without a `reasoning` field, templates treat all text before `</think>` as reasoning.
    mentions_tag = "</think>" in text and not text.startswith("<think>")
    if family.supports_past_reasoning and (message.reasoning or mentions_tag):
        turn["reasoning"] = message.reasoning  # /tokenize drops `reasoning_content`
    if message.tool_calls:
        turn["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in message.tool_calls
        ]
    return turn


def _serialize_content(message: Message) -> str | list[JsonObject]:
    if Image not in map(type, message.parts):
        return message.text
    return [_serialize_part(part) for part in message.parts if isinstance(part, str | Image)]


def _serialize_part(part: str | Image) -> JsonObject:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    url = f"data:{part.media_type};base64,{part.base64}"
    return {"type": "image_url", "image_url": {"url": url}}


def add_system_instruction(messages: list[JsonObject], instruction: str) -> None:
    if messages[0]["role"] == "system":
        messages[0]["content"] += f"\n\n{instruction}"
    else:
        messages.insert(0, {"role": "system", "content": instruction})

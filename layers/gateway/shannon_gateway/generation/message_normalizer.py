"""Normalizes messages to a form that every chat template accepts and renders correctly.

The result starts with at most one system message, followed by a user message. No assistant message
is empty. Each tool call has exactly one result, in call order, since templates render no ids. Later
system messages are kept; `backends/chat_messages.py` converts them for each model family.

A later turn never changes an earlier one, so each prompt extends the previous prompt and hits the
backend's prefix cache.
"""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

import orjson

from shannon_gateway.conversation import MAX_JSON_VALUES, Attachment, Message, ToolCall

# Claude Code sends this. Its value differs per conversation, which would defeat the prefix cache.
_BILLING_HEADER_PREFIX = "x-anthropic-billing-header:"
# Claude Code's markup for a system message inside a user message.
_REMINDER = re.compile(r"<system-reminder>.*</system-reminder>\n?", re.DOTALL)
_FIRST_USER_PLACEHOLDER = "[The conversation begins.]"
_MISSING_RESULT_PLACEHOLDER = "[This call has no result.]"


def normalize_messages(
    messages: list[Message], model_prompt: str, format_instruction: str = ""
) -> list[Message]:
    """Return the normalized `messages`, or an empty list if there is no content.

    The system message starts with `model_prompt` and ends with `format_instruction`.
    """
    leading = list(takewhile(lambda message: message.role == "system", messages))
    instructions = [
        model_prompt,
        *(text for message in leading for text in _iter_system_texts(message)),
    ]
    instructions = [text for text in (*instructions, format_instruction) if text]
    turns: list[Message] = []
    turn_messages: list[Message] = []  # the latest run of assistant messages
    following: list[Message] = []
    for message in messages[len(leading) :]:
        if message.role != "assistant":
            if message.role != "system" or any(_iter_system_texts(message)):
                following.append(message)
        elif message.tool_calls or message.reasoning or any(message.parts):
            if following:
                turns += _normalize_turn(turn_messages, following)
                turn_messages, following = [], []
            turn_messages.append(message)
    turns += _normalize_turn(turn_messages, following)
    if (instructions or turns) and not (turns and turns[0].role == "user"):
        turns.insert(0, Message("user", [_FIRST_USER_PLACEHOLDER]))
    return [Message("system", [*instructions]), *turns] if instructions else turns


def find_attachments(messages: list[Message]) -> list[Attachment]:
    return [part for message in messages for part in message.parts if isinstance(part, Attachment)]


def coerce_json_arguments(arguments: str) -> str:
    """Return `arguments` as a JSON object string, which backends and SDKs both require."""
    if is_json_object(arguments):
        return arguments
    return orjson.dumps({"raw_arguments": arguments} if arguments.strip() else {}).decode()


def is_json_object(text: str) -> bool:
    # The request body's MAX_JSON_VALUES check does not count values inside a string.
    if len(text) > MAX_JSON_VALUES and sum(map(text.count, ",[{")) > MAX_JSON_VALUES:
        return False
    try:
        return isinstance(orjson.loads(text), dict)
    except ValueError:
        return False


def _iter_system_texts(message: Message) -> Iterator[str]:
    for part in message.parts:
        if isinstance(part, str):
            text = (
                part.partition("\n")[2].lstrip()
                if part.startswith(_BILLING_HEADER_PREFIX)
                else part
            )
            if text:
                yield text


def _merge_assistant_messages(turn_messages: list[Message]) -> Message:
    """Merge `turn_messages`: clients may send reasoning, text and each call separately."""
    turn = Message("assistant", [])
    for message in turn_messages:
        turn.parts += filter(None, message.parts)
        for call in message.tool_calls:
            arguments = coerce_json_arguments(call.arguments)
            is_unchanged = arguments is call.arguments
            turn.tool_calls.append(call if is_unchanged else replace(call, arguments=arguments))
    turn.reasoning = "\n\n".join(
        [message.reasoning for message in turn_messages if message.reasoning]
    )
    return turn


def _normalize_turn(turn_messages: list[Message], following: list[Message]) -> list[Message]:
    """Return the merged assistant message, one result per call, then the rest of `following`."""
    if not turn_messages:
        return [*map(_normalize_unpaired_message, following)]
    turn = _merge_assistant_messages(turn_messages)
    if not turn.tool_calls:
        return [turn, *map(_normalize_unpaired_message, following)]
    calls = turn.tool_calls
    if len(calls) == len(following) == 1 and following[0].tool_call_id == calls[0].id != "":
        return [turn, *following]  # fast path for most turns of an agent
    indexes = _find_result_indexes(calls, following)
    if len({call.id for call in calls}) < len(calls):  # some clients reuse one id
        calls = [replace(call, id=f"{call.id}_{index}") for index, call in enumerate(calls)]
        turn = replace(turn, tool_calls=calls)
    results = [
        Message(
            "tool",
            [_MISSING_RESULT_PLACEHOLDER] if index is None else following[index].parts,
            tool_call_id=call.id,
        )
        for call, index in zip(calls, indexes, strict=True)
    ]
    used_indexes = set(indexes)
    remaining = (message for index, message in enumerate(following) if index not in used_indexes)
    return [
        turn,
        *results,
        *(
            _to_system_message(m) if _is_reminder(m) else _normalize_unpaired_message(m)
            for m in remaining
        ),
    ]


def _find_result_indexes(calls: list[ToolCall], following: list[Message]) -> list[int | None]:
    """Return the index in `following` of each call's result, or None where it has none."""
    result_indexes = [index for index, message in enumerate(following) if message.role == "tool"]
    by_id: dict[str, deque[int]] = {}
    for index in result_indexes:
        by_id.setdefault(following[index].tool_call_id, deque()).append(index)
    indexes = [by_id[call.id].popleft() if by_id.get(call.id) else None for call in calls]
    # If no id matches, the client generated its own result ids, so match by position.
    has_unrelated_ids = len(result_indexes) == len(calls) == indexes.count(None)
    return [*result_indexes] if has_unrelated_ids else indexes


def _normalize_unpaired_message(message: Message) -> Message:
    if message.role == "tool":  # its call is missing, or already has a result
        heading = f"Result of tool call {message.tool_call_id}".rstrip()
        return replace(message, role="user", parts=[f"{heading}:", *message.parts])
    return _to_system_message(message) if message.role == "system" else message


def _to_system_message(message: Message) -> Message:
    return Message("system", [*_iter_system_texts(message)])


def _is_reminder(message: Message) -> bool:
    are_reminders = (isinstance(part, str) and _REMINDER.fullmatch(part) for part in message.parts)
    return message.role == "user" and bool(message.parts) and all(are_reminders)

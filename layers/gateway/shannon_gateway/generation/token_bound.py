"""An upper bound on a prompt's token count. The overdraft limit relies on it never being too low.

A tighter bound lets an account run more concurrent requests. It assumes one token per byte of the
prompt, plus constants for the chat template's markup. tests/templates checks those constants
against the real templates.
"""

import re

import orjson

from shannon_gateway.backends import Prompt
from shannon_gateway.conversation import Tool, ToolCall, calculate_max_token_count
from shannon_gateway.search import MAX_RESULTS_TOKENS

_TEMPLATE_TOKENS = 768  # a default system prompt, the effort and the generation prompt
_TOOL_INSTRUCTION_TOKENS = 512  # a template's tool-calling instructions
_MESSAGE_TOKENS = 24
_PART_TOKENS = 2
_TOOL_TOKENS = 96
_SCHEMA_KEY_TOKENS = 16
_CALL_TOKENS = 64
_ARGUMENT_TOKENS = 32
# A template adds markup for each key, and expands exponents such as 1e15.
_KEY_OR_EXPONENT = re.compile(r'"\s*:|[eE](?<=\d.)')


def calculate_max_prompt_tokens(prompt: Prompt, context_window: int, *, has_search: bool) -> int:
    messages = prompt.messages
    parts = [part for message in messages for part in message.parts]
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) < len(parts):
        return context_window  # an attachment's size is unknown until it is read
    texts += [message.reasoning for message in messages if message.reasoning]
    calls = [call for message in messages for call in message.tool_calls]
    if sum(map(len, texts)) + sum(len(call.arguments) for call in calls) >= context_window:
        return context_window  # skip the detailed count for a long prompt
    tokens = _TEMPLATE_TOKENS + has_search * MAX_RESULTS_TOKENS
    tokens += _MESSAGE_TOKENS * len(messages) + _PART_TOKENS * len(parts)
    tokens += sum(map(calculate_max_token_count, texts))
    tokens += _calculate_max_call_tokens(calls)
    if prompt.tools:
        tokens += _TOOL_INSTRUCTION_TOKENS + sum(map(_calculate_max_tool_tokens, prompt.tools))
    return min(tokens, context_window)


def _calculate_max_call_tokens(calls: list[ToolCall]) -> int:
    """Return an upper bound on the token count of `calls`.

    Some templates repeat a call's name or id in its result, and add a space after each comma.
    """
    arguments = [call.arguments for call in calls]
    joined = "".join(arguments)
    markup = _ARGUMENT_TOKENS * _KEY_OR_EXPONENT.subn("", joined)[1] + joined.count(",")
    names = calculate_max_token_count("".join([call.name + call.id for call in calls]))
    return (
        _CALL_TOKENS * len(calls)
        + 2 * names
        + sum(map(calculate_max_token_count, arguments))
        + markup
    )


def _calculate_max_tool_tokens(tool: Tool) -> int:
    """Return an upper bound on the token count of `tool`.

    Some templates render the schema twice, and some prefix each line of the description.
    """
    text = orjson.dumps([tool.name, tool.description]).decode()
    schema = orjson.dumps(tool.parameters).decode()
    markup = _SCHEMA_KEY_TOKENS * schema.count('":') + 2 * text.count("\\n")
    return (
        _TOOL_TOKENS
        + calculate_max_token_count(text)
        + 2 * calculate_max_token_count(schema)
        + markup
    )

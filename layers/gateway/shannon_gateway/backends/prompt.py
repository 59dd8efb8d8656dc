"""Builds vLLM request bodies. Only the fields listed here are ever forwarded."""

import re
from dataclasses import dataclass, field

import orjson

from shannon_gateway.backends import grammar
from shannon_gateway.backends.chat_messages import build_chat_messages
from shannon_gateway.backends.families import DEFAULT_FAMILY, ModelFamily, sanitize_tool_name
from shannon_gateway.conversation import (
    Effort,
    JsonFormat,
    JsonObject,
    Message,
    NamedTool,
    Tool,
    ToolChoice,
)

MAX_PAYLOAD_BYTES = 6 * 2**20  # SageMaker's request size limit
_ENVELOPE_BYTES = 64 * 2**10  # the settings, and the JSON around each media part
_MIN_TOP_P = 1e-6  # vLLM rejects 0
_COMPOSITE_KEYWORDS = re.compile(rb'"(?:\$ref|anyOf|oneOf|allOf|const|prefixItems)":')


@dataclass(slots=True, kw_only=True)
class Prompt:
    """One backend-independent request to a model."""

    messages: list[Message]  # the output of `normalize_messages`
    continues_answer: bool = False  # whether the last message is a prefill
    tools: list[Tool]  # the tools to render in the prompt
    tool_choice: ToolChoice
    parallel_tool_calls: bool = True
    json_format: JsonFormat | None
    max_tokens: int  # includes reasoning tokens
    effort: Effort
    reasoning_budget_tokens: int
    temperature: float | None
    top_p: float | None
    seed: int | None
    sampling: JsonObject = field(default_factory=dict)  # extra options, by vLLM field name
    cache_salt: str
    adapter: str | None = None
    priority: int = 0  # vLLM schedules the lowest value first


def build_completion_body(prompt: Prompt, family: ModelFamily) -> JsonObject:
    options = {
        "temperature": prompt.temperature,
        "top_p": None if prompt.top_p is None else max(prompt.top_p, _MIN_TOP_P),
        "seed": prompt.seed,
        "parallel_tool_calls": False if prompt.tools and not prompt.parallel_tool_calls else None,
        "response_format": prompt.json_format
        and _build_response_format(prompt.json_format, prompt),
        "thinking_token_budget": prompt.reasoning_budget_tokens
        if family.supports_reasoning_budget
        else None,
    }
    return (
        _build_template_inputs(prompt, family)
        | _drop_none_values(options)
        | prompt.sampling
        | {
            "max_tokens": prompt.max_tokens,
            "stream": True,
            "stream_options": {"include_usage": True, "continuous_usage_stats": True},
        }
    )


def build_tokenize_body(prompt: Prompt, family: ModelFamily) -> JsonObject:
    """Return a body that is valid both for `/tokenize` and as a one-token completion."""
    return _build_template_inputs(prompt, family) | {"max_tokens": 1}


def calculate_available_media_bytes(prompt: Prompt) -> int:
    """Return the payload bytes that remain for media after the text of `prompt`."""
    text_bytes = len(orjson.dumps(build_tokenize_body(prompt, DEFAULT_FAMILY)))
    return MAX_PAYLOAD_BYTES - _ENVELOPE_BYTES - text_bytes


def _build_template_inputs(prompt: Prompt, family: ModelFamily) -> JsonObject:
    inputs: JsonObject = {
        "messages": list(
            build_chat_messages(prompt.messages, family, continues_answer=prompt.continues_answer)
        ),
        "cache_salt": prompt.cache_salt,
        **family.effort_fields[prompt.effort],
    }
    if prompt.continues_answer and family.supports_prefill:
        inputs |= {"continue_final_message": True, "add_generation_prompt": False}
    if prompt.tools:
        needs_strict = (
            prompt.json_format
            and family.needs_strict_tool_with_json
            and not any(tool.strict for tool in prompt.tools)
        )
        forced_strict_tool = prompt.tools[0] if needs_strict else None
        inputs["tools"] = [
            _serialize_tool(tool, family, is_strict=tool.strict or tool is forced_strict_tool)
            for tool in prompt.tools
        ]
        inputs["tool_choice"] = _serialize_tool_choice(prompt.tool_choice, family)
    return inputs


def _serialize_tool(tool: Tool, family: ModelFamily, *, is_strict: bool) -> JsonObject:
    parameters = tool.parameters or {"type": "object", "properties": {}}
    description = tool.description or ("" if family.needs_descriptions else tool.description)
    if not family.renders_full_schemas and _COMPOSITE_KEYWORDS.search(
        schema_json := orjson.dumps(parameters)
    ):
        description = (
            f"{description or ''} Arguments, as JSON Schema: {schema_json.decode()}".lstrip()
        )
    function = {
        "name": _get_tool_name(tool.name, family),
        "description": description,
        "parameters": grammar.sanitize_tool_schema(parameters) if is_strict else parameters,
        "strict": is_strict or None,
    }
    return {"type": "function", "function": _drop_none_values(function)}


def _serialize_tool_choice(choice: ToolChoice, family: ModelFamily) -> str | JsonObject:
    if isinstance(choice, NamedTool):
        return {"type": "function", "function": {"name": _get_tool_name(choice.name, family)}}
    return choice


def _get_tool_name(name: str, family: ModelFamily) -> str:
    return sanitize_tool_name(name) if family.needs_sanitized_names else name


def _build_response_format(json_format: JsonFormat, prompt: Prompt) -> JsonObject:
    if json_format.schema is None:
        return {"type": "json_object"}
    schema = grammar.sanitize_answer_schema(json_format.schema, has_tools=bool(prompt.tools))
    return {
        "type": "json_schema",
        "json_schema": {"name": json_format.name or "answer", "schema": schema},
    }


def _drop_none_values(fields: JsonObject) -> JsonObject:
    return {name: value for name, value in fields.items() if value is not None}

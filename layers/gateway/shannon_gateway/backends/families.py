"""Per-family differences in vLLM requests. A backend's parser names identify its model family."""

import re
from dataclasses import dataclass, replace
from zlib import crc32

from shannon_gateway import config
from shannon_gateway.conversation import Effort, JsonObject

_GPT_OSS = {"openai", "openai_gptoss"}
_QWEN_CODER = {"qwen3_coder", None}
_ALWAYS_REASONING = _GPT_OSS | {"minimax_m2_append_think", "muse", "muse_glimmer", "musespark1x"}
# These parsers define no end-of-reasoning token, so vLLM rejects a reasoning budget.
_NO_BUDGET = _ALWAYS_REASONING | {
    None,
    "deepseek_v3",
    "granite",
    "hunyuan_a13b",
    "poolside_v1",
}
# vLLM renders these prompts in code, without a template, and that code supports no prefill.
_NO_TEMPLATE = _GPT_OSS | {"deepseek_v32", "deepseek_v4", "deepseek_v41", "inkling", "kimi_k3"}
# Reasoning parsers that classify the output after a prefill as answer text, not as reasoning.
_SUPPORTS_PREFILL = {None, "gemma4", "glm45", "glm47", "mistral", "nemotron_v3", "qwen3"}
# Reasoning parsers of models whose templates always drop earlier reasoning at a user message.
_DROPS_PAST_REASONING = {"gemma4", "minimax_m2", "qwen3"}
# Each template reads one of these options, and vLLM filters out the others.
_KEEP_REASONING = {
    "preserve_thinking": True,
    "clear_thinking": False,
    "truncate_history_thinking": False,
    "drop_thinking": False,
}
# Substitutes for effort levels that a template rejects. Qwen3.8 has no "high": the equivalent level
# is its default, so None omits the field.
_EFFORT_SUBSTITUTES: dict[str | None, dict[Effort, str | None]] = {
    "deepseek_v41": {"medium": "low"},
    "kimi_k3": {"medium": "low"},
    "qwen3": {"high": None},
}
_SAFE_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass(frozen=True, slots=True)
class ModelFamily:
    """The prompt format requirements of one model family."""

    supports_reasoning_budget: bool
    supports_past_reasoning: bool
    effort_fields: dict[Effort, JsonObject]
    call_id_format: str | None  # set if the model sees call ids and requires one format
    supports_prefill: bool
    merges_system_into_results: bool  # appends a system message to the preceding tool result
    splits_text_from_calls: bool  # else the template renders the text after the results
    needs_sanitized_names: bool
    needs_descriptions: bool  # else the template prints "None" for a tool without one
    renders_full_schemas: bool  # else the template renders only types, properties and items
    # vLLM allows tool calls together with `response_format` only if some tool is strict.
    needs_strict_tool_with_json: bool = True
    supports_user_after_tool: bool = True  # else an assistant message must separate them


def get_model_family(backend: config.BackendConfig) -> ModelFamily:
    parsers = _get_parser_names(backend)
    call_id_format = None
    if "mistral" in parsers:
        call_id_format = "{number:09}"
    elif parsers & {"kimi_k2", "kimi_k3"}:
        call_id_format = "functions.{name:.128}:{number}"  # each result repeats the name
    efforts: tuple[Effort, ...] = ("off", "low", "medium", "high")
    return ModelFamily(
        supports_reasoning_budget=backend.reasoning_parser not in _NO_BUDGET,
        supports_past_reasoning=parsers != {"mistral", None},
        effort_fields={
            effort: _build_effort_fields(effort, parsers, backend) for effort in efforts
        },
        call_id_format=call_id_format,
        supports_prefill=backend.reasoning_parser in _SUPPORTS_PREFILL
        and not parsers & _NO_TEMPLATE,
        merges_system_into_results=backend.reasoning_parser in _DROPS_PAST_REASONING,
        splits_text_from_calls="gemma4" in parsers,
        needs_sanitized_names="mistral" in parsers,
        needs_descriptions=bool(parsers & {"gemma4", "nemotron_v3"}) or parsers == _QWEN_CODER,
        renders_full_schemas=not parsers & {"gemma4", *_GPT_OSS},
    )


def is_always_reasoning(backend: config.BackendConfig) -> bool:
    """Return whether no template option or budget can disable reasoning on `backend`."""
    return not _ALWAYS_REASONING.isdisjoint(_get_parser_names(backend))


def sanitize_tool_name(name: str) -> str:
    """Return `name` as at most 64 letters, digits, underscores and hyphens.

    A changed name keeps its end, which describes the tool, and gets a checksum to stay unique.
    """
    if _SAFE_TOOL_NAME.fullmatch(name):
        return name
    return f"{re.sub('[^A-Za-z0-9_-]', '_', name[-55:])}_{crc32(name.encode()):08x}"


def _get_parser_names(backend: config.BackendConfig) -> set[str | None]:
    return {backend.tool_parser, backend.reasoning_parser}


def _build_effort_fields(
    effort: Effort, parsers: set[str | None], backend: config.BackendConfig
) -> JsonObject:
    is_thinking = effort != "off"
    if parsers & _GPT_OSS:  # it has no template, and always reasons
        return {"reasoning_effort": effort if is_thinking else "low"}
    if "mistral" in parsers:  # its tokenizer rejects template arguments, and has two efforts
        level = "high" if is_thinking else "none"
        return {"reasoning_effort": level} if backend.reasoning_parser else {}
    # /tokenize reads the effort only from the kwargs. The option's name varies by template.
    kwargs: JsonObject = {"enable_thinking": is_thinking, "thinking": is_thinking}
    if is_thinking and (
        supported_level := _EFFORT_SUBSTITUTES.get(backend.reasoning_parser, {}).get(effort, effort)
    ):
        kwargs["reasoning_effort"] = supported_level
    if backend.reasoning_parser not in (None, "poolside_v1"):  # Laguna always keeps reasoning
        kwargs |= _KEEP_REASONING
    return {"chat_template_kwargs": kwargs}


# Used for servers other than vLLM, and for size estimates.
DEFAULT_FAMILY = replace(
    get_model_family(config.BackendConfig(context_window=1)), supports_prefill=False
)

"""Applies a model's profile to a request: drops ignored fields and clamps the others."""

from dataclasses import replace
from typing import TypeVar
from zlib import crc32

import orjson

from shannon_gateway import errors
from shannon_gateway.backends import is_always_reasoning
from shannon_gateway.config import GatewayConfig, Model, Profile
from shannon_gateway.conversation import (
    DEFAULT_TEMPERATURE,
    DEFAULT_TOP_P,
    EFFORTS,
    Effort,
    JsonObject,
    NamedTool,
    Request,
)

MAX_STOP_CHARACTERS = 1024
MAX_BIASED_TOKENS = 1024
_MAX_STOP_STRINGS = 4
# The (minimum, maximum) of each option that is forwarded only if the client set it.
_RANGES = {
    "top_k": (0, 2**31 - 1),
    "min_p": (0.0, 1.0),
    "presence_penalty": (-2.0, 2.0),
    "frequency_penalty": (-2.0, 2.0),
    "repetition_penalty": (0.01, 2.0),
}
_Number = TypeVar("_Number", int, float)


def apply_profile(request: Request, model_id: str, model: Model, config: GatewayConfig) -> Request:
    profile = config.profiles[model.profile]
    applies = profile.applies
    keeps_choice = request.tools and ("tool_choice" in applies or request.tool_choice == "none")
    effective_request = replace(
        request,
        temperature=_resolve_temperature(request, profile),
        top_p=_resolve_top_p(request) if "top_p" in applies else None,
        seed=_resolve_seed(request, model_id, profile) if "seed" in applies else None,
        logit_bias=_resolve_logit_bias(request.logit_bias) if "logit_bias" in applies else None,
        stop=_resolve_stop_strings(request.stop) if "stop" in applies else [],
        tool_choice=request.tool_choice if keeps_choice else "auto",
        parallel_tool_calls=request.parallel_tool_calls or "parallel_tool_calls" not in applies,
        web_search=request.web_search and "web_search" in applies,
    )
    for name, (minimum, maximum) in _RANGES.items():
        if (value := getattr(request, name)) is not None:
            setattr(
                effective_request, name, clamp(value, minimum, maximum) if name in applies else None
            )
    _validate_tool_choice(effective_request)
    effective_request.continues_answer = _should_continue_answer(effective_request)
    effective_request.effort = _resolve_effort(effective_request, model, config)
    return effective_request


def get_sampling_options(effective_request: Request) -> JsonObject:
    names = (*_RANGES, "logit_bias")
    return {
        name: value for name in names if (value := getattr(effective_request, name)) is not None
    }


def clamp(value: _Number, minimum: _Number, maximum: _Number) -> _Number:
    return min(max(value, minimum), maximum)


def _resolve_temperature(request: Request, profile: Profile) -> float | None:
    if request.temperature is not None and "temperature" in profile.applies:
        return clamp(request.temperature, 0.0, 2.0)
    return DEFAULT_TEMPERATURE if profile.fixes_temperature else None


def _resolve_top_p(request: Request) -> float:
    return DEFAULT_TOP_P if request.top_p is None else clamp(request.top_p, 0.0, 1.0)


def _resolve_seed(request: Request, model_id: str, profile: Profile) -> int | None:
    if request.seed is not None:  # the backend accepts 63 bits, and treats -1 as "no seed"
        return request.seed if 0 <= request.seed < 2**63 else crc32(b"%d" % request.seed)
    if profile.random_seeds:
        return None
    # Hash only the length and both ends: enough to distinguish turns, in constant time.
    messages = request.messages
    return crc32(orjson.dumps([model_id, len(messages), messages[0], messages[-1]]))


def _resolve_logit_bias(biases: dict[str, float] | None) -> dict[str, float] | None:
    if not biases:
        return None
    if len(biases) > MAX_BIASED_TOKENS:
        raise errors.make_invalid_request_error(
            f"logit_bias has {len(biases):,} tokens; the limit is {MAX_BIASED_TOKENS:,}"
        )
    for token in biases:
        if not (token.isascii() and token.isdigit() and len(token) < 10):
            raise errors.make_invalid_request_error(
                f"logit_bias: '{errors.truncate_text(token)}' is not a token id"
            )
    return {token: clamp(bias, -100.0, 100.0) for token, bias in biases.items()}


def _resolve_stop_strings(stop: list[str]) -> list[str]:
    stop_strings = [text for text in stop[:_MAX_STOP_STRINGS] if text]
    if (length := max(map(len, stop_strings), default=0)) > MAX_STOP_CHARACTERS:
        raise errors.make_invalid_request_error(
            f"A stop string may have at most {MAX_STOP_CHARACTERS:,} characters; got {length:,}"
        )
    return stop_strings


def _validate_tool_choice(request: Request) -> None:
    choice = request.tool_choice
    if isinstance(choice, NamedTool) and all(tool.name != choice.name for tool in request.tools):
        name = errors.truncate_text(choice.name)
        raise errors.make_invalid_request_error(
            f"tool_choice names '{name}', which is not in tools"
        )


def _should_continue_answer(request: Request) -> bool:
    last = request.messages[-1]
    has_prefill = last.role == "assistant" and not last.tool_calls and bool(last.text.strip())
    # Constrained decoding would ignore the prefill and start a second value after it.
    is_unconstrained = not request.json_format and request.tool_choice in ("auto", "none")
    return request.continues_answer and has_prefill and is_unconstrained


def _resolve_effort(request: Request, model: Model, config: GatewayConfig) -> Effort:
    effort = (
        "off" if request.continues_answer else _get_requested_effort(request, model.profile, config)
    )
    return (
        "low" if effort == "off" and is_always_reasoning(config.backends[model.backend]) else effort
    )


def _get_requested_effort(request: Request, profile_name: str, config: GatewayConfig) -> Effort:
    profile = config.profiles[profile_name]
    if "effort" not in profile.applies:
        return profile.effort
    if request.effort is not None:
        return EFFORTS[request.effort]
    if (requested_tokens := request.reasoning_budget_tokens) is not None:
        budgets = config.reasoning_budgets.get_budgets_by_effort()
        return next(
            (effort for effort, tokens in budgets.items() if tokens >= requested_tokens), "high"
        )
    return profile.effort

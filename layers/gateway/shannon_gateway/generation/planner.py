"""Validates a request and applies its model's profile to create a `GenerationPlan`. No I/O."""

from dataclasses import dataclass
from hashlib import sha256

import orjson

from shannon_gateway import errors
from shannon_gateway.backends import Prompt, inline_tool_schema_refs
from shannon_gateway.config import MIN_ANSWER_TOKENS, GatewayConfig, Model, Profile
from shannon_gateway.conversation import (
    EFFORTS,
    JsonFormat,
    Message,
    Request,
    SearchTool,
)
from shannon_gateway.generation import attachments, message_normalizer, token_bound
from shannon_gateway.generation.message_normalizer import find_attachments
from shannon_gateway.generation.sampling_params import apply_profile, clamp, get_sampling_options

MAX_TOKENS = 65_536
_NO_CALLS_INSTRUCTION = "No tool can be called in this turn. Answer in text."


@dataclass(slots=True, kw_only=True)
class GenerationPlan:
    """Everything derived from a request before tokens are reserved or any I/O is done."""

    model_id: str
    model: Model  # its `backend` is the canary's if that serves this conversation
    profile: Profile
    effective_request: Request  # the applied settings, which a response may echo
    prompt: Prompt
    max_prompt_tokens: int
    worst_case_cost: int  # in balance tokens
    stream: bool
    reserved_tokens: int
    is_billed_per_call: bool
    max_answer_tokens: int  # excludes reasoning tokens
    stop_strings: list[str]
    has_attachments: bool
    search: SearchTool | None
    search_cost: int  # in balance tokens; included in `reserved_tokens` and `worst_case_cost`


def create_plan(
    request: Request, model_id: str, config: GatewayConfig, account_id: str
) -> GenerationPlan:
    model = config.models[model_id]
    if model.canary and _calculate_percentile(request, model_id, account_id) < model.canary.percent:
        model = model.model_copy(update={"backend": model.canary.backend})
    profile = config.profiles[model.profile]
    _validate_request(request, model_id, config)
    messages = attachments.validate_attachments(
        request.messages, model_id, config.get_accepted_features(model)
    )
    _validate_user_text(request, profile)
    effective_request = apply_profile(request, model_id, model, config)
    reserved_tokens = calculate_reserved_tokens(request, profile)
    max_answer_tokens = _calculate_max_answer_tokens(
        request.extended_max_tokens or reserved_tokens, model, profile
    )
    effective_request.max_tokens = max_answer_tokens
    prompt = _build_prompt(
        effective_request, messages, max_answer_tokens, model, config, account_id
    )
    search = effective_request.search_tool or (
        SearchTool() if effective_request.web_search else None
    )
    context_window = max(
        config.backends[name].context_window for name in (model.backend, *model.fallbacks)
    )
    max_prompt_tokens = token_bound.calculate_max_prompt_tokens(
        prompt, context_window, has_search=search is not None
    )
    max_cost = config.calculate_cost(
        model, uncached=max_prompt_tokens, cached=0, output=prompt.max_tokens
    )
    search_cost = config.search_cost if search else 0
    # A coder call reserves no balance, so it cannot pay for a search.
    is_billed_per_call = profile.billed_by_calls and request.allows_call_billing and not search_cost
    return GenerationPlan(
        model_id=model_id,
        model=model,
        profile=profile,
        effective_request=effective_request,
        prompt=prompt,
        max_prompt_tokens=max_prompt_tokens,
        worst_case_cost=0 if is_billed_per_call else max_cost + search_cost,
        stream=request.stream,
        reserved_tokens=reserved_tokens + search_cost,
        is_billed_per_call=is_billed_per_call,
        max_answer_tokens=max_answer_tokens,
        stop_strings=effective_request.stop,
        has_attachments=bool(find_attachments(prompt.messages)),
        search=search,
        search_cost=search_cost,
    )


def calculate_reserved_tokens(request: Request, profile: Profile) -> int:
    requested_tokens = (
        profile.default_max_tokens if request.max_tokens is None else request.max_tokens
    )
    return clamp(requested_tokens, 1, MAX_TOKENS)


def _calculate_percentile(request: Request, model_id: str, account_id: str) -> float:
    """Return the conversation's fixed number in [0, 100), to compare with `canary.percent`.

    It hashes the first user message, which every turn repeats. Clients vary the system prompt.
    """
    text = next((message.text for message in request.messages if message.role == "user"), "")
    digest = sha256(f"{account_id} {model_id} {text}".encode(errors="replace")).digest()
    return int.from_bytes(digest[:4]) * 100 / 2**32


def _validate_request(request: Request, model_id: str, config: GatewayConfig) -> None:
    if request.json_format and "response_format" not in config.get_accepted_features(
        config.models[model_id]
    ):
        raise errors.make_invalid_request_error(f"{model_id} does not accept response_format")
    if request.effort is not None and request.effort not in EFFORTS:
        raise errors.make_invalid_request_error(
            f"unknown reasoning effort '{errors.truncate_text(request.effort)}'; "
            "expected off, low, medium or high"
        )


def _validate_user_text(request: Request, profile: Profile) -> None:
    needs_text = profile.needs_user_text and not request.tools
    user_texts = (message.text for message in request.messages if message.role == "user")
    if not request.messages or (needs_text and not any(map(str.strip, user_texts))):
        raise errors.make_no_user_message_error()


def _calculate_max_answer_tokens(requested_tokens: int, model: Model, profile: Profile) -> int:
    if profile.max_tokens_cuts == "nothing":
        return model.max_output_tokens
    min_tokens = MIN_ANSWER_TOKENS if profile.max_tokens_cuts == "answer" else 1
    return clamp(requested_tokens, min_tokens, model.max_output_tokens)


def _build_prompt(
    effective_request: Request,
    messages: list[Message],
    max_answer_tokens: int,
    model: Model,
    config: GatewayConfig,
    account_id: str,
) -> Prompt:
    effort = EFFORTS[effective_request.effort or "off"]
    budget = config.reasoning_budgets.get_budgets_by_effort()[effort]
    limits_answer_only = config.profiles[model.profile].max_tokens_cuts == "answer"
    return Prompt(
        messages=_build_messages(effective_request, messages, model),
        continues_answer=effective_request.continues_answer,
        # A model calls tools that are in its prompt, and with "none" vLLM then drops the call.
        tools=[]
        if effective_request.tool_choice == "none"
        else inline_tool_schema_refs(effective_request.tools),
        tool_choice=effective_request.tool_choice,
        parallel_tool_calls=effective_request.parallel_tool_calls,
        json_format=effective_request.json_format,
        max_tokens=min(
            max_answer_tokens + (budget if limits_answer_only else 0),
            config.backends[model.backend].context_window,
        ),
        effort=effort,
        reasoning_budget_tokens=budget,
        temperature=effective_request.temperature,
        top_p=effective_request.top_p,
        seed=effective_request.seed,
        sampling=get_sampling_options(effective_request),
        cache_salt=sha256(account_id.encode()).hexdigest(),
        adapter=model.adapter,
    )


def _build_messages(
    effective_request: Request, messages: list[Message], model: Model
) -> list[Message]:
    normalized = message_normalizer.normalize_messages(
        messages, model.system_prompt, _build_format_instruction(effective_request.json_format)
    )
    if not normalized:
        raise errors.make_no_user_message_error()
    forbids_calls = (
        effective_request.tool_choice == "none" and not effective_request.continues_answer
    )
    # The model would imitate earlier tool calls.
    if forbids_calls and any(message.tool_calls for message in normalized):
        normalized.append(Message("system", [_NO_CALLS_INSTRUCTION]))
    return normalized


def _build_format_instruction(json_format: JsonFormat | None) -> str:
    """Return a prompt instruction with the schema of `json_format`, or "" if it has none.

    vLLM constrains decoding to the schema, but does not add it to the prompt.
    """
    if json_format is None or json_format.schema is None:
        return ""
    schema = orjson.dumps(json_format.schema).decode()
    instruction = f"Give your final answer as JSON that follows this JSON Schema:\n{schema}"
    return f"{instruction}\n{json_format.description}" if json_format.description else instruction

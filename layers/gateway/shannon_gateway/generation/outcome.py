"""Classifies how a request ended, which determines its status and who pays for it. No I/O.

An answer is charged. A failure of the gateway or of a backend is waived. Any other ending is one
that a client can provoke, so it is waivable: free only within the account's daily waiver limit.
"""

from dataclasses import replace

from shannon_gateway import errors
from shannon_gateway.backends import (
    BackendError,
    FirstTokenTimeoutError,
    NoReplicaError,
    OverloadedError,
)
from shannon_gateway.events import Usage
from shannon_gateway.generation.planner import GenerationPlan
from shannon_gateway.generation.result import AttemptLog, Billing, FinalOutput, GenerationResult
from shannon_gateway.generation.usage_counter import estimate_prompt_tokens
from shannon_gateway.generation.watchdog import Interruption

_WAIVABLE_CAUSES = frozenset({"client_timeout", "context_length", "invalid_request"})
# A prompt that no model processed was still parsed or tokenized, which costs far less.
_MAX_UNPROCESSED_PROMPT_TOKENS = 1000


def build_result(
    plan: GenerationPlan,
    attempt_log: AttemptLog,
    usage: Usage,
    final_output: FinalOutput,
    interruption: Interruption | None,
) -> GenerationResult:
    """Return the result of a generation that finished, or was stopped by `interruption`."""
    if interruption in ("abandoned", "cancelled") and not usage.total_tokens:
        return GenerationResult(
            status=interruption,
            billing="waivable",
            attempt_log=attempt_log,
            usage=_estimate_unreported_usage(plan, attempt_log.is_prompt_pending),
            error=errors.make_cancelled_error() if interruption == "cancelled" else None,
        )
    result = GenerationResult(
        status=interruption or ("cut" if final_output.reason == "length" else "completed"),
        billing="charged",
        attempt_log=attempt_log,
        usage=usage,
        final_output=None if interruption == "abandoned" else final_output,
    )
    if final_output.has_answer or interruption in ("abandoned", "cancelled"):
        return result
    usage = usage if usage.total_tokens else _estimate_unreported_usage(plan, True)
    result_without_answer = replace(result, usage=usage)
    if interruption == "timed_out" or attempt_log.ended_reasoning:
        return _replace_with_error(result_without_answer, errors.make_deadline_error(), "waivable")
    if plan.prompt.tool_choice == "none" and final_output.reason == "stop":
        error = errors.make_backend_error(plan.profile.failure_status)  # a forbidden tool call
        return _replace_with_error(result_without_answer, error, "waivable")
    if _is_truncated_by_client(plan, final_output):
        return result
    # An empty response is not an error: an agent may be done.
    return replace(result_without_answer, status="failed", billing="waivable")


def build_error_result(
    plan: GenerationPlan, attempt_log: AttemptLog, usage: Usage, error: Exception
) -> GenerationResult:
    """Return the result for `error`, with a backend error mapped to an `ApiError`."""
    if isinstance(error, NoReplicaError):
        error = errors.make_model_starting_error()
    elif isinstance(error, FirstTokenTimeoutError):
        error = errors.make_overloaded_error("first_token")
    elif isinstance(error, OverloadedError):
        error = errors.make_overloaded_error("overloaded")
    elif isinstance(error, BackendError):
        error = errors.make_backend_error(plan.profile.failure_status)
    api_error = errors.to_api_error(error)
    is_waivable = api_error.cause in _WAIVABLE_CAUSES
    if is_waivable and not usage.total_tokens:
        is_processed = attempt_log.is_prompt_pending and api_error.cause == "client_timeout"
        usage = _estimate_unreported_usage(plan, is_processed)
    return GenerationResult(
        status=api_error.outcome,
        billing="waivable" if is_waivable else "waived",
        attempt_log=attempt_log,
        usage=usage,
        error=error,
    )


def build_render_error_result(result: GenerationResult, error: Exception) -> GenerationResult:
    """Return the result that replaces `result` if rendering its final events raises `error`."""
    return _replace_with_error(result, error, "waived")


def build_schema_violation_result(result: GenerationResult, violation: str) -> GenerationResult:
    """Return the result that replaces `result` if its output violates the client's schema."""
    return _replace_with_error(result, errors.make_schema_violation_error(violation), "waivable")


def _replace_with_error(
    result: GenerationResult, error: Exception, billing: Billing
) -> GenerationResult:
    return replace(result, status="failed", billing=billing, final_output=None, error=error)


def _is_truncated_by_client(plan: GenerationPlan, final_output: FinalOutput) -> bool:
    """Return whether the client's token limit truncated output that the client requested."""
    has_unrequested_reasoning = final_output.has_reasoning and plan.prompt.effort == "off"
    is_truncated = final_output.reason == "length" and final_output.has_output
    return is_truncated and not has_unrequested_reasoning


def _estimate_unreported_usage(plan: GenerationPlan, is_processed: bool) -> Usage:
    """Return the usage of a request that ended before any backend reported progress."""
    tokens = estimate_prompt_tokens(plan)
    return Usage(tokens if is_processed else min(tokens, _MAX_UNPROCESSED_PROMPT_TOKENS))

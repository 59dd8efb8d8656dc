"""Prices a `GenerationResult`, and splits its cost into what is charged and what is waived."""

from collections.abc import Callable

from shannon_gateway import errors
from shannon_gateway.config import GatewayConfig
from shannon_gateway.events import Usage
from shannon_gateway.generation.planner import GenerationPlan
from shannon_gateway.generation.result import GenerationResult
from shannon_gateway.ledger import Outcome


def calculate_outcome(
    config: GatewayConfig,
    plan: GenerationPlan,
    result: GenerationResult,
    request_waiver: Callable[[int], bool],
) -> Outcome:
    """Return the `Outcome` to settle. Call `request_waiver` at most once, with the waivable cost.

    A discarded attempt is waivable even if its retry is charged.
    """
    status, usage = result.status, result.usage
    search_cost = calculate_search_cost(plan, result)
    cost = _calculate_token_cost(config, plan, usage) + search_cost
    discarded_cost = _calculate_token_cost(config, plan, result.discarded_usage)
    total_cost = cost + discarded_cost
    if result.billing == "waived" or (result.billing == "waivable" and request_waiver(total_cost)):
        return Outcome(status, usage, 0, waived_cost=total_cost, is_waived=True)
    is_denied = result.billing == "waivable" or (
        discarded_cost > 0 and not request_waiver(discarded_cost)
    )
    charged_cost = total_cost if is_denied else cost
    if discarded_cost:  # the overdraft limit assumes the worst case of one attempt
        charged_cost = min(charged_cost, plan.worst_case_cost)
    return Outcome(
        status,
        usage,
        0 if plan.is_billed_per_call else charged_cost,
        waived_cost=0 if is_denied else discarded_cost,
        is_charged=is_denied,
        search_cost=search_cost,
    )


def calculate_search_cost(plan: GenerationPlan, result: GenerationResult) -> int:
    has_failed = isinstance(result.error, errors.ApiError) and result.error.cause == "search"
    return plan.search_cost if result.attempt_log.has_called_search and not has_failed else 0


def calculate_paid_media_seconds(config: GatewayConfig, outcome: Outcome) -> float:
    """Return the time in the media function that costs as much as the tokens that are charged."""
    from shannon_gateway.attachments.limits import USD_PER_SECOND  # lazy: most requests skip it

    token_cost = outcome.cost - outcome.search_cost if outcome.is_billable else 0
    usd = token_cost * config.billing.usd_per_million_balance_tokens / 10**6
    return float(usd) / USD_PER_SECOND


def _calculate_token_cost(config: GatewayConfig, plan: GenerationPlan, usage: Usage) -> int:
    if not usage.total_tokens:
        return 0
    return config.calculate_cost(
        plan.model,
        uncached=usage.prompt_tokens - usage.cached_tokens,
        cached=usage.cached_tokens,
        output=usage.completion_tokens,
    )

"""Notices that tell a user why, and until when, their quota rejects requests or is low."""

from dataclasses import dataclass

from markupsafe import Markup

from shannon_console.context import get_context
from shannon_console.formatting import format_count, format_timestamp
from shannon_gateway.config import Plan
from shannon_gateway.conversation import JsonObject
from shannon_gateway.utc_days import DAY_SECONDS

_LOW_QUOTA_DIVISOR = 10  # a quota below a tenth of the daily allowance is low
_LOW_RESERVATION_COUNT = 10  # so is a balance below this many default reservations
_MAX_DAYS_SHOWN = 3650


@dataclass(frozen=True)
class Notice:
    """A quota warning. The template appends a hint on how to get more credit."""

    title: str
    text: Markup
    is_blocking: bool = True


def build_notices(account: JsonObject) -> list[Notice]:
    plan = get_context().config.plans.get(account["plan"]) or Plan()
    return [
        notice
        for notice in (
            _build_balance_notice(account, plan),
            _build_coder_calls_notice(account, plan),
        )
        if notice
    ]


def _build_balance_notice(account: JsonObject, plan: Plan) -> Notice | None:
    balance, required_tokens = account["balance"], get_default_reservation()
    available_tokens = balance - account["reserved"]
    rule = (
        f"Each call reserves its max_tokens, which is {format_count(required_tokens)} "
        "unless it sets one"
    )
    if balance <= 0:
        debt = (
            f"You are overdrawn by {format_count(-balance)} tokens: a call cost more than was left."
        )
        reason = debt if balance else "Your balance is empty."
        return Notice(
            "Calls are being refused",
            reason + _describe_recovery_time(account, plan, required_tokens),
        )
    if balance < required_tokens:
        reason = (
            f"{rule}, and you have {format_count(balance)}. "
            "Only calls that set it that low are accepted."
        )
        return Notice(
            "Calls are being refused",
            reason + _describe_recovery_time(account, plan, required_tokens),
        )
    if available_tokens < required_tokens:
        reason = (
            f"{rule}. Calls that are running have reserved "
            f"{format_count(account['reserved'])} of your "
            f"{format_count(balance)} tokens, and give back what they did not use when they end."
        )
        return Notice("New calls are being refused for now", Markup.escape(reason))
    has_full_allowance = 0 < plan.daily_tokens <= balance
    if (
        balance
        < max(plan.daily_tokens // _LOW_QUOTA_DIVISOR, _LOW_RESERVATION_COUNT * required_tokens)
        and not has_full_allowance
    ):
        reason = (
            f"You have {format_count(balance)} tokens. {rule}, and is refused if you have less."
        )
        renewal = Markup(" Your allowance renews on {}.").format(
            format_timestamp(account["resets_at"])
        )
        text = reason + (renewal if plan.daily_tokens else Markup())
        return Notice("Your balance is running low", text, is_blocking=False)
    return None


def _describe_recovery_time(account: JsonObject, plan: Plan, required_tokens: int) -> Markup:
    """Return a sentence that says when the allowance of `plan` will cover `required_tokens`.

    Each day's allowance repays negative credit first, and its remainder expires at midnight UTC.
    """
    if not plan.daily_tokens:
        return Markup(" Your plan has no daily allowance, so this lasts until credit is added.")
    deficit = min(required_tokens, plan.daily_tokens) - min(0, account["credit"])
    day_count = -(-deficit // plan.daily_tokens)
    if day_count > _MAX_DAYS_SHOWN:
        return Markup(" This lasts until credit is added.")
    recovery_time = format_timestamp(account["resets_at"] + (day_count - 1) * DAY_SECONDS)
    if plan.daily_tokens + max(0, account["credit"]) < required_tokens:
        return Markup(" Your allowance renews on {}, but is below that default too.").format(
            recovery_time
        )
    return Markup(" Your daily allowance puts this right on {}.").format(recovery_time)


def _build_coder_calls_notice(account: JsonObject, plan: Plan) -> Notice | None:
    config, remaining_calls = get_context().config, account["coder_calls"]
    coder_model_ids = [
        model_id
        for model_id in get_context().model_ids
        if config.profiles[config.models[model_id].profile].billed_by_calls
    ]
    if (
        not (coder_model_ids and plan.daily_coder_calls)
        or remaining_calls > plan.daily_coder_calls // _LOW_QUOTA_DIVISOR
    ):
        return None
    text = Markup(
        "{} {} refused on Chat Completions until {}. Other models and formats spend tokens instead."
    ).format(
        f"You have {format_count(remaining_calls)} left. After that, calls to"
        if remaining_calls
        else "Calls to",
        f"{', '.join(coder_model_ids)} are",
        format_timestamp(account["resets_at"]),
    )
    title = (
        "Your coder calls are running low" if remaining_calls else "Today's coder calls are spent"
    )
    return Notice(title, text, is_blocking=not remaining_calls)


def get_default_reservation() -> int:
    config = get_context().config
    return config.profiles[config.models[get_context().default_model].profile].default_max_tokens

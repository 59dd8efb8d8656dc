"""The models and pricing page, derived from each model's configured profile and price."""

from contextlib import suppress
from dataclasses import dataclass

from flask import Blueprint, render_template
from werkzeug.exceptions import Forbidden

from shannon_console.context import get_context
from shannon_console.formatting import format_count
from shannon_console.sessions import load_session_account
from shannon_gateway import errors, model_list
from shannon_gateway.config import MIN_ANSWER_TOKENS, Model, Profile
from shannon_gateway.conversation import JsonObject

routes = Blueprint("pricing", __name__)


@dataclass(frozen=True)
class CostExample:
    """Token counts of an example request, and its cost in balance tokens."""

    uncached_tokens: int
    cached_tokens: int
    reasoning_tokens: int
    answer_tokens: int
    cost: int


@routes.get("/models")
def show_models_page() -> str:
    account = None
    # The page is public, and must render if the ledger is unavailable.
    with suppress(errors.ApiError, Forbidden):
        account = load_session_account()
    models = [entry | _get_billing_details(entry["id"]) for entry in list_published_models()]
    return render_template("models.html", models=models, current_plan=account and account["plan"])


def list_published_models() -> list[JsonObject]:
    """Return the `GET /v1/models` entry of each published model, plus its profile's fields."""
    config, entries = get_context().config, []
    for model_id in get_context().model_ids:
        model = config.models[model_id]
        profile = config.profiles[model.profile]
        entry = model_list.build_model_entry(config, model_id)
        ignored_parameters = set() if entry["features"]["reasoning_effort"] else {"effort"}
        profile_fields = {
            "tier": profile.tier,
            "applies": sorted(profile.applies - ignored_parameters),
            "billed_by_calls": profile.billed_by_calls,
            "default_max_tokens": profile.default_max_tokens,
            "max_tokens_rule": describe_max_tokens_rule(model, profile),
        }
        entries.append(entry | profile_fields)
    return entries


def describe_max_tokens_rule(model: Model, profile: Profile) -> str:
    match profile.max_tokens_cuts:
        case "reply":
            return "It cuts the reply, reasoning included."
        case "answer":
            return (
                "It cuts the answer only, and reasoning comes on top. "
                f"Less than {format_count(MIN_ANSWER_TOKENS)} counts as "
                f"{format_count(MIN_ANSWER_TOKENS)}."
            )
        case "nothing":
            return (
                "It does not cut the reply, which may run to "
                f"{format_count(model.max_output_tokens)} tokens and is charged in full."
            )


def _get_billing_details(model_id: str) -> JsonObject:
    model = get_context().config.models[model_id]
    profile = get_context().config.profiles[model.profile]
    return {
        "has_system_prompt": bool(model.system_prompt),
        "reasoning_rule": _describe_reasoning_rule(profile),
        "example": _build_cost_example(model, profile),
    }


def _describe_reasoning_rule(profile: Profile) -> str:
    budget = get_context().config.reasoning_budgets.get_budgets_by_effort()[profile.effort]
    default_rule = (
        f"It reasons for up to {format_count(budget)} tokens" if budget else "It does not reason"
    )
    if "effort" in profile.applies:
        return f"{default_rule} unless you set another effort. Reasoning is charged as output."
    return f"{default_rule}, which are charged as output." if budget else f"{default_rule}."


def _build_cost_example(model: Model, profile: Profile) -> CostExample:
    cached = 8000 if model.price.cached_input < model.price.input else 0
    uncached, reasoning, answer = 2000, 0 if profile.effort == "off" else 700, 300
    cost = get_context().config.calculate_cost(
        model, uncached=uncached, cached=cached, output=reasoning + answer
    )
    return CostExample(uncached, cached, reasoning, answer, cost)

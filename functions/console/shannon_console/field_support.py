"""Describes which models support a request field, from its `x-needs` OpenAPI extension."""

from collections import defaultdict

from shannon_console.context import get_context
from shannon_console.pricing import describe_max_tokens_rule
from shannon_gateway.config import Model


def describe_model_support(feature: str | None) -> list[str]:
    """Return Markdown sentences that say which published models support `feature`.

    A `feature` of None means that the field behaves the same on every model.
    """
    if feature is None:
        return []
    config = get_context().config
    published = {model_id: config.models[model_id] for model_id in get_context().model_ids}
    if feature == "max_tokens":
        by_rule = defaultdict(list)
        for model_id, model in published.items():
            by_rule[describe_max_tokens_rule(model, config.profiles[model.profile])].append(
                model_id
            )
        return [f"On {_format_model_ids(model_ids)}: {rule}" for rule, model_ids in by_rule.items()]
    if feature == "web_search" and not config.search.is_available:
        return ["Web search is not set up on this gateway."]
    supported_ids = [
        model_id for model_id, model in published.items() if _supports_feature(model, feature)
    ]
    if len(supported_ids) == len(published):
        return ["On every model."]
    sentence = (
        f"Only on {_format_model_ids(supported_ids)}."
        if supported_ids
        else "No model here takes it."
    )
    return [sentence, "Every model takes a plain-text file."] if feature == "file" else [sentence]


def _supports_feature(model: Model, feature: str) -> bool:
    config = get_context().config
    profile = config.profiles[model.profile]
    return (
        feature in profile.applies | config.get_accepted_features(model)
        or getattr(profile, feature, None) is True
    )


def _format_model_ids(model_ids: list[str]) -> str:
    return ", ".join(f"`{model_id}`" for model_id in model_ids)

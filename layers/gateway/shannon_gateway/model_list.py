"""The `/v1/models` responses, in one schema that both the OpenAI and Anthropic SDKs parse."""

from collections.abc import Iterable

from shannon_gateway.config import GatewayConfig
from shannon_gateway.conversation import JsonObject


def build_model_list(config: GatewayConfig, model_ids: Iterable[str]) -> JsonObject:
    data = [build_model_entry(config, model_id) for model_id in model_ids]
    return {
        "object": "list",
        "data": data,
        "has_more": False,
        "first_id": data[0]["id"] if data else None,
        "last_id": data[-1]["id"] if data else None,
        "models": [],  # Codex logs errors without it
    }


def build_model_entry(config: GatewayConfig, model_id: str) -> JsonObject:
    model = config.models[model_id]
    profile = config.profiles[model.profile]
    # A fallback adds no feature, since the client gets the primary backend's rejection.
    backends = [config.backends[model.backend]]
    if model.canary and model.canary.percent:  # list only what both backends can do
        backends.append(config.backends[model.canary.backend])
    context_window = min(backend.context_window for backend in backends)
    accepted = config.get_accepted_features(model).intersection(
        *({"file", *backend.supported_features} for backend in backends)
    )
    return {
        "id": model_id,
        "object": "model",
        "type": "model",
        "created": 0,  # the SDKs require a date, and the configuration has none
        "created_at": "1970-01-01T00:00:00Z",
        "owned_by": config.brand.slug if profile.tier else "open-weights",
        "display_name": model.display_name or model_id,
        "description": model.description,
        "lifecycle": "active",
        "aliases": model.aliases,
        "context_window": context_window,
        "max_input_tokens": context_window,
        "max_tokens": min(
            model.max_output_tokens,
            context_window,
            *(backend.max_output_tokens or context_window for backend in backends),
        ),
        "pricing": {"unit": "USD per million tokens"} | {k: float(usd) for k, usd in model.price},
        # `capabilities` has a fixed type in Anthropic's SDKs.
        "features": {
            "tools": all(backend.supports_tools for backend in backends),
            "images": "image" in accepted,
            "files": "file" in accepted,
            "structured_output": "response_format" in accepted,
            "web_search": "web_search" in profile.applies and config.search.is_available,
            "reasoning_effort": "effort" in profile.applies
            and all(backend.supports_reasoning for backend in backends),
        },
    }

"""Validates that a hosted model id is served by its own weights, and an adapter by its model."""

import json
import re
from collections.abc import Iterator, Mapping

from shannon_gateway.config.backends import BackendConfig, has_same_basename
from shannon_gateway.config.loader import GatewayConfig
from shannon_gateway.config.models import Model


def find_model_name_errors(config: GatewayConfig, published: Mapping[str, Model]) -> Iterator[str]:
    for name, backend in config.backends.items():
        if backend.is_deployed:
            yield from _find_unused_adapter_errors(config, name)
    for model_id, model in published.items():
        for field, name in model.backend_references:
            if config.backends[name].is_deployed and (
                message := _find_weights_error(config, model_id, name)
            ):
                yield f'models."{model_id}".{field}: {message}'


def _find_unused_adapter_errors(config: GatewayConfig, name: str) -> Iterator[str]:
    """Yield an error for each adapter that backend `name` loads but no model uses.

    This usually means that a model lacks its `adapter` key and is served by the base weights.
    """
    used_adapters = {
        model.adapter
        for model in config.models.values()
        for _, backend_name in model.backend_references
        if backend_name == name
    }
    for adapter in _get_adapter_paths(config.backends[name]):
        if adapter not in used_adapters:
            yield (
                f'backends.{name}: expected a model with adapter = "{adapter}", since it loads '
                "that adapter. Without the key, the base model answers"
            )


def _find_weights_error(config: GatewayConfig, model_id: str, name: str) -> str | None:
    """Return why backend `name` must not serve `model_id`, or None if it may."""
    model, backend = config.models[model_id], config.backends[name]
    adapters, weights_name = _get_adapter_paths(backend), backend.effective_weights_name
    matching_adapters = [
        key
        for key, path in adapters.items()
        if has_same_basename(model_id, key) or has_same_basename(model_id, path)
    ]
    if model.adapter and model.adapter not in adapters:
        return (
            f"expected a backend that loads the adapter '{model.adapter}', but backends.{name} "
            f"loads {', '.join(adapters) or 'none'}"
        )
    if matching_adapters and not model.adapter:
        return (
            f'expected adapter = "{matching_adapters[0]}", or the base model would answer under '
            "this name"
        )
    if config.profiles[model.profile].tier:
        return None
    if not model.adapter and not has_same_basename(weights_name, model_id):
        return (
            f"expected a backend with this hosted model's own weights, but backends.{name} has "
            f"{weights_name or 'weights of no known name'}. If they are this model, say so "
            f'there with weights_name = "{model_id}"'
        )
    if model.adapter and model.adapter not in matching_adapters:
        return f"expected this hosted model's own adapter, of its name; got '{model.adapter}'"
    if model.adapter and not has_same_basename(
        weights_name, config.backends[model.backend].effective_weights_name
    ):
        return f"expected the base weights of backends.{model.backend} in backends.{name} too"
    return None


def _get_adapter_paths(backend: BackendConfig) -> dict[str, str]:
    """Return the path of each LoRA adapter of `backend`, by adapter name."""
    if not backend.weights:
        return {name: name for name in backend.adapters}
    modules = backend.vllm.get("lora_modules") or []
    text = modules if isinstance(modules, str) else json.dumps(modules, default=str)
    return dict(_parse_lora_module(module) for module in _split_lora_modules(text))


def _split_lora_modules(text: str) -> Iterator[object]:
    """Split `text` as AWS's image does: a JSON list, consecutive JSON objects, or one value."""
    as_list = text if text.startswith("[") else "[" + re.sub(r"}\s+{", "},{", text) + "]"
    try:
        yield from json.loads(as_list)
    except ValueError:
        yield text


def _parse_lora_module(module: object) -> tuple[str, str]:
    """Return the name and path in `module`, which is `name=path` or JSON with those two keys."""
    if isinstance(module, str) and module.startswith("{"):
        module = next(_split_lora_modules(module))
    if isinstance(module, dict):
        return str(module.get("name")), str(module.get("path"))
    name, _, path = str(module).partition("=")
    return name, path

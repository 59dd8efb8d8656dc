"""Formats an earlier call or result of a provider-side tool as text for the prompt."""

import orjson

from shannon_gateway.dialects.fields import Noted

# Useless to the model. An item's id also contains the secret of a stored response.
_METADATA_FIELDS = {"id", "call_id", "tool_use_id", "cache_control", "fingerprint", "signature"}
_MEDIA_PLACEHOLDER = "(media left out)"


def format_provider_item(item: Noted) -> str:
    fields = item.model_extra or {}
    if item.type == "image_generation_call":
        fields = fields | {"result": _MEDIA_PLACEHOLDER}
    content_fields = {name: value for name, value in fields.items() if name not in _METADATA_FIELDS}
    return f"[{item.type}: {orjson.dumps(_strip_binary_data(content_fields)).decode()}]"


def _strip_binary_data(value: object) -> object:
    """Return `value` without ciphertext and base64 data, which would waste the context window."""
    match value:
        case {"type": "base64"}:
            return _MEDIA_PLACEHOLDER
        case str() if value.startswith("data:") and ";base64," in value[:200]:
            return _MEDIA_PLACEHOLDER
        case dict():
            return {
                k: _strip_binary_data(v) for k, v in value.items() if not k.startswith("encrypted_")
            }
        case list():
            return [_strip_binary_data(member) for member in value]
    return value

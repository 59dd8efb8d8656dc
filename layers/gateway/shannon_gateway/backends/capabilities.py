"""What each known server other than vLLM and llama.cpp accepts. docs/servers.md has the sources.

A row lists the deviations from OpenAI's format that apply to the whole server. A field that only
some of its models reject is handled by `optional_fields.py`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from shannon_gateway.conversation import JsonObject

_LEVELS = ("none", "low", "medium", "high")
_PENALTIES = ("presence_penalty", "frequency_penalty")
_EXTRA_SAMPLING_FIELDS = ("top_k", "min_p", "repetition_penalty")
_NINE_DIGITS = "{number:09}"


@dataclass(frozen=True, slots=True, kw_only=True)
class ServerCapabilities:
    """One server's request format. The defaults are OpenAI's Chat Completions."""

    host: str | None = None  # of a hosted API
    default_port: int | None = None  # of a self-hosted server
    omitted_fields: tuple[str, ...] = ()
    extra_fields: tuple[str, ...] = ()  # vLLM's fields that the server also has
    renamed_fields: Mapping[str, str] = field(default_factory=dict)
    max_values: Mapping[str, float] = field(default_factory=dict)
    # The fields that replace `reasoning_effort`, by its value. None keeps it.
    effort_fields: Mapping[str, JsonObject] | None = None
    # Where an assistant message carries its reasoning. None drops it.
    past_reasoning: Literal["reasoning", "reasoning_content", "thinking_part"] | None = None
    needs_past_reasoning: bool = False  # on every assistant message, even if empty
    forced_calls: Literal["native", "required_only", "without_reasoning", "json_schema"] = "native"
    json_format: Literal["native", "schema_only", "object_only", "grammar"] = "native"
    supports_json_with_tools: bool = True
    call_id_format: str | None = None
    call_fields: JsonObject = field(default_factory=dict)  # added to each past tool call
    supports_content_with_calls: bool = True
    supports_user_after_tool: bool = True


CAPABILITIES = {
    "ollama": ServerCapabilities(
        default_port=11434,
        omitted_fields=("logit_bias", "parallel_tool_calls"),
        past_reasoning="reasoning",
        forced_calls="json_schema",  # it ignores `tool_choice`
        supports_json_with_tools=False,  # the format's grammar would prevent every call
    ),
    "lmstudio": ServerCapabilities(
        default_port=1234,
        extra_fields=("top_k", "repetition_penalty"),
        renamed_fields={"repetition_penalty": "repeat_penalty"},
        forced_calls="required_only",
        json_format="schema_only",
    ),
    "sglang": ServerCapabilities(
        default_port=30000,
        extra_fields=(*_EXTRA_SAMPLING_FIELDS, "cache_salt"),
        past_reasoning="reasoning_content",
    ),
    "tgi": ServerCapabilities(
        # It converts `presence_penalty` to a repetition penalty of that value plus 2.
        omitted_fields=("logit_bias", "presence_penalty", "parallel_tool_calls"),
        max_values={"top_p": 0.999},
        effort_fields={level: {} for level in _LEVELS},
        json_format="grammar",
        supports_json_with_tools=False,
        supports_content_with_calls=False,  # it drops the calls of a message that has `content`
    ),
    "openrouter": ServerCapabilities(
        host="openrouter.ai",
        extra_fields=_EXTRA_SAMPLING_FIELDS,
        effort_fields={level: {"reasoning": {"effort": level}} for level in _LEVELS},
        past_reasoning="reasoning",
    ),
    "groq": ServerCapabilities(
        host="api.groq.com",
        omitted_fields=("logit_bias", *_PENALTIES),
        renamed_fields={"max_tokens": "max_completion_tokens"},
        supports_json_with_tools=False,
    ),
    "deepseek": ServerCapabilities(
        host="api.deepseek.com",
        omitted_fields=("seed", "logit_bias", "parallel_tool_calls"),
        effort_fields={
            level: {"thinking": {"type": "enabled"}, "reasoning_effort": level} for level in _LEVELS
        }
        | {"none": {"thinking": {"type": "disabled"}}},
        past_reasoning="reasoning_content",
        needs_past_reasoning=True,
        forced_calls="without_reasoning",
        json_format="object_only",
    ),
    "mistral": ServerCapabilities(
        host="api.mistral.ai",
        omitted_fields=("logit_bias", "stream_options"),  # the last chunk always has usage
        renamed_fields={"seed": "random_seed"},
        max_values={"temperature": 1.5},
        effort_fields={
            level: {"reasoning_effort": "none" if level == "none" else "high"} for level in _LEVELS
        },
        past_reasoning="thinking_part",
        call_id_format=_NINE_DIGITS,
        supports_user_after_tool=False,
    ),
    "gemini": ServerCapabilities(
        host="generativelanguage.googleapis.com",
        omitted_fields=("seed", "logit_bias", "parallel_tool_calls", *_PENALTIES),
        supports_json_with_tools=False,
        # Google's placeholder for a call whose signature the client does not have.
        call_fields={
            "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
        },
    ),
    "openai": ServerCapabilities(
        host="api.openai.com",
        renamed_fields={"max_tokens": "max_completion_tokens"},
        call_id_format=_NINE_DIGITS,  # a client's ids may exceed its 40 characters
    ),
}
_SERVER_TYPES_BY_OWNER = {
    "vllm": "vllm",
    "llamacpp": "llama.cpp",
    "sglang": "sglang",
    "library": "ollama",
    "organization_owner": "lmstudio",
}


def find_hosted_server_type(url: str) -> str | None:
    """Return the type of the hosted API at `url`, or None if its host is not a known one."""
    host = urlsplit(url).hostname
    return next((name for name, row in CAPABILITIES.items() if row.host == host), None)


def identify_server_type(url: str, owner: str | None = None) -> str | None:
    """Return the server type for `url` and `owner`, the `owned_by` of `/v1/models`.

    The host takes precedence, then `owner`, and then the port, which any server could use.
    """
    authority = urlsplit(url).netloc
    port_matches = (
        name for name, row in CAPABILITIES.items() if authority.endswith(f":{row.default_port}")
    )
    return (
        find_hosted_server_type(url)
        or _SERVER_TYPES_BY_OWNER.get(owner or "")
        or next(port_matches, "other" if owner else None)
    )

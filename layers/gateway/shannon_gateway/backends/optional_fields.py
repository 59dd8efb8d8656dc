"""Retries a request without an optional field that the server's model rejects."""

import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from shannon_gateway import errors
from shannon_gateway.backends.prompt import Prompt
from shannon_gateway.backends.protocol import Steps
from shannon_gateway.conversation import Effort, JsonObject

_Result = TypeVar("_Result")
_UNSUPPORTED = (
    "unsupported|unknown|unrecognized|not (?:yet )?(?:support|permitted|allowed|enabled)|extra_forb"
)
_EFFORT_ERROR = (
    "reasoning.effort|support thinking|reasoning is mandatory|thinking (?:mode|level|budget)"
)
_REPLACEMENT_FIELDS = {"max_tokens": "max_completion_tokens"}

# For each field, a pattern for the server's error message. A value out of range does not match.
VLLM_FIELD_ERRORS = {"thinking_token_budget": "thinking_token_budget"}
OPENAI_FIELD_ERRORS = {
    "max_tokens": rf"^(?=.*(?:{_UNSUPPORTED})).*\bmax_completion_tokens\b",
    "reasoning_effort": _EFFORT_ERROR,
    "reasoning": _EFFORT_ERROR,
    **{
        name: rf"^(?=.*(?:{_UNSUPPORTED})).*\b{name}\b"
        for name in (
            *("seed", "temperature", "top_p", "presence_penalty", "frequency_penalty"),
            *("logit_bias", "parallel_tool_calls", "stream_options"),
        )
    },
}


class OptionalFields:
    """Caches which of the fields in `field_errors` one backend rejects.

    The cache key is the effort and whether there are tools. For example, some of OpenAI's models
    accept `temperature` only without reasoning, and `reasoning_effort` only without tools.
    """

    def __init__(self, field_errors: Mapping[str, str]) -> None:
        self._field_errors = field_errors
        self._rejected_fields: dict[tuple[Effort, bool], tuple[str, ...]] = {}

    def send_with_retries(
        self, body: JsonObject, prompt: Prompt, send: Callable[[JsonObject], Steps[_Result]]
    ) -> Steps[_Result]:
        """Call `send` with `body`, and again without each field that a rejection names."""
        cache_key = prompt.effort, bool(prompt.tools)
        rejected_fields = self._rejected_fields.get(cache_key, ())
        while True:
            accepted_body = _remove_fields(body, rejected_fields)
            try:
                result = yield from send(accepted_body)
            except errors.ApiError as rejection:
                if not (name := self._find_rejected_field(accepted_body, rejection.message)):
                    raise
                rejected_fields += (name,)
            else:
                # Cached only after a success: a rejection may merely quote the client's text.
                self._rejected_fields[cache_key] = rejected_fields
                return result

    def _find_rejected_field(self, body: JsonObject, message: str) -> str | None:
        for name, pattern in self._field_errors.items():
            if name in body and re.search(pattern, message, re.IGNORECASE | re.DOTALL):
                return name
        return None


def _remove_fields(body: JsonObject, names: tuple[str, ...]) -> JsonObject:
    """Return `body` without the fields `names`. A field with a replacement is renamed instead."""
    if not names:
        return body
    return {name: value for name, value in body.items() if name not in names} | {
        new_name: body[name] for name, new_name in _REPLACEMENT_FIELDS.items() if name in names
    }

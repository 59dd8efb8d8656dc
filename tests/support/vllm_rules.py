"""A model of vLLM 0.33's prompt tokenization, request validation and prefix cache."""

import json
import re

from tests.support.steps import HttpError

BLOCK_TOKENS = 16
IMAGE_TOKENS = 64
MAX_TOKEN_LENGTH = 13


class RequestRejectedError(Exception):
    def __init__(self, message, param=None, status=400):
        self.step = HttpError(status, message, param)


def tokenize(text):
    """Split `text` into tokens: an optional space and up to 12 non-space characters each."""
    return re.findall(r"\s?\S{1,12}|\s", text)


def tokenize_prompt(body):
    """Return the prompt tokens of `body`. A new turn only appends, so the prefix cache can hit."""
    tokens = tokenize(json.dumps(body["tools"])) if body.get("tools") else []
    for position, message in enumerate(body["messages"]):
        if message["role"] == "system" and position > 0:
            raise RequestRejectedError("System message must be at the beginning.")
        tokens += [f"<{message['role']}>", *tokenize(message.get("reasoning") or "")]
        tokens += _tokenize_content(message.get("content") or "")
        for call in message.get("tool_calls") or []:
            tokens += [
                call["function"]["name"],
                *tokenize(_normalize_arguments(call["function"]["arguments"])),
            ]
        tokens.append("<end>")
    return [*tokens, "<assistant>"]


def _tokenize_content(content):
    if isinstance(content, str):
        return tokenize(content)
    tokens = []
    for part in content:
        if part["type"] == "text":
            tokens += tokenize(part["text"])
        elif part["type"] == "image_url":
            tokens += [f"<image {hash(part['image_url']['url'])}>"] * IMAGE_TOKENS
        else:
            raise RequestRejectedError(f"Unknown part type: {part['type']}")
    return tokens


def _normalize_arguments(arguments):
    """Return `arguments` if it is a JSON object, and otherwise an empty object, as vLLM does."""
    try:
        return arguments if isinstance(json.loads(arguments), dict) else "{}"
    except ValueError:
        return "{}"


def check_fields(body):
    stop = body.get("stop") or []
    stops = [stop] if isinstance(stop, str) else stop
    salt = body.get("cache_salt", "none")
    efforts = (None, "none", "minimal", "low", "medium", "high", "xhigh", "max")
    rules = {
        "messages": bool(body.get("messages")),
        "top_p": 0 < body.get("top_p", 1) <= 1,
        "temperature": 0 <= body.get("temperature", 1) <= 2,
        "tools": body.get("tools") != [],
        "tool_choice": body.get("tool_choice", "none") == "none" or bool(body.get("tools")),
        "seed": -(2**63) <= body.get("seed", 0) < 2**63,
        "stop": len(stops) <= 4 and all(stops),
        "max_tokens": get_output_limit(body, 1) >= 1,
        "stream_options": "stream_options" not in body or body.get("stream"),
        "cache_salt": re.fullmatch(r"[^@/\\]{1,128}", salt),
        "reasoning_effort": body.get("reasoning_effort") in efforts,
        "thinking_token_budget": body.get("thinking_token_budget", 0) >= -1,
    }
    for field, is_valid in rules.items():
        if not is_valid:
            raise RequestRejectedError(
                f"Invalid value for {field}, got {body.get(field)!r}.", field
            )


def get_output_limit(body, default):
    return body.get("max_completion_tokens", body.get("max_tokens", default))


def calculate_max_output_tokens(body, prompt, context_window):
    """Return the output limit, clamped to the part of `context_window` that `prompt` leaves.

    Raise RequestRejectedError if either the limit or `prompt` alone does not fit.
    """
    limit = get_output_limit(body, context_window)
    if limit > context_window:
        raise RequestRejectedError(
            f"max_tokens={limit} cannot be greater than max_model_len={context_window}. "
            f"Please request fewer output tokens. (parameter=max_tokens, value={limit})",
            "max_tokens",
        )
    message_prefix = (
        f"This model's maximum context length is {context_window} tokens. "
        "However, your prompt contains"
    )
    character_count, max_characters = sum(map(len, prompt)), context_window * MAX_TOKEN_LENGTH * 4
    if character_count > max_characters:
        raise RequestRejectedError(
            f"{message_prefix} {character_count} characters (more than {max_characters} "
            f"characters, which is the upper bound for {context_window} input tokens). "
            "Please reduce the length of the input prompt. "
            f"(parameter=input_text, value={character_count})",
            "input_text",
        )
    if len(prompt) > context_window:
        raise RequestRejectedError(
            f"{message_prefix} at least {context_window + 1} input tokens, which exceeds this "
            "limit even without any output tokens. Please reduce the length of the input prompt. "
            f"(parameter=input_tokens, value={context_window + 1})",
            "input_tokens",
        )
    if len(prompt) == context_window:
        raise RequestRejectedError(
            "max_tokens must be at least 1, got 0. (parameter=max_tokens, value=0)", "max_tokens"
        )
    return min(limit, context_window - len(prompt))


def is_thinking_enabled(body):
    is_enabled_by_effort = body.get("reasoning_effort") != "none"
    return body.get("chat_template_kwargs", {}).get("enable_thinking", is_enabled_by_effort)


class PrefixCache:
    """Caches full blocks by a hash chained from the salt. The last token is never a cache hit."""

    def __init__(self):
        self._blocks = set()

    def cache_prompt(self, salt, prompt):
        cached_tokens, block_hash = 0, salt
        for end in range(BLOCK_TOKENS, len(prompt) + 1, BLOCK_TOKENS):
            block_hash = hash((block_hash, *prompt[end - BLOCK_TOKENS : end]))
            if block_hash in self._blocks and end < len(prompt):
                cached_tokens = end
            self._blocks.add(block_hash)
        return cached_tokens

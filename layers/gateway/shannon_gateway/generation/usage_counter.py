"""Counts a response's tokens from the backend's usage reports, or estimates them without one."""

import orjson

from shannon_gateway.backends import Chunk
from shannon_gateway.events import Usage
from shannon_gateway.generation.planner import GenerationPlan

_BYTES_PER_TOKEN = 4
# For truncated output, whose estimate must not exceed the server's count for the whole response.
_TRUNCATED_BYTES_PER_TOKEN = 8
_IMAGE_TOKENS = 1000
_MESSAGE_TOKENS = 4


class UsageCounter:
    """Accumulates the usage of one response, which may span two backend calls."""

    def __init__(self, plan: GenerationPlan) -> None:
        # Running lower bounds: without a usage report, each word or chunk counts as one token.
        self.completion_tokens = 0
        self.reasoning_tokens = 0
        self.has_started = False
        self._reported_usage: Usage | None = None
        self._plan = plan
        self._cached_tokens = 0
        self._reported_tokens = 0
        self._first_call_usage: Usage | None = None
        self._unreported_bytes = 0
        # For a truncated response from a server that reports usage only in its last chunk.
        self._late_usage: Usage | None = None
        self._discarded_bytes = 0
        self.discarded_chunk_count = 0

    @property
    def has_server_usage(self) -> bool:
        return bool(self._reported_usage or self._late_usage)

    @property
    def has_late_usage(self) -> bool:
        return self._late_usage is not None

    @property
    def reported_prompt_tokens(self) -> int:
        return self._reported_usage.prompt_tokens if self._reported_usage else 0

    def start_continuation(self) -> Usage:
        """Return the usage so far. Afterwards, only the second call's output tokens are added."""
        self._first_call_usage = self.get_usage()
        return self._first_call_usage

    def add_chunk(self, chunk: Chunk) -> None:
        self.has_started = self.has_started or chunk.has_progress
        previous_tokens = self.completion_tokens
        if usage := chunk.usage:
            usage = (
                _combine_usage(self._first_call_usage, usage) if self._first_call_usage else usage
            )
            self._reported_usage = usage
            self._cached_tokens = usage.cached_tokens or self._cached_tokens  # reported once
        if usage and usage.completion_tokens:  # some servers always report 0
            self.completion_tokens = self._reported_tokens = usage.completion_tokens
            self._unreported_bytes = 0
        elif output := _get_output_text(chunk):
            self._unreported_bytes += len(output.encode())
            self.completion_tokens += len(output.split()) or 1
        if chunk.reasoning:
            self.reasoning_tokens += self.completion_tokens - previous_tokens

    def add_discarded_chunk(self, chunk: Chunk) -> None:
        """Add a `chunk` that follows the point of truncation. Its output is not billed."""
        self.discarded_chunk_count += 1
        self._discarded_bytes += len(_get_output_text(chunk).encode())
        if not (self._reported_usage or self._first_call_usage):
            self._late_usage = chunk.usage or self._late_usage

    def set_prompt_usage(self, usage: Usage) -> None:
        """Take the prompt's token counts from `usage`, which is that of another call."""
        self._late_usage = Usage(usage.prompt_tokens, usage.cached_tokens)

    def get_usage(self) -> Usage:
        """Return the usage. An estimate is capped at the worst case that the plan reserved."""
        if not self.has_started:
            return Usage()
        if self._late_usage and not self._reported_usage:
            return self._prorate_late_usage(self._late_usage)
        base_usage = self._reported_usage or Usage(estimate_prompt_tokens(self._plan))
        completion = self._count_completion_tokens()
        reasoning = base_usage.reasoning_tokens or min(max(self.reasoning_tokens, 0), completion)
        cached = min(self._cached_tokens, base_usage.prompt_tokens)
        return Usage(base_usage.prompt_tokens, cached, completion, reasoning)

    def _count_completion_tokens(self) -> int:
        bytes_per_token = _TRUNCATED_BYTES_PER_TOKEN if self._late_usage else _BYTES_PER_TOKEN
        estimated = self._reported_tokens + _estimate_tokens(
            self._unreported_bytes, bytes_per_token
        )
        completion = min(max(self.completion_tokens, estimated), self._plan.prompt.max_tokens)
        return max(completion, self._reported_tokens)

    def _prorate_late_usage(self, usage: Usage) -> Usage:
        """Return `usage` without the discarded output's share of its completion tokens."""
        completion = self._count_completion_tokens()
        if usage.completion_tokens:
            total_bytes = max(self._unreported_bytes + self._discarded_bytes, 1)
            share = -(-usage.completion_tokens * self._unreported_bytes // total_bytes)
            completion = min(share, self._plan.prompt.max_tokens)
        reasoning = min(usage.reasoning_tokens or self.reasoning_tokens, completion)
        return Usage(usage.prompt_tokens, usage.cached_tokens, completion, reasoning)


def _combine_usage(first: Usage, second: Usage) -> Usage:
    return Usage(
        first.prompt_tokens,
        first.cached_tokens,
        second.completion_tokens and first.completion_tokens + second.completion_tokens,
        first.reasoning_tokens + second.reasoning_tokens,
    )


def _get_output_text(chunk: Chunk) -> str:
    calls = "".join([call.name + call.arguments for call in chunk.calls])
    return chunk.reasoning + chunk.text + calls


def estimate_prompt_tokens(plan: GenerationPlan) -> int:
    """Estimate the prompt's tokens, up to the worst case that `plan` reserved."""
    prompt = plan.prompt
    tokens = _estimate_tokens(len(orjson.dumps(prompt.tools))) if prompt.tools else 0
    for message in prompt.messages:
        calls = "".join([call.name + call.arguments for call in message.tool_calls])
        tokens += _MESSAGE_TOKENS + _estimate_tokens(
            len((message.text + message.reasoning + calls).encode())
        )
        tokens += _IMAGE_TOKENS * sum(not isinstance(part, str) for part in message.parts)
    return min(tokens, plan.max_prompt_tokens)


def _estimate_tokens(text_bytes: int, bytes_per_token: int = _BYTES_PER_TOKEN) -> int:
    return -(-text_bytes // bytes_per_token)

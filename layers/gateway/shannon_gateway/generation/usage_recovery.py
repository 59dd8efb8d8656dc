"""Gets the server's own usage for a truncated response, if it reports usage only at the end.

The rest of the stream is drained first. If that would take too long, the stream is closed, and a
one-token call gets the prompt's usage. Each step costs the operator at most about as much as the
request itself. If both fail, the usage remains an estimate.
"""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from inspect import GEN_CLOSED, getgeneratorstate

from shannon_gateway import errors
from shannon_gateway.backends import (
    AttemptFailed,
    AttemptStarted,
    BackendError,
    Chunk,
    ContextOverflowError,
    Steps,
)
from shannon_gateway.generation.usage_counter import UsageCounter

_DRAIN_TIMEOUT_SECONDS = 2
_PROBE_TIMEOUT_SECONDS = 5
_MIN_DRAINED_CHUNKS = 256
_OUTPUT_PRICE_RATIO = 4  # an output token costs about as much as this many input tokens


def recover_usage(
    stream: Steps[None],
    attempt: AttemptStarted,
    usage_counter: UsageCounter,
    deadline: float,
    *,
    should_drain: bool,
) -> None:
    """Give `usage_counter` the usage of `attempt`, whose `stream` is still open, by `deadline`."""
    max_chunk_count = max(
        _MIN_DRAINED_CHUNKS, usage_counter.get_usage().total_tokens // _OUTPUT_PRICE_RATIO
    )
    if should_drain:
        for chunk in _iter_chunks(stream, min(deadline, time.time() + _DRAIN_TIMEOUT_SECONDS)):
            usage_counter.add_discarded_chunk(chunk)
            if usage_counter.discarded_chunk_count >= max_chunk_count:
                break
    has_ended = getgeneratorstate(stream) == GEN_CLOSED  # then the server reports no usage at all
    if usage_counter.has_server_usage or has_ended or not attempt.probe_usage:
        return
    stream.close()
    with closing(attempt.probe_usage()) as probe:
        for chunk in _iter_chunks(probe, min(deadline, time.time() + _PROBE_TIMEOUT_SECONDS)):
            if chunk.usage:
                usage_counter.set_prompt_usage(chunk.usage)


def _iter_chunks(steps: Steps[None], deadline: float) -> Iterator[Chunk]:
    """Yield the chunks of `steps` until it ends or fails, or until `deadline`."""
    with suppress(BackendError, ContextOverflowError, errors.ApiError):
        while time.time() < deadline and (step := next(steps, None)) is not None:
            if not isinstance(step, AttemptStarted | AttemptFailed):
                yield from step

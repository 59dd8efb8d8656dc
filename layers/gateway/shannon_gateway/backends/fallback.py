"""A composite backend that tries each backend in order until one produces output."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

from shannon_gateway import config, errors
from shannon_gateway.backends.errors import (
    BackendError,
    FirstTokenTimeoutError,
    NoReplicaError,
    OverloadedError,
)
from shannon_gateway.backends.prompt import Prompt
from shannon_gateway.backends.protocol import (
    AttemptFailed,
    AttemptStarted,
    Backend,
    PromptCount,
    Steps,
)
from shannon_gateway.conversation import Image

_TRANSIENT_ERRORS = (NoReplicaError, OverloadedError)
_Result = TypeVar("_Result")


class FallbackBackend:
    """Tries backends in order. A failure after the first output is not retried.

    Only the primary's rejection is returned to the client, since it may accept what a fallback
    rejects. If all fail, a transient error (scaled to zero, overloaded) takes precedence, so that
    the client retries.
    """

    def __init__(
        self, backends: Sequence[tuple[Backend, config.BackendConfig]], first_token_seconds: float
    ) -> None:
        self._backends = backends
        self._first_token_seconds = first_token_seconds

    def stream_response(self, prompt: Prompt) -> Steps[None]:
        return self._try_backends(prompt, lambda backend, adapted: backend.stream_response(adapted))

    def count_tokens(self, prompt: Prompt) -> Steps[PromptCount]:
        return self._try_backends(prompt, lambda backend, adapted: backend.count_tokens(adapted))

    def _try_backends(
        self, prompt: Prompt, call_backend: Callable[[Backend, Prompt], Steps[_Result]]
    ) -> Steps[_Result]:
        failures: list[BackendError] = []
        for backend, adapted_prompt in self._iter_capable_backends(prompt):
            attempt = _Attempt(self._first_token_seconds)
            try:
                return (yield from attempt.forward_steps(call_backend(backend, adapted_prompt)))
            except BackendError as error:
                failures.append(error)
            except errors.ApiError:
                if not failures:
                    raise
                failures.append(BackendError("rejected the request"))
            yield AttemptFailed(failures[-1])
            if attempt.has_output:
                raise BackendError("error after output")
        transient_errors = (error for error in failures if isinstance(error, _TRANSIENT_ERRORS))
        raise next(transient_errors, failures[0])

    def _iter_capable_backends(self, prompt: Prompt) -> Iterator[tuple[Backend, Prompt]]:
        """Yield each backend that accepts the inputs of `prompt`, with the prompt to send it."""
        primary, primary_config = self._backends[0]
        yield primary, _limit_output(prompt, primary_config.max_output_tokens)
        required_inputs = {"response_format"} if prompt.json_format else set()
        if any(isinstance(part, Image) for message in prompt.messages for part in message.parts):
            required_inputs.add("image")
        for backend, backend_config in self._backends[1:]:
            if required_inputs <= backend_config.supported_features:
                adapted_prompt = _limit_output(prompt, backend_config.max_output_tokens)
                if not backend_config.has_same_weights(primary_config):
                    adapted_prompt = _remove_token_ids(adapted_prompt)
                yield backend, adapted_prompt


def _limit_output(prompt: Prompt, max_output_tokens: int | None) -> Prompt:
    """Return `prompt` within `max_output_tokens`. A lowered limit keeps half for the answer."""
    if max_output_tokens is None or prompt.max_tokens <= max_output_tokens:
        return prompt
    budget = min(prompt.reasoning_budget_tokens, max_output_tokens // 2)
    return replace(prompt, max_tokens=max_output_tokens, reasoning_budget_tokens=budget)


def _remove_token_ids(prompt: Prompt) -> Prompt:
    """Return `prompt` without `logit_bias`, whose token ids are specific to one tokenizer."""
    sampling = {name: value for name, value in prompt.sampling.items() if name != "logit_bias"}
    return replace(prompt, sampling=sampling)


class _Attempt:
    """One call to a backend, which fails if no chunk arrives within `first_token_seconds`."""

    def __init__(self, first_token_seconds: float) -> None:
        self.has_output = False
        self._first_token_deadline: float | None = time.time() + first_token_seconds

    def forward_steps(self, steps: Steps[_Result]) -> Steps[_Result]:
        with closing(steps):
            try:
                while not self.has_output:
                    step = next(steps)
                    if not isinstance(step, AttemptStarted | AttemptFailed) and any(
                        c.has_progress for c in step
                    ):
                        self._first_token_deadline = None
                        self.has_output = any(chunk.has_output for chunk in step)
                    elif self._first_token_deadline and time.time() > self._first_token_deadline:
                        raise FirstTokenTimeoutError("no first token")
                    yield step
            except StopIteration as stop_iteration:
                result: _Result = stop_iteration.value
                return result
            return (yield from steps)

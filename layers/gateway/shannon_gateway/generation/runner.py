"""The loop that runs a request from its reservation to its `GenerationResult`.

Attachment reading, search and the backend are generators that yield chunks, attempt notifications,
or `IDLE` while they wait. `_process_next_step` advances one step and converts its chunks to events.
The `Watchdog` may then request a ping or interrupt the request. No stage calls back into the loop.

If the model is still reasoning at the reasoning deadline, or stops after reasoning, a second call
forces an answer from that reasoning. The client receives one response and pays for the prompt once.
Output that violates the client's schema is generated once more, if none of it has been sent.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

from shannon_gateway.backends import (
    AttemptFailed,
    AttemptStarted,
    Backend,
    Chunk,
    Step,
    Steps,
    stream_forced_answer,
)
from shannon_gateway.conversation import Message
from shannon_gateway.events import Event, KeepAlive, Source, Usage
from shannon_gateway.generation import outcome
from shannon_gateway.generation.enrichment import Enricher, MediaTimer
from shannon_gateway.generation.event_buffer import EventBuffer
from shannon_gateway.generation.output_processor import OutputProcessor
from shannon_gateway.generation.planner import GenerationPlan
from shannon_gateway.generation.result import AttemptLog, GenerationResult
from shannon_gateway.generation.usage_recovery import recover_usage
from shannon_gateway.generation.watchdog import GenerationInterruptedError, Interruption, Watchdog

_RETRY_INSTRUCTION = "An earlier attempt did not match the JSON Schema: {}. Follow every rule."
_Value = TypeVar("_Value")


class GenerationRunner:
    """Runs one request. Its public methods never raise: an error is returned in the result."""

    def __init__(
        self, plan: GenerationPlan, backend: Backend, watchdog: Watchdog, event_buffer: EventBuffer
    ) -> None:
        self._plan = plan
        self._backend = backend
        self._watchdog = watchdog
        self._event_buffer = event_buffer
        self._output_processor = OutputProcessor(plan)
        self._attempt_log = AttemptLog()
        self._attempt = AttemptStarted("")
        self._last_token_at: float | None = None
        self._cached_tokens: int | None = None  # set only if generation was aborted
        self._is_call_unsent = False
        self._has_forced_answer = False
        self._discarded_usage = Usage()
        self._media_timer = MediaTimer()

    def generate_response(self, enricher: Enricher) -> GenerationResult:
        result = self._run_catching_errors(lambda: self._generate_response(enricher))
        return replace(
            result,
            attempt_log=self._attempt_log,
            discarded_usage=self._discarded_usage,
            media_seconds=self._media_timer.seconds,
        )

    def count_tokens(self, enricher: Enricher) -> GenerationResult:
        result = self._run_catching_errors(lambda: self._count_tokens(enricher))
        return replace(result, media_seconds=self._media_timer.seconds)

    def _run_catching_errors(self, run: Callable[[], GenerationResult]) -> GenerationResult:
        try:
            return run()
        except GenerationInterruptedError as interruption:
            return self._build_result(interruption.status)
        except Exception as error:
            return outcome.build_error_result(
                self._plan, self._attempt_log, self._get_usage(), error
            )

    def _generate_response(self, enricher: Enricher) -> GenerationResult:
        self._plan = self._run_to_completion(
            enricher.add_attachment_contents(self._plan, self._media_timer)
        )
        sources = self._search_web(enricher)
        result = self._generate_output(sources)
        violation = self._find_schema_violation(result)
        if violation and self._is_retryable(result):
            self._prepare_retry(result, violation)
            result = self._generate_output(sources)
            violation = self._find_schema_violation(result)
        return outcome.build_schema_violation_result(result, violation) if violation else result

    def _search_web(self, enricher: Enricher) -> Sequence[Source]:
        if not (query := enricher.build_search_query(self._plan)):
            return ()
        # Set first: the provider bills a call even if the client disconnects during it.
        self._attempt_log = replace(self._attempt_log, has_called_search=True)
        self._plan, search_results = self._run_to_completion(
            enricher.add_search_results(self._plan, query)
        )
        self._event_buffer.add_events([search_results])
        return search_results.sources

    def _generate_output(self, sources: Sequence[Source]) -> GenerationResult:
        output_processor = self._output_processor = OutputProcessor(self._plan, sources)
        prompt = self._plan.prompt
        try:
            self._consume_stream(self._backend.stream_response(prompt))
            is_out_of_time = self._is_past_reasoning_deadline()
            if is_out_of_time or output_processor.has_stopped_after_reasoning:
                self._has_forced_answer = True
                self._attempt_log = replace(self._attempt_log, ended_reasoning=is_out_of_time)
                self._consume_stream(
                    stream_forced_answer(self._backend, prompt, *output_processor.end_reasoning())
                )
        except GenerationInterruptedError as interruption:
            return self._build_result(interruption.status)
        return self._build_result()

    def _find_schema_violation(self, result: GenerationResult) -> str | None:
        request, final_output = self._plan.effective_request, result.final_output
        has_schema = request.json_format or any(tool.strict for tool in request.tools)
        if not (has_schema and final_output and final_output.has_answer):
            return None
        from shannon_gateway.generation.schema_validation import (
            ValidationAbortedError,
            find_violation,
        )

        try:
            return find_violation(self._plan, final_output)
        except ValidationAbortedError:
            self._attempt_log = replace(self._attempt_log, was_validation_aborted=True)
            return None

    def _is_retryable(self, result: GenerationResult) -> bool:
        is_interrupted = result.status not in ("completed", "cut")
        return not (is_interrupted or self._event_buffer.has_sent_output)

    def _prepare_retry(self, result: GenerationResult, violation: str) -> None:
        """Discard `result`. The prompt names `violation`, since sampling may be deterministic."""
        self._discarded_usage = result.usage
        self._event_buffer.discard_output()
        self._cached_tokens, self._has_forced_answer = None, False
        self._attempt_log = replace(self._attempt_log, ended_reasoning=False)
        prompt = self._plan.prompt
        if not prompt.continues_answer:  # a prefill must remain the last message
            instruction = Message("system", [_RETRY_INSTRUCTION.format(violation)])
            prompt = replace(prompt, messages=[*prompt.messages, instruction])
        self._plan = replace(self._plan, prompt=prompt)

    def _count_tokens(self, enricher: Enricher) -> GenerationResult:
        plan = replace(self._plan, search=None)
        plan = self._run_to_completion(enricher.add_attachment_contents(plan, self._media_timer))
        count = self._run_to_completion(self._backend.count_tokens(plan.prompt))
        if not count.is_exact:
            raise count.make_too_long_error(count.context_window or count.tokens)
        return GenerationResult(
            status="completed",
            billing="waived",
            attempt_log=self._attempt_log,
            usage=Usage(count.tokens),
        )

    def _run_to_completion(self, steps: Steps[_Value]) -> _Value:
        with closing(steps):
            try:
                while True:
                    self._process_next_step(steps)
            except StopIteration as stop_iteration:
                value: _Value = stop_iteration.value
                return value

    def _consume_stream(self, stream: Steps[None]) -> None:
        """Process `stream` until it ends, a limit is reached or an answer must be forced."""
        with closing(stream):
            try:
                while not (
                    self._output_processor.should_stop or self._is_past_reasoning_deadline()
                ):
                    self._process_next_step(stream)
            except StopIteration:
                return
            except GenerationInterruptedError:
                self._stop_stream(stream)
                raise
            self._stop_stream(stream)

    def _stop_stream(self, stream: Steps[None]) -> None:
        """Get the usage that the server has not reported yet, before `stream` is closed."""
        usage_counter, deadlines = self._output_processor.usage_counter, self._watchdog.deadlines
        if usage_counter.has_started and not usage_counter.has_server_usage:
            deadline = deadlines.response_deadline if deadlines.client_timeout_seconds else math.inf
            should_drain = self._output_processor.should_stop
            recover_usage(stream, self._attempt, usage_counter, deadline, should_drain=should_drain)
        if not usage_counter.has_late_usage:
            self._abort_generation()

    def _process_next_step(self, steps: Iterator[Step]) -> None:
        step = next(steps)
        now = time.time()
        if isinstance(step, AttemptStarted | AttemptFailed):
            self._record_attempt(step)
        else:
            if self._is_call_unsent:  # a backend sends its call in the step after announcing it
                self._is_call_unsent = False
                self._attempt_log = replace(self._attempt_log, is_prompt_pending=True)
            if step:
                self._forward_chunks(step, now)
        if self._watchdog.poll_request(now, self._last_token_at) and self._plan.stream:
            self._send_events([KeepAlive()])

    def _record_attempt(self, step: AttemptStarted | AttemptFailed) -> None:
        attempt_log = replace(self._attempt_log, is_prompt_pending=False)
        self._is_call_unsent = isinstance(step, AttemptStarted)
        if isinstance(step, AttemptFailed):
            self._attempt_log = replace(
                attempt_log, failures=(*attempt_log.failures, (self._attempt.backend, step.error))
            )
            return
        self._attempt, self._attempt_log = step, replace(attempt_log, backend=step.backend)
        if attempt_log.first_token_at is None:
            self._output_processor.reset_usage()
            self._last_token_at = None

    def _forward_chunks(self, chunks: Sequence[Chunk], now: float) -> None:
        output_processor = self._output_processor
        tokens_before = output_processor.usage_counter.completion_tokens
        events = output_processor.process_chunks(chunks)
        is_first = output_processor.usage_counter.has_started and not self._last_token_at
        if events or is_first or output_processor.usage_counter.completion_tokens > tokens_before:
            self._last_token_at = now
        if output_processor.has_output and self._attempt_log.first_token_at is None:
            self._attempt_log = replace(self._attempt_log, first_token_at=now)
        self._send_events(events)

    def _send_events(self, events: Sequence[Event]) -> None:
        if not self._event_buffer.send_events(
            events, self._output_processor.usage_counter.reported_prompt_tokens
        ):
            raise GenerationInterruptedError("abandoned")

    def _is_past_reasoning_deadline(self) -> bool:
        first_token_at, last_token_at = self._attempt_log.first_token_at, self._last_token_at
        if (
            not (first_token_at and last_token_at and self._output_processor.is_reasoning)
            or self._has_forced_answer
        ):
            return False
        return last_token_at >= self._watchdog.deadlines.get_reasoning_deadline(first_token_at)

    def _abort_generation(self) -> None:
        """Abort generation to get the cached token count, which vLLM reports only at the end."""
        price, usage_counter = self._plan.model.price, self._output_processor.usage_counter
        needs_cached_tokens = (
            self._plan.profile.shows_usage_details or price.cached_input < price.input
        )
        if needs_cached_tokens and usage_counter.has_started and self._cached_tokens is None:
            cached = self._attempt.abort()
            # If the backend reports no count, bill the whole prompt at the cached price.
            self._cached_tokens = (
                usage_counter.get_usage().prompt_tokens if cached is None else cached
            )

    def _get_usage(self) -> Usage:
        usage = self._output_processor.usage_counter.get_usage()
        if self._cached_tokens is None:
            return usage
        return replace(usage, cached_tokens=min(self._cached_tokens, usage.prompt_tokens))

    def _build_result(self, interruption: Interruption | None = None) -> GenerationResult:
        final_output = self._output_processor.finalize_output(
            is_interrupted=interruption is not None
        )
        return outcome.build_result(
            self._plan, self._attempt_log, self._get_usage(), final_output, interruption
        )

"""Converts backend chunks to response events. It does no I/O and reads no clock.

`process_chunks` emits reasoning and text immediately, except text that may start a stop string.
Tool calls are buffered until `finalize_output`, so text is never interleaved with a call. vLLM
matches stop strings in reasoning and counts reasoning against `max_tokens`, so both limits are
enforced here, and `should_stop` then tells the runner to close the backend stream.
"""

from collections.abc import Sequence

from shannon_gateway import search
from shannon_gateway.backends import Chunk
from shannon_gateway.events import Citations, Event, FinishReason, Reasoning, Source, Text
from shannon_gateway.generation.planner import GenerationPlan
from shannon_gateway.generation.result import FinalOutput
from shannon_gateway.generation.stop_strings import StopScanner
from shannon_gateway.generation.tool_calls import ToolCallCollector
from shannon_gateway.generation.usage_counter import UsageCounter

_MAX_FREE_PREAMBLE_CHARACTERS = 2000


class OutputProcessor:
    """Processes one response. `sources` are the search results that its answer may cite."""

    def __init__(self, plan: GenerationPlan, sources: Sequence[Source] = ()) -> None:
        self.usage_counter = UsageCounter(plan)
        self.has_output = False
        self.should_stop = False
        self._plan = plan
        self._sources = list(sources)
        self._stop_scanner = StopScanner(plan.stop_strings) if plan.stop_strings else None
        self._call_collector = ToolCallCollector(plan.prompt)
        self._reasoning: list[str] = []
        self._answer: list[str] = []
        self._has_text = False
        self._has_words = False  # text other than whitespace
        self._has_calls = False
        self._finish_reason = ""

    @property
    def is_reasoning(self) -> bool:
        """Whether the model has produced only reasoning so far, and has not finished."""
        is_reasoning_done = self._has_text or self._has_calls or self._finish_reason
        return bool(self._reasoning) and not is_reasoning_done

    @property
    def has_stopped_after_reasoning(self) -> bool:
        """Whether the model has finished by itself, with reasoning but no answer."""
        is_finished = self._finish_reason not in ("", "length") and not self.should_stop
        return is_finished and bool(self._reasoning) and not (self._has_words or self._has_calls)

    def process_chunks(self, chunks: Sequence[Chunk]) -> list[Event]:
        events: list[Event] = []
        for chunk in chunks:
            if not self.should_stop and (chunk.reasoning or chunk.text or chunk.calls):
                self.has_output = True
                if self._is_at_token_limit():
                    self.should_stop, self._finish_reason = True, "length"
            if self.should_stop:
                self.usage_counter.add_discarded_chunk(chunk)
            else:
                self._add_chunk(chunk, events)
        return events

    def _add_chunk(self, chunk: Chunk, events: list[Event]) -> None:
        self.usage_counter.add_chunk(chunk)
        if chunk.reasoning:
            self._reasoning.append(chunk.reasoning)
            events.append(Reasoning(chunk.reasoning))
        if chunk.text and (not self._has_calls or self._plan.profile.text_beside_calls):
            self._add_text(chunk.text, events)
            if self.should_stop:
                return
        if chunk.calls and self._plan.prompt.tool_choice != "none":
            self._call_collector.add_fragments(chunk.calls)
            self._has_calls = True
        if chunk.finish_reason:
            self._finish_reason = chunk.finish_reason
            if chunk.finish_reason == "length":
                self._call_collector.drop_last_call()

    def reset_usage(self) -> None:
        """Discard the usage of a backend attempt that failed before producing output."""
        if self.usage_counter.has_started:
            self.usage_counter, self._finish_reason = UsageCounter(self._plan), ""

    def end_reasoning(self) -> tuple[str, int]:
        """Return the reasoning so far and its token count. Later chunks come from a second call."""
        self._finish_reason, self._has_text = "", False
        return "".join(self._reasoning), self.usage_counter.start_continuation().completion_tokens

    def finalize_output(self, *, is_interrupted: bool = False) -> FinalOutput:
        buffered_text = self._stop_scanner.flush_buffer() if self._stop_scanner else ""
        stop_string = self._stop_scanner.match if self._stop_scanner else None
        is_truncated = self._finish_reason == "length" or (
            is_interrupted and not self._finish_reason
        )
        calls = self._call_collector.build_calls(
            is_truncated=is_truncated or stop_string is not None
        )
        reason: FinishReason = "tool_calls" if calls else "stop"
        if is_truncated and stop_string is None:
            reason = "length"
        answer = "".join(self._answer) + buffered_text
        events: list[Event] = [Text(buffered_text)] if buffered_text else []
        if self._sources:
            events.append(Citations(search.find_citations(answer, self._sources)))
        return FinalOutput(
            events=(*events, *calls),
            text=answer,
            reason=reason,
            stop_string=stop_string if reason == "stop" else None,
            has_answer=bool(calls or stop_string or self._is_usable_answer(answer, is_truncated)),
            has_reasoning=bool(self._reasoning),
            has_output=self.has_output,
        )

    def _is_usable_answer(self, answer: str, is_truncated: bool) -> bool:
        """Return whether `answer` is usable: truncated JSON or a truncated call's preamble is not.

        A streaming client has already received the text, so a long `answer` counts and is billed.
        """
        if is_truncated and (self._has_calls or self._plan.prompt.json_format):
            return self._plan.stream and len(answer) > _MAX_FREE_PREAMBLE_CHARACTERS
        return bool(answer.strip())

    def _is_at_token_limit(self) -> bool:
        used_tokens = self.usage_counter.completion_tokens
        is_answer_at_limit = (
            used_tokens - self.usage_counter.reasoning_tokens >= self._plan.max_answer_tokens
        )
        return is_answer_at_limit or used_tokens >= self._plan.prompt.max_tokens

    def _add_text(self, text: str, events: list[Event]) -> None:
        self._has_words = self._has_words or not text.isspace()
        if not self._has_text:
            if self._reasoning:  # strip the newlines that the template puts after reasoning
                text = text.lstrip("\n")
            self._has_text = bool(text)
        if self._stop_scanner:
            text = self._stop_scanner.scan_text(text)
            self.should_stop = self._stop_scanner.match is not None
        if text:
            self._answer.append(text)
            events.append(Text(text))

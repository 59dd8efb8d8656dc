"""The result of a generation. Settlement, the final event and the log line all derive from it."""

from dataclasses import dataclass, field
from typing import Literal

from shannon_gateway.backends import BackendError
from shannon_gateway.events import Event, FinishReason, Usage
from shannon_gateway.ledger import Status

# "waivable" is waived within the account's daily waiver limit, and charged beyond it.
Billing = Literal["charged", "waivable", "waived"]


@dataclass(frozen=True, slots=True)
class AttemptLog:
    """The backend attempts of one request, with their errors and timing."""

    backend: str | None = None  # the last one that was called
    failures: tuple[tuple[str, BackendError], ...] = ()
    is_prompt_pending: bool = False  # that call has been sent, and has not failed
    has_called_search: bool = False  # the search provider, whatever it returned
    first_token_at: float | None = None
    ended_reasoning: bool = False  # to leave time for the answer
    was_validation_aborted: bool = False  # so the output may violate its schema


@dataclass(frozen=True, slots=True)
class FinalOutput:
    """The output that can be sent only after generation has stopped."""

    events: tuple[Event, ...]  # buffered text, citations and tool calls
    text: str  # the whole answer
    reason: FinishReason
    stop_string: str | None
    has_answer: bool  # usable text or a complete tool call
    has_reasoning: bool
    has_output: bool  # of any kind


@dataclass(frozen=True, slots=True, kw_only=True)
class GenerationResult:
    """Has an `error` or a `final_output` to send, or neither if the client has disconnected."""

    status: Status
    billing: Billing
    attempt_log: AttemptLog
    usage: Usage = field(default_factory=Usage)
    discarded_usage: Usage = field(default_factory=Usage)  # of an attempt that was retried
    media_seconds: float = 0  # in the media function
    final_output: FinalOutput | None = None
    error: Exception | None = None

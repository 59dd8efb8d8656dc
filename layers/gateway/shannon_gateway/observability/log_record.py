"""The fields of one request's log line. It contains no API key and no prompt.

The request path only writes to the record; no decision depends on it.
"""

from dataclasses import dataclass, field

from shannon_gateway import errors
from shannon_gateway.events import Usage
from shannon_runtime.crash_report import build_crash_report


@dataclass(slots=True, kw_only=True)
class LogRecord:
    """One request's log fields. They omit exception messages, which may quote a prompt."""

    request_id: str
    received_at: float  # epoch seconds
    endpoint: str = ""
    account_id: str | None = None
    model: str | None = None
    http_status: int | None = None
    outcome: str | None = None  # the usage record's status, if there is one
    cause: errors.Cause | None = None
    crash: list[str] | None = None

    backend: str | None = None  # the last one that was called
    backend_errors: list[str] = field(default_factory=list)
    first_token_at: float | None = None
    ended_reasoning: bool = False
    was_validation_aborted: bool = False
    was_shed: bool = False  # the primary backend rejected the request as overloaded
    has_failed_fallback: bool = False

    usage: Usage | None = None
    cost: int = 0
    waived_cost: int = 0
    was_waiver_denied: bool = False
    queue_wait_seconds: float = 0
    recovered_reservations: int = 0
    settlement: str | None = None
    ledger_error: str | None = None  # DynamoDB's error code
    store_error: str | None = None  # S3's error code

    def record_failure(self, failure: Exception) -> None:
        """Record the failure that is reported to the client."""
        error = errors.to_api_error(failure)
        self.cause = error.cause
        if error.cause == "authentication":  # both values are unverified client input
            self.account_id = self.model = None
        elif error.cause == "ledger":
            self.record_ledger_failure(failure)
        elif error.cause == "internal":
            self.crash = build_crash_report(failure)
        is_client_abort = error.cause in ("abandoned", "cancelled")
        self.outcome = self.outcome or (error.cause if is_client_abort else error.outcome)

    def record_ledger_failure(self, failure: Exception | None) -> None:
        if isinstance(failure, errors.ApiError):
            from shannon_gateway.clients import get_error_code  # the media function has no botocore

            self.ledger_error = get_error_code(failure.__cause__ or failure)
        elif failure:
            self.crash = build_crash_report(failure)

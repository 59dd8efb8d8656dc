"""One JSON line per request: its log entry, and its metrics in CloudWatch's embedded format."""

import time
from collections.abc import Iterator

from shannon_gateway.observability.log_record import LogRecord
from shannon_runtime.logs import Metric, build_metric_fields, logger


class RequestLogger:
    """Writes to standard output. `service` is the stack's name, and each metric's dimension."""

    def __init__(self, service: str) -> None:
        self._service = service

    def log_request(self, record: LogRecord) -> None:
        now = time.time()
        outcome = record.outcome or "completed"
        counts = [(name, "Count", 1) for name in _iter_counter_names(record, outcome)]
        measurements = [
            (name, unit, round(value, 1)) for name, unit, value in _iter_measurements(record, now)
        ]
        fields: dict[str, object] = {
            "request_id": record.request_id,
            "endpoint": record.endpoint,
            "account_id": record.account_id,
            "model": record.model,
            "http_status": record.http_status,
            "outcome": outcome,
            "cause": record.cause,
            "waived_cost": record.waived_cost or None,
            "backend": record.backend,
            "backend_errors": record.backend_errors or None,
            "ledger_error": record.ledger_error,
            "store_error": record.store_error,
            "crash": record.crash,
            "duration_ms": round((now - record.received_at) * 1000),
        }
        fields |= build_metric_fields([*counts, *measurements], self._service, record.model)
        logger.info("request", extra=fields)  # the formatter omits each field that is None


def _iter_counter_names(record: LogRecord, outcome: str) -> Iterator[str]:
    yield "Requests"
    yield f"Outcome.{outcome}"
    if record.cause:
        yield f"Cause.{record.cause}"
    if record.backend_errors and record.settlement and not record.cause:  # not for a token count
        yield "Fallbacks"
    flags = {
        "Shed": record.was_shed,
        "FailedFallbacks": record.has_failed_fallback,
        "EndedReasoning": record.ended_reasoning,
        "AbortedValidations": record.was_validation_aborted,
        "DeniedWaivers": record.was_waiver_denied,
        "QueuedSettlements": record.settlement == "queued",
        "FailedSettlements": record.settlement == "lost",
        "StoreFailures": bool(record.store_error),
    }
    yield from (name for name, is_set in flags.items() if is_set)


def _iter_measurements(record: LogRecord, now: float) -> Iterator[Metric]:
    if record.queue_wait_seconds:
        yield "WaitInLine", "Milliseconds", record.queue_wait_seconds * 1000
    if record.recovered_reservations:
        yield "RecoveredHolds", "Count", record.recovered_reservations
    if (usage := record.usage) and usage.total_tokens:
        yield "PromptTokens", "Count", usage.prompt_tokens
        yield "CompletionTokens", "Count", usage.completion_tokens
        yield "Cost", "Count", record.cost
    if record.waived_cost:
        yield "WaivedCost", "Count", record.waived_cost
    if (first_token_at := record.first_token_at) is not None:
        yield "TimeToFirstToken", "Milliseconds", (first_token_at - record.received_at) * 1000
        if usage and usage.completion_tokens > 1 and now > first_token_at:
            tokens_per_second = usage.completion_tokens / (now - first_token_at)
            yield "TokensPerSecond", "Count/Second", tokens_per_second

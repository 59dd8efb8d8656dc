"""The log format of all five functions: one JSON line per entry, with embedded metrics.

An exception's message may quote a key or a prompt, so only its type and frames are logged.
Threads share `logger`: pass fields with each call, and never use `append_keys`.
"""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import orjson
from aws_lambda_powertools import Logger
from aws_lambda_powertools.logging.formatter import LambdaPowertoolsFormatter
from aws_lambda_powertools.metrics import EphemeralMetrics

from shannon_runtime.crash_report import build_crash_report

NAMESPACE = "ShannonGateway"
SERVICE = os.environ.get("SHANNON_SERVICE", "sandbox")  # the stack's name
Metric = tuple[str, str, float]  # name, unit and value

logger = Logger(
    service=SERVICE,
    level=logging.INFO,
    logger_formatter=LambdaPowertoolsFormatter(
        json_serializer=lambda entry: orjson.dumps(entry, default=str).decode(),
        utc=True,
        use_rfc3339=True,
        serialize_stacktrace=False,
        location=None,
    ),
)


def build_metric_fields(
    metrics: Sequence[Metric], service: str = SERVICE, model: str | None = None
) -> dict[str, object]:
    """Return the log fields from which CloudWatch extracts `metrics`, by service and by model."""
    fields = _declare_metrics(tuple([(name, unit) for name, unit, _ in metrics]), service, model)
    return {
        **fields,
        "_aws": fields["_aws"] | {"Timestamp": int(time.time() * 1000)},
        # Powertools wraps each value in a list, which Logs Insights would not find under its name.
        **{name: value for name, _, value in metrics},
    }


@lru_cache(maxsize=256)
def _declare_metrics(
    units: tuple[tuple[str, str], ...], service: str, model: str | None
) -> Mapping[str, Any]:
    """Return the embedded metric fields for `units`, pairs of name and unit, with zero values.

    It is cached because most requests have the same metrics, and validating them is slow.
    """
    # `Metrics` instances share their state across threads; an `EphemeralMetrics` has its own.
    metric_set = EphemeralMetrics(service=service, namespace=NAMESPACE)
    if model is not None:
        metric_set.add_dimensions(service=service, model=model)
    for name, unit in units:
        metric_set.add_metric(name, unit, 0)
    return metric_set.serialize_metric_set()


def log_failure(
    error: BaseException | None,
    message: str = "unhandled failure",
    *,
    level: int = logging.ERROR,
    metric: str | None = None,
    **fields: object,
) -> None:
    """Log `error`'s crash report with `fields`, and count it in `metric`."""
    name, *stack = build_crash_report(error)
    entry: Mapping[str, object] = {
        "exception_name": name,
        "stack": stack,
        "reason": _get_reason(error),
        **fields,
        **(build_metric_fields([(metric, "Count", 1)]) if metric else {}),
    }
    logger.log(level, message, extra=entry)


def _get_reason(error: BaseException | None) -> str | None:
    """Return the message of `error` if it is safe to log, else None.

    An exception class sets `is_loggable` if its messages contain only constants and names.
    """
    if isinstance(error, ModuleNotFoundError):
        return f"No module named {error.name!r}"
    return str(error) if getattr(error, "is_loggable", False) else None

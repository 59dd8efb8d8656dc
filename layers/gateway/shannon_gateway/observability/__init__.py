"""Logs, metrics and crash reports. The media function imports this, without pydantic or botocore.

The log format is defined in the runtime layer, whose loop uses it too.
"""

from shannon_gateway.observability.log_record import LogRecord
from shannon_gateway.observability.request_log import RequestLogger
from shannon_runtime.crash_report import build_crash_report
from shannon_runtime.log_hooks import install_log_hooks, log_uncaught_errors
from shannon_runtime.logs import log_failure, logger

__all__ = [
    "LogRecord",
    "RequestLogger",
    "build_crash_report",
    "install_log_hooks",
    "log_failure",
    "log_uncaught_errors",
    "logger",
]

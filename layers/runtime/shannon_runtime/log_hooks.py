"""Intercepts output of Python, libraries and Lambda's runtime that could contain message text."""

import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from shannon_runtime.logs import log_failure, logger

Event = TypeVar("Event")
Result = TypeVar("Result")


class InvocationError(Exception):
    """Replaces an exception that has been logged. Its message is that exception's type name."""


class _LibraryHandler(logging.Handler):
    """Logs a library record's source and exception type, but not its text."""

    def emit(self, record: logging.LogRecord) -> None:
        source = f"{record.pathname}:{record.lineno}"
        if record.exc_info and (error := record.exc_info[1]):
            log_failure(error, "library log", level=record.levelno, source=source)
        else:
            logger.log(record.levelno, "library log", extra={"source": source})


def install_log_hooks() -> None:
    """Redirect the root logger, warnings, and thread and finalizer exceptions to `logger`."""
    logging.root.handlers = [_LibraryHandler(logging.WARNING)]
    logging.getLogger(logger.name).propagate = False
    logging.raiseExceptions = False  # a failed write would print the exception being handled
    warnings.showwarning = lambda _message, category, filename, lineno, *_: logger.warning(
        "library warning", category=category.__name__, source=f"{filename}:{lineno}"
    )
    threading.excepthook = lambda failure: log_failure(failure.exc_value)
    sys.unraisablehook = lambda failure: log_failure(failure.exc_value)


def log_uncaught_errors(
    handler: Callable[[Event, object], Result],
) -> Callable[[Event, object], Result]:
    """Wrap `handler` so that Lambda's managed runtime never logs an exception's message."""
    if "AWS_LAMBDA_FUNCTION_NAME" in os.environ:
        install_log_hooks()

    @wraps(handler)
    def handle_event(event: Event, context: object) -> Result:
        try:
            return handler(event, context)
        except Exception as error:
            log_failure(error, function_request_id=getattr(context, "aws_request_id", None))
            if isinstance(error, MemoryError):
                raise MemoryError from None
            raise InvocationError(type(error).__name__) from None

    return handle_event

"""Describes an exception without its message, which may quote a key or a prompt."""

import traceback


def build_crash_report(error: BaseException | None) -> list[str]:
    """Return the type name of `error`, then each frame's file and line. These are safe to log."""
    frames = traceback.walk_tb(error.__traceback__ if error else None)
    return [type(error).__name__, *(f"{f.f_code.co_filename}:{line}" for f, line in frames)]

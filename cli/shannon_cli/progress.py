"""A progress bar for long commands. If stderr is not a terminal, only warnings are printed."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import click

from shannon_gateway.reports import ProgressListener

DISPLAY_DELAY_SECONDS = 0.5


class ProgressBar(ProgressListener):
    """A counter on stderr that is cleared when the operation ends."""

    def __init__(self, unit: str, total: int | None) -> None:
        self._lock = threading.Lock()
        self._bar = None
        if sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(
                desc="Reading",
                unit=f" {unit}",
                total=total,
                delay=DISPLAY_DELAY_SECONDS,
                leave=False,
            )

    def advance(self, count: int) -> None:
        if self._bar is not None:
            with self._lock:
                self._bar.update(count)

    def warn(self, text: str) -> None:
        click.echo(text, err=True)

    def end(self) -> None:
        if self._bar is not None:
            self._bar.close()


@contextmanager
def show_progress(unit: str, total: int | None = None) -> Iterator[ProgressBar]:
    progress_bar = ProgressBar(unit, total)
    try:
        yield progress_bar
    finally:
        progress_bar.end()

"""Runs a subprocess that cannot outlive this process, even after a SIGKILL.

This file, run as a script, is the supervisor. The parent holds the write end of its stdin pipe, and
the supervisor kills the subprocess at EOF.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any


@contextmanager
def run_supervised(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` under a supervisor process, and yield the supervisor.

    The supervisor exits when `command` does, with the same exit code.
    """
    script = [sys.executable, "-I", "-S", __file__]
    with subprocess.Popen([*script, *command], stdin=subprocess.PIPE, **options) as supervisor:
        yield supervisor


def _supervise_command(command: Sequence[str]) -> int:
    program = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: program.kill())

    def kill_on_stdin_eof() -> None:
        os.read(sys.stdin.fileno(), 1)
        program.kill()

    threading.Thread(target=kill_on_stdin_eof, daemon=True).start()
    return program.wait()


if __name__ == "__main__":
    sys.exit(_supervise_command(sys.argv[1:]))

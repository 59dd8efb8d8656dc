"""Runs a gateway process, and measures the CPU time and memory of its process tree. Linux only."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

from benchmarks.http1 import TIMEOUT_SECONDS
from benchmarks.responses import BenchmarkError

_IDLE_SAMPLE_SECONDS = 0.01
_MAX_IDLE_CPU_FRACTION = 0.05  # of a core
_POLL_SECONDS = 0.005
_Result = TypeVar("_Result")


class Process:
    """A subprocess with a minimal environment, whose output goes to the file `log`."""

    def __init__(
        self, command: Sequence[str | Path], environment: Mapping[str, str], directory: Path
    ) -> None:
        self.log = directory / "log"
        variables = {"PATH": os.defpath, "HOME": str(directory), "LANG": "C.UTF-8", **environment}
        with self.log.open("wb") as log:
            self.started_at = time.perf_counter()
            self._child = subprocess.Popen(
                command,
                cwd=directory,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()

    def retry_until_ready(self, attempt: Callable[[], _Result]) -> _Result:
        """Return `attempt()`, retrying on OSError until the process exits or startup times out."""
        while (
            self._child.poll() is None and time.perf_counter() < self.started_at + TIMEOUT_SECONDS
        ):
            with suppress(OSError):
                return attempt()
            time.sleep(_POLL_SECONDS)
        raise BenchmarkError(f"The process did not start:\n{self.log.read_text()[-2000:]}")

    def read_cpu_seconds_when_idle(self) -> float:
        """Return the process tree's CPU seconds once it is idle, so that deferred work counts."""
        tree = self._list_process_tree()
        before = _sum_cpu_seconds(tree)
        for _ in range(int(TIMEOUT_SECONDS / _IDLE_SAMPLE_SECONDS)):
            time.sleep(_IDLE_SAMPLE_SECONDS)
            if (
                now := _sum_cpu_seconds(tree)
            ) - before < _IDLE_SAMPLE_SECONDS * _MAX_IDLE_CPU_FRACTION:
                return now
            before = now
        raise BenchmarkError(f"The process was not idle within {TIMEOUT_SECONDS} s")

    def read_peak_rss_bytes(self) -> int:
        statuses = "".join(
            Path(f"/proc/{process.pid}/status").read_text() for process in self._list_process_tree()
        )
        return 1024 * sum(map(int, re.findall(r"VmHWM:\s*(\d+) kB", statuses)))

    def _list_process_tree(self) -> list[psutil.Process]:
        root = psutil.Process(self._child.pid)
        return [root, *root.children(recursive=True)]


def _sum_cpu_seconds(tree: list[psutil.Process]) -> float:
    """Return the user and system seconds of `tree`, including exited threads and children."""
    total = 0.0
    for process in tree:
        clock = ~process.pid << 3 | 2  # as clock_getcpuclockid(3), which Python lacks
        cpu_times = process.cpu_times()
        total += time.clock_gettime(clock) + cpu_times.children_user + cpu_times.children_system
    return total

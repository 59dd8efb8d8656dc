"""Measures the cost of a request or a command, and formats it as a table row."""

import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from benchmarks.process import Process
from benchmarks.responses import BenchmarkError

COMMAND = Path(sys.executable).with_name("shannon-gateway")
HEADING = (
    "| Case | Size | CPU at a tenth, ms | CPU, ms | Ratio | Wall, ms | Peak memory, MB |\n"
    "|---|---|--:|--:|--:|--:|--:|"
)

_RUN_COUNT = 3
_REPEAT_BUDGET_SECONDS = 1  # stop repeating a case after this much wall time
_Result = TypeVar("_Result")


@dataclass(frozen=True, order=True)
class Cost:
    """Resource use of the gateway's process. Waiting for a stub or table is only wall time."""

    cpu_seconds: float | None = None
    wall_seconds: float | None = None
    peak_bytes: int | None = None


Costs = dict[str, Cost]  # by case


def format_row(case: str, size: str, cost: Cost, tenth_size_cost: Cost | None = None) -> str:
    cpu, cpu_of_tenth = cost.cpu_seconds, tenth_size_cost.cpu_seconds if tenth_size_cost else None
    ratio = f"{cpu / cpu_of_tenth:.1f}" if cpu and cpu_of_tenth else ""
    peak = f"{cost.peak_bytes / 2**20:.0f}" if cost.peak_bytes else ""
    cells = (
        case,
        size,
        _format_milliseconds(cpu_of_tenth),
        _format_milliseconds(cpu),
        ratio,
        _format_milliseconds(cost.wall_seconds),
        peak,
    )
    return f"| {' | '.join(cells)} |"


def measure_request(
    process: Process,
    send_request: Callable[[], _Result],
    is_valid: Callable[[_Result], object],
    run_count: int = _RUN_COUNT,
) -> Cost:
    """Return the median cost of `send_request`. Peak memory is since the start of `process`."""

    def measure_once() -> Cost:
        cpu_before, started_at = process.read_cpu_seconds_when_idle(), time.perf_counter()
        result = send_request()
        wall = time.perf_counter() - started_at
        cost = Cost(
            process.read_cpu_seconds_when_idle() - cpu_before, wall, process.read_peak_rss_bytes()
        )
        check_result(is_valid(result), result)
        return cost

    return _measure_median(measure_once, run_count)


def measure_command(
    command: Sequence[str | Path],
    is_valid: Callable[[str], object],
    environment: Mapping[str, str] | None = None,
    working_directory: Path | None = None,
    run_count: int = _RUN_COUNT,
) -> Cost:
    """Return the median cost of `command`. CPU time includes its children; peak memory does not."""

    def measure_once() -> Cost:
        with tempfile.TemporaryFile("w+") as output:
            cpu_before, started_at, peak = _read_children_cpu_seconds(), time.perf_counter(), 0
            with subprocess.Popen(
                command, cwd=working_directory, env=environment, stdout=output, stderr=output
            ) as child:
                while child.poll() is None:  # getrusage reports the peak inherited from us
                    peak = _read_peak_rss_bytes(child.pid) or peak
                    time.sleep(0.005)
            cost = Cost(
                _read_children_cpu_seconds() - cpu_before, time.perf_counter() - started_at, peak
            )
            output.seek(0)
            text = output.read()
        check_result(child.returncode == 0 and is_valid(text), text[-1000:])
        return cost

    return _measure_median(measure_once, run_count)


def check_result(is_valid: object, result: object) -> None:
    if not is_valid:
        raise BenchmarkError(f"Wrong result: {result!r:.1000}")


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def build_minimal_environment(home: Path, **variables: str) -> dict[str, str]:
    return {"PATH": os.defpath, "HOME": str(home), "LANG": "C.UTF-8", **variables}


def _measure_median(measure_once: Callable[[], Cost], run_count: int) -> Cost:
    costs = [measure_once()]
    while (
        len(costs) < run_count
        and sum(cost.wall_seconds or 0 for cost in costs) < _REPEAT_BUDGET_SECONDS
    ):
        costs.append(measure_once())
    median_cost = sorted(costs)[len(costs) // 2]
    return Cost(
        median_cost.cpu_seconds, median_cost.wall_seconds, max(c.peak_bytes or 0 for c in costs)
    )


def _read_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _read_peak_rss_bytes(pid: int) -> int:
    match = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(match[1]) if match else 0


def _format_milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds * 1000:,.{1 if seconds < 0.1 else 0}f}"

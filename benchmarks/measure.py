"""Runs one round: starts a new process for each target, then runs each workload on each."""

import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import orjson

from benchmarks import model
from benchmarks.bucket import StubBucket
from benchmarks.client import HttpClient
from benchmarks.dialects import CHAT, ClientDialect
from benchmarks.responses import BenchmarkError, TimedResponse, check_response
from benchmarks.stores import StoreCalls
from benchmarks.stubs import RequestHandler, serve_stub
from benchmarks.table import StubTable
from benchmarks.target import RunningTarget, Stubs, Target
from benchmarks.workloads import (
    AGENT,
    BURST,
    PACED,
    SHORT_STREAM,
    SHORT_STREAM_4MS,
    SMALL,
    SMALL_4MS,
    Workload,
)

Metrics = dict[str, float]

_LATENCY_WORKLOADS = (SHORT_STREAM, SHORT_STREAM_4MS, SMALL_4MS)
_IDLE_SECONDS = 0.01  # about the idle time that a target gets between requests


@contextmanager
def run_stubs(
    model_handler: RequestHandler = model.handle_request, named_key_count: int = 0
) -> Iterator[Stubs]:
    calls = StoreCalls()
    with (
        serve_stub(model_handler) as model_port,
        serve_stub(StubTable(calls, named_key_count).handle_request) as table_port,
        serve_stub(StubBucket(calls).handle_request) as bucket_port,
    ):
        yield Stubs(model_port, table_port, bucket_port, calls)


def run_round(
    targets: Sequence[Target], dialect: ClientDialect, stubs: Stubs, *, quick: bool = False
) -> dict[str, Metrics]:
    """Return the metrics by target name. `quick` sends each request once, as a smoke test."""
    with ExitStack() as stack:
        trials = [stack.enter_context(_start_trial(target, dialect, stubs)) for target in targets]
        for workload in (SMALL, *_LATENCY_WORKLOADS, AGENT, BURST, PACED):
            request_count = 1 if quick else workload.request_count
            for trial in trials:
                with (
                    stubs.store_calls.simulate_latency(workload.store_ms),
                    _add_error_context(trial.target, dialect),
                ):
                    trial.run_warm_up(workload, request_count // 2)
                    trial.measure_workload(workload, request_count)
        direct_latency = {
            workload: _measure_direct_latency(
                stubs, workload, 1 if quick else workload.request_count
            )
            for workload in _LATENCY_WORKLOADS
        }
        return {trial.target.name: trial.calculate_metrics(direct_latency) for trial in trials}


@dataclass
class _Trial:
    target: Target
    dialect: ClientDialect
    running: RunningTarget
    cold_start_seconds: float = 0
    latency_seconds: dict[Workload, float] = field(default_factory=dict)  # to the first text
    cpu_seconds: dict[Workload, float] = field(default_factory=dict)  # per request

    def measure_cold_start(self) -> None:
        (response,) = self._send_requests(SMALL, 1)
        check_response(response, self.dialect, SMALL)
        self.cold_start_seconds = response.chunks[-1][0] - self.running.process.started_at
        self.running.process.read_cpu_seconds_when_idle()

    def run_warm_up(self, workload: Workload, request_count: int) -> None:
        for response in self._send_requests(
            workload, request_count * self.target.warm_up_multiplier
        ):
            check_response(response, self.dialect, workload)

    def measure_workload(self, workload: Workload, request_count: int) -> None:
        before = self.running.process.read_cpu_seconds_when_idle()
        responses = self._send_requests(workload, request_count)
        self.cpu_seconds[workload] = (
            self.running.process.read_cpu_seconds_when_idle() - before
        ) / request_count
        self.latency_seconds[workload] = median(
            check_response(response, self.dialect, workload) for response in responses
        )

    def calculate_metrics(self, direct_seconds: Mapping[Workload, float]) -> Metrics:
        added_ms = {
            workload: (self.latency_seconds[workload] - direct_latency) * 1e3
            for workload, direct_latency in direct_seconds.items()
        }
        return {
            "first_token_ms_4ms": added_ms[SHORT_STREAM_4MS],
            "whole_reply_ms_4ms": added_ms[SMALL_4MS],
            "first_token_ms": added_ms[SHORT_STREAM],
            "cpu_ms_request": self.cpu_seconds[SMALL] * 1e3,
            "cpu_ms_200kb": self.cpu_seconds[AGENT] * 1e3,
            "cpu_us_chunk_burst": self._calculate_cpu_per_chunk(BURST) * 1e6,
            "cpu_us_chunk_paced": self._calculate_cpu_per_chunk(PACED) * 1e6,
            "cold_start_s": self.cold_start_seconds,
            "rss_mb": self.running.process.read_peak_rss_bytes() / 2**20,
        }

    def _send_requests(self, workload: Workload, request_count: int) -> list[TimedResponse]:
        body, responses = self.dialect.build_body(workload, self.target.model), []
        for _ in range(request_count):
            if workload in _LATENCY_WORKLOADS:  # wait for the previous request's deferred work
                self.running.process.read_cpu_seconds_when_idle()
            responses.append(self.running.client.send_request(self.dialect.path, body))
        return responses

    def _calculate_cpu_per_chunk(self, workload: Workload) -> float:
        extra_seconds = self.cpu_seconds[workload] - self.cpu_seconds[SHORT_STREAM]
        return extra_seconds / (workload.script.length - SHORT_STREAM.script.length)


@contextmanager
def _start_trial(target: Target, dialect: ClientDialect, stubs: Stubs) -> Iterator[_Trial]:
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        with _add_error_context(target, dialect):
            trial = _Trial(
                target, dialect, stack.enter_context(target.start(stubs, Path(directory)))
            )
            trial.measure_cold_start()
        yield trial


@contextmanager
def _add_error_context(target: Target, dialect: ClientDialect) -> Iterator[None]:
    try:
        yield
    except (BenchmarkError, OSError, orjson.JSONDecodeError) as error:
        raise BenchmarkError(f"{target.name}, {dialect.name}: {error}") from error


def _measure_direct_latency(stubs: Stubs, workload: Workload, request_count: int) -> float:
    body, latencies = CHAT.build_body(workload, model.NAME), []
    with closing(HttpClient(stubs.model_port, {})) as client:
        for _ in range(request_count):
            time.sleep(_IDLE_SECONDS)
            latencies.append(check_response(client.send_request(CHAT.path, body), CHAT, workload))
    return median(latencies)

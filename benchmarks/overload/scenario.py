"""Two load tests on one model: many accounts, then two heavy accounts and a light one."""

import itertools
import random
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.overload import gateways
from benchmarks.overload.client import RequestResult, send_streaming_request
from benchmarks.overload.gateways import RunningGateway
from benchmarks.overload.model import ModelJob, QueueingModel
from benchmarks.overload.parameters import OverloadParameters
from benchmarks.responses import BenchmarkError
from benchmarks.workloads import Script
from shannon_cli.sandbox.wsgi_server import serve_wsgi

GATEWAYS = {"gateway": gateways.run_shannon_gateway, "litellm": gateways.run_litellm}

Metrics = dict[str, float | None]

_DISTRIBUTED_ACCOUNT_COUNT = 20
_WINDOW_RESPONSE_COUNT = 2  # the measurement window, in response durations
_LIGHT_REQUESTS = 8
_LIGHT_SCRIPT = Script(5)


def measure_overload(name: str, parameters: OverloadParameters) -> Metrics:
    model = QueueingModel(parameters.slots, parameters.capacity)
    with (
        tempfile.TemporaryDirectory() as directory,
        serve_wsgi(model) as url,
        GATEWAYS[name](f"{url}/v1", parameters, Path(directory)) as gateway,
    ):
        if (
            probe := send_streaming_request(
                gateway.port, gateway.create_account(), "first", Script(2)
            )
        ).kind != "complete":
            raise BenchmarkError(f"{name} failed on an idle model, with status {probe.status}")
        distributed_load = _LoadTest("distributed", gateway, parameters, _DISTRIBUTED_ACCOUNT_COUNT)
        with distributed_load.generate_load():
            start = time.monotonic()
            time.sleep(_WINDOW_RESPONSE_COUNT * parameters.response_seconds)
            window = start, time.monotonic()
        concentrated_load, light_key = (
            _LoadTest("concentrated", gateway, parameters, account_count=2),
            gateway.create_account(),
        )
        with concentrated_load.generate_load():
            light_results = list(_send_light_requests(gateway, light_key, parameters))
        return {
            **_summarize_responses([distributed_load, concentrated_load], gateway),
            "capacity_in_whole_replies_percent": _calculate_utilization_percent(
                model.jobs, distributed_load.results, parameters, window
            ),
            **_summarize_rejections(model.jobs, distributed_load.results),
            **_summarize_light_account(model.jobs, light_results),
        }


@dataclass
class _LoadTest:
    """Closed-loop clients that repeat at once after a response, and back off after a rejection."""

    name: str
    gateway: RunningGateway
    parameters: OverloadParameters
    account_count: int

    def __post_init__(self) -> None:
        self.keys = [self.gateway.create_account() for _ in range(self.account_count)]
        self.results: list[RequestResult] = []
        self._stop_event = threading.Event()

    @contextmanager
    def generate_load(self) -> Iterator[None]:
        """Yield once every client has started. On exit, wait for each client's last result."""
        with ThreadPoolExecutor(self.parameters.client_count) as pool:
            futures = [
                pool.submit(self._run_client, index)
                for index in range(self.parameters.client_count)
            ]
            try:
                time.sleep(self.parameters.response_seconds)
                yield
            finally:
                self._stop_event.set()
        for future in futures:
            future.result()

    def _run_client(self, index: int) -> None:
        rng, parameters = random.Random(index), self.parameters
        delay_seconds = parameters.response_seconds * index / parameters.client_count
        for request_index in itertools.count():
            if self._stop_event.wait(delay_seconds):
                return
            key, label = (
                self.keys[index % self.account_count],
                f"{self.name}-{index}-{request_index}",
            )
            self.results.append(
                result := send_streaming_request(self.gateway.port, key, label, parameters.script)
            )
            delay_seconds = (
                rng.uniform(1, 1.5) * parameters.retry_seconds if result.kind == "rejected" else 0
            )


def _send_light_requests(
    gateway: RunningGateway, key: str, parameters: OverloadParameters
) -> Iterator[RequestResult]:
    """Yield the results of sequential short requests, for at most one measurement window."""
    end = time.monotonic() + _WINDOW_RESPONSE_COUNT * parameters.response_seconds
    for index in range(_LIGHT_REQUESTS):
        yield send_streaming_request(gateway.port, key, f"light-{index}", _LIGHT_SCRIPT)
        if time.monotonic() > end:
            return
        time.sleep(parameters.response_seconds / _LIGHT_REQUESTS)


def _summarize_responses(load_tests: Sequence[_LoadTest], gateway: RunningGateway) -> Metrics:
    kinds = [result.kind for load_test in load_tests for result in load_test.results]
    overcharge = None
    if billing := gateway.billing:
        spent = sum(
            billing.get_spent_tokens(key) for load_test in load_tests for key in load_test.keys
        )
        overcharge = spent - kinds.count("complete") * billing.response_cost
    return {
        "whole_replies": kinds.count("complete"),
        "cut_replies": kinds.count("truncated"),
        "refusals": kinds.count("rejected"),
        "charged_beyond_whole_replies": overcharge,
    }


def _calculate_utilization_percent(
    jobs: list[ModelJob],
    results: list[RequestResult],
    parameters: OverloadParameters,
    window: tuple[float, float],
) -> float:
    """Return the percentage of slot time in `window` that produced complete responses.

    Each counts for its script's duration, even if it occupied its slot for longer.
    """
    completed_labels, (start, end) = (
        {result.label for result in results if result.kind == "complete"},
        window,
    )
    start_times = {
        job.label: job.started for job in jobs if job.started and job.label in completed_labels
    }
    seconds = sum(
        max(0, min(started_at + parameters.response_seconds, end) - max(started_at, start))
        for started_at in start_times.values()
    )
    return round(100 * seconds / (parameters.slots * (end - start)), 1)


def _summarize_rejections(jobs: list[ModelJob], results: list[RequestResult]) -> Metrics:
    """Return the metrics of the rejections that the model's full queue caused."""
    rejected_labels = {job.label for job in jobs if job.is_rejected}
    rejections = [
        result
        for result in results
        if result.kind == "rejected" and result.label in rejected_labels
    ]
    seconds = [result.seconds for result in rejections]
    well_formed_count = sum(
        result.status == 503 and result.has_retry_after for result in rejections
    )
    return {
        "full_queue_refusals": len(rejections),
        "refused_without_503_and_retry_after": len(rejections) - well_formed_count,
        "median_refusal_seconds": round(median(seconds), 3) if seconds else None,
        "slowest_refusal_seconds": round(max(seconds), 3) if seconds else None,
    }


def _summarize_light_account(jobs: list[ModelJob], results: list[RequestResult]) -> Metrics:
    latencies = [result.seconds for result in results if result.kind == "complete"]
    starts = [job.started for job in jobs if job.started]
    overtake_counts = [
        sum(job.arrived_at < other_start < job.started for other_start in starts)
        for job in jobs
        if job.label.startswith("light") and job.started
    ]
    return {
        "light_requests": len(results),
        "light_requests_unanswered": len(results) - len(latencies),
        "most_slots_given_before_a_light_request": max(overtake_counts, default=None),
        "median_light_wait_seconds": round(median(latencies), 3) if latencies else None,
    }

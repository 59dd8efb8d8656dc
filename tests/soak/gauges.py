"""Memory, thread and socket counts of the processes that are never killed during a run."""

from statistics import median
from typing import NamedTuple

import psutil


class ResourceSample(NamedTuple):
    memory_mib: float  # MiB resident
    threads: int
    sockets: int  # and any other open file


class ResourceGauge:
    def __init__(self, host):
        self.name = host.name
        self._process = psutil.Process(host.host_process.process.pid)
        self._on_lambda = host.on_lambda
        self._load_samples = []
        self.before = self.after = self.read_usage()

    def read_usage(self):
        process = self._process
        return ResourceSample(
            process.memory_info().rss / 2**20, process.num_threads(), process.num_fds()
        )

    def record_sample(self):
        self._load_samples.append(self.read_usage())

    def get_quarter_median(self, quarter):
        sample_count = len(self._load_samples)
        samples = self._load_samples[
            sample_count * (quarter - 1) // 4 : sample_count * quarter // 4 + 1
        ]
        return ResourceSample(*map(median, zip(*samples, strict=True)))

    def is_at_baseline(self):
        self.after = self.read_usage()
        return not self._list_leaks()

    def list_problems(self):
        # The first quarter is the warm-up. A threaded server's heap also moves with its load.
        early_mib, late_mib = (
            self.get_quarter_median(2).memory_mib,
            self.get_quarter_median(4).memory_mib,
        )
        growth_problems = [f"memory grew from {early_mib:.1f} to {late_mib:.1f} MiB"]
        is_stable = late_mib - early_mib <= (2 if self._on_lambda else early_mib / 10)
        return [
            f"{self.name}: {text}"
            for text in self._list_leaks() + ([] if is_stable else growth_problems)
        ]

    def _list_leaks(self):
        # A SageMaker connection returns to the pool only if its stream ended in time.
        tolerance = (
            {"threads": 0, "sockets": 1} if self._on_lambda else {"threads": 5, "sockets": 6}
        )
        before, after = self.before._asdict(), self.after._asdict()
        return [
            f"{name} grew from {before[name]} to {after[name]}"
            for name in tolerance
            if after[name] > before[name] + tolerance[name]
        ]

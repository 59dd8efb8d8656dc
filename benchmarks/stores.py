"""Call counts and simulated latency, shared by the DynamoDB and S3 stubs."""

import multiprocessing
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

_OPERATIONS = ("GetItem", "UpdateItem", "PutItem", "GetObject", "PutObject", "DeleteObject")


class StoreCalls:
    """Uses shared memory, since each stub runs in its own process."""

    def __init__(self) -> None:
        self._counts = multiprocessing.RawArray("q", len(_OPERATIONS))
        self._latency_seconds = multiprocessing.RawValue("d", 0)

    def get_counts(self) -> Counter[str]:
        return Counter(dict(zip(_OPERATIONS, self._counts, strict=True)))

    @contextmanager
    def simulate_latency(self, milliseconds: float) -> Iterator[None]:
        self._latency_seconds.value = milliseconds / 1000
        try:
            yield
        finally:
            self._latency_seconds.value = 0

    @contextmanager
    def record_operation(self, operation: str) -> Iterator[None]:
        """Count `operation`, and sleep after the block until the simulated latency has elapsed."""
        deadline = time.perf_counter() + self._latency_seconds.value
        self._counts[_OPERATIONS.index(operation)] += 1
        yield
        if (remaining_seconds := deadline - time.perf_counter()) > 0:
            time.sleep(remaining_seconds)

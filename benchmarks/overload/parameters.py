"""The overload benchmark's parameters: the default deployment, scaled down in size and time."""

from dataclasses import dataclass

from benchmarks.workloads import Script
from shannon_gateway.config import Limits

CLIENTS_PER_SLOT = 10


@dataclass(frozen=True)
class OverloadParameters:
    slots: int
    script: Script
    retry_seconds: float  # a rejected client waits 1 to 1.5 times this long
    speed: int  # the divisor of the gateway's default time limits

    @property
    def capacity(self) -> int:
        """The limit on running plus waiting requests, in the default backend's ratio to slots."""
        return self.slots * 3 // 2

    @property
    def client_count(self) -> int:
        return CLIENTS_PER_SLOT * self.slots

    @property
    def max_parallel(self) -> int:
        """The highest limit at which two accounts cannot fill the model's queue.

        At the default, half of the slots, they would queue nothing, so priority would be untested.
        """
        return (self.capacity - 1) // 2

    @property
    def response_seconds(self) -> float:
        return self.script.length * self.script.gap_ms / 1000

    def build_limits(self) -> dict[str, float]:
        default_limits = Limits().model_dump()
        time_limits = {
            key: seconds / self.speed
            for key, seconds in default_limits.items()
            if key.endswith("_seconds")
        }
        rate = default_limits["requests_per_minute"] * self.speed
        return time_limits | {"requests_per_minute": rate, "max_parallel": self.max_parallel}


# A 60 s response and all time limits at 10x speed. `retry_seconds` is the gateway's `retry-after`.
DEFAULT = OverloadParameters(slots=16, script=Script(60, gap_ms=100), retry_seconds=5, speed=10)
QUICK = OverloadParameters(slots=6, script=Script(5, gap_ms=60), retry_seconds=2, speed=1)

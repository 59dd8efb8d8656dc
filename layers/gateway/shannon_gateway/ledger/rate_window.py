"""The sliding window of the rate limit: requests admitted in the last 60 clock seconds.

It stores a monotonic counter, and the counter's value at the start of each recent second. So
concurrent writers only increment, and pruning old seconds needs no condition.
"""

from dataclasses import dataclass, field
from typing import Literal

WINDOW_SECONDS = 60
MAX_SKEW_SECONDS = 10  # between the clocks of two instances

WindowName = Literal["requests", "countings"]


@dataclass(slots=True)
class RateLimitSlot:
    """One increment of `window` at `second`, which succeeds while its total is below `ceiling`."""

    window: WindowName
    second: int
    ceiling: int
    expired_seconds: list[int]


@dataclass(slots=True)
class RateWindow:
    name: WindowName
    total_count: int = 0
    per_second_counts: dict[int, int] = field(default_factory=dict)  # total as each second began

    def get_start_count(self, second: int) -> int:
        """Return the total at the start of the window that ends at `second`.

        A stale snapshot can only underestimate it, which makes the limit stricter.
        """
        start = second - WINDOW_SECONDS
        return min(
            (
                count
                for start_second, count in self.per_second_counts.items()
                if start_second > start
            ),
            default=self.total_count,
        )

    def list_expired_seconds(self, second: int) -> list[int]:
        """Return the seconds that can be pruned at `second`, with a margin for clock skew."""
        return [
            start_second
            for start_second in self.per_second_counts
            if start_second <= second - WINDOW_SECONDS - MAX_SKEW_SECONDS
        ]

    def make_slot(self, second: int, limit: int) -> RateLimitSlot:
        return RateLimitSlot(
            self.name,
            second,
            self.get_start_count(second) + limit,
            self.list_expired_seconds(second),
        )

    def count_remaining_slots(self, second: int, limit: int) -> int:
        return max(0, self.get_start_count(second) + limit - self.total_count)

    def compute_retry_after(self, second: int, limit: int) -> int:
        """Return the seconds until a full window has fewer than `limit` requests."""
        blocking_second = max(
            start_second
            for start_second, count in self.per_second_counts.items()
            if self.total_count - count >= limit
        )
        return min(blocking_second + WINDOW_SECONDS - second, WINDOW_SECONDS)

"""Computes when a waiter next polls its account. No I/O and no clock.

Polls are aligned to multiples of the poll interval, and staggered by queue position. So when
capacity for many frees up at once, the waiters poll in order and each finds itself at the head. The
interval is the maximum divided by a power of two: shorter when the expected wait is shorter.
"""

import math

MAX_POLL_INTERVAL_SECONDS = 2.8  # so that a cancellation reaches a waiter within 3 s
STALE_WAITER_TIMEOUT_SECONDS = MAX_POLL_INTERVAL_SECONDS + 1.2  # from when the head could start

_MAX_HALVINGS = 6
_STAGGER_SECONDS = 0.01
# Bounds on the estimated time between two commits.
_MIN_COMMIT_INTERVAL_SECONDS = 0.05
_MAX_COMMIT_INTERVAL_SECONDS = 0.7


def estimate_wait_seconds(position: int, waited_seconds: float, commit_count: int) -> float:
    """Estimate the remaining wait at `position` from `commit_count` commits in `waited_seconds`."""
    commit_interval = min(
        max(waited_seconds / (commit_count + 1), _MIN_COMMIT_INTERVAL_SECONDS),
        _MAX_COMMIT_INTERVAL_SECONDS,
    )
    return (position + 1) * commit_interval


def compute_poll_delay(now: float, position: int, expected_wait_seconds: float) -> float:
    """Return the seconds to the next poll, at an interval near half of `expected_wait_seconds`."""
    halvings = math.floor(
        math.log2(MAX_POLL_INTERVAL_SECONDS / max(expected_wait_seconds / 2, 0.001))
    )
    poll_interval = MAX_POLL_INTERVAL_SECONDS / (1 << min(max(halvings, 0), _MAX_HALVINGS))
    delay = poll_interval - (now - position * _STAGGER_SECONDS) % poll_interval
    return delay if delay > 0.001 else poll_interval

"""Checks that a plan's limits fit the write capacity of one account's DynamoDB item.

Each reserve, commit and lease renewal costs one write unit per KB of the item, which grows with the
number of running requests. tests/ledger/test_capacity.py checks these constants against real items.
"""

import math
from collections.abc import Iterator

from shannon_gateway.config.loader import GatewayConfig

PARTITION_WRITE_UNITS = 1000  # per second

_ITEM_BYTES = 2100  # with a full rate limit window and one day's costs for ten models
_RESERVATION_BYTES = 27
_RENEWAL_SECONDS = 40


def estimate_item_write_units(running_requests: float) -> int:
    return math.ceil((_ITEM_BYTES + _RESERVATION_BYTES * running_requests) / 1024)


def estimate_write_units(requests_per_second: float, response_seconds: float) -> float:
    """Return one account's write units per second, including one usage record per request."""
    write_count = 2 + response_seconds // _RENEWAL_SECONDS
    return requests_per_second * (
        write_count * estimate_item_write_units(requests_per_second * response_seconds) + 1
    )


def estimate_max_write_units(
    requests_per_minute: int, max_parallel: int, max_response_seconds: float
) -> int:
    """Return the write units per second at the worst-case response duration for these limits."""
    saturation_seconds = min(max_parallel / (requests_per_minute / 60), max_response_seconds)
    durations = [
        saturation_seconds,
        *range(_RENEWAL_SECONDS, int(max_response_seconds) + 1, _RENEWAL_SECONDS),
    ]
    return math.ceil(
        max(
            estimate_write_units(min(requests_per_minute / 60, max_parallel / s), s)
            for s in durations
        )
    )


def find_capacity_errors(config: GatewayConfig) -> Iterator[str]:
    """Yield an error for each table whose limits would let DynamoDB throttle one account."""
    limits, reported_tables = config.limits, set()
    max_seconds = max(limits.streamed_seconds, limits.unstreamed_seconds)
    for name, plan in config.plans.items():
        requests_per_minute = plan.requests_per_minute or limits.requests_per_minute
        max_parallel = plan.max_parallel or limits.max_parallel
        table = f"plans.{name}" if plan.requests_per_minute or plan.max_parallel else "limits"
        units = estimate_max_write_units(requests_per_minute, max_parallel, max_seconds)
        if units > PARTITION_WRITE_UNITS and table not in reported_tables:
            reported_tables.add(table)
            yield (
                f"{table}: with requests_per_minute = {requests_per_minute} and max_parallel = "
                f"{max_parallel}, one account may need {units:,} write units a second, but "
                f"DynamoDB gives it {PARTITION_WRITE_UNITS:,}. Lower one of them, or spread "
                "the load over several accounts"
            )

"""The records in an account's partition: one per request, per top-up and per day.

Usage and top-up records are immutable, except that a late settlement replaces an `expired` record.
"""

import re
from dataclasses import dataclass
from typing import Literal

from shannon_gateway.config import Price
from shannon_gateway.events import Usage

Status = Literal[
    "completed", "cut", "timed_out", "cancelled", "abandoned", "refused", "failed", "expired"
]
FREE_STATUSES = frozenset({"refused", "failed", "expired"})
Cause = Literal[
    "opening",
    "top_up",
    "purchase",
    "plan_payment",
    "refund",
    "refund_failed",
    "dispute",
    "dispute_won",
    "test_mode_reversal",
]

MAIN_KEY = "main"  # the main key's name in reports, so no named key may use it

DAY_PREFIX = "day#"
TOP_UP_PREFIX = "topup#"
USAGE_PREFIX = "use_"
USAGE_ID = re.compile(USAGE_PREFIX + "[0-9]{13}[0-9a-f]{12}")


def format_usage_id_prefix(seconds: float) -> str:
    """Return the id prefix of requests that arrive at Unix time `seconds`. Ids sort by arrival."""
    return f"{USAGE_PREFIX}{min(max(0, int(seconds * 1000)), 10**13 - 1):013d}"


def get_arrival_seconds(usage_id: str) -> int:
    return int(usage_id[len(USAGE_PREFIX) :][:10])


@dataclass(slots=True)
class UsageRecord:
    """The outcome, token usage and cost of one request."""

    id: str
    commit_sequence: int  # the account's value at some time before this record's commit
    request_id: str | None
    model: str
    endpoint: str
    status: Status
    usage: Usage
    cost: int
    calls: int
    key: str | None = None  # a named key's name
    price: Price | None = None  # None in format 1 and in expired records
    waived_cost: int = 0  # what a request that was not charged would have cost
    search_cost: int = 0  # the part of `cost` that paid for a web search

    @property
    def created(self) -> int:
        return get_arrival_seconds(self.id)


@dataclass(slots=True)
class TopUpRecord:
    """A credit to the balance, or a debit if `amount` is negative."""

    id: str
    commit_sequence: int  # the account's value at some time before this record's commit
    amount: int
    created: int
    cause: Cause = "top_up"
    reference: str = ""  # the payment id that the customer sees

    @property
    def idempotency_key(self) -> str:
        """The record id without its prefix. Empty for the opening credit."""
        return self.id.removeprefix(TOP_UP_PREFIX)


def infer_top_up_cause(idempotency_key: str, amount: int) -> Cause:
    """Return the default cause of a top-up, from its `idempotency_key` and the sign of `amount`."""
    if not idempotency_key:
        return "opening"
    return "top_up" if amount > 0 else "refund"


@dataclass(slots=True)
class DailyTotals:
    """One day's costs and coder calls, saved before the account's daily rollover."""

    day: int
    cost_by_model: dict[str, int]
    calls: int


LedgerRecord = UsageRecord | TopUpRecord

"""The values that a request exchanges with the ledger.

`Ledger.reserve` turns a `ReservationRequest` into an `ActiveReservation`, which the account's item
stores as a `StoredReservation`. `Ledger.settle` writes an `Outcome` as a usage record, and returns
a `Settlement`.
"""

from dataclasses import dataclass
from typing import Literal

from shannon_gateway.config import Price
from shannon_gateway.events import Usage
from shannon_gateway.ledger.account import Account, NamedKey
from shannon_gateway.ledger.heartbeat import Heartbeat
from shannon_gateway.ledger.records import FREE_STATUSES, Status, UsageRecord
from shannon_gateway.ledger.reservation_codec import (
    MAX_RESERVED_TOKENS,
    StoredReservation,
    compute_model_code,
)


@dataclass(slots=True, kw_only=True)
class ReservationRequest:
    """The model that a request uses, and the funds to reserve for it."""

    request_id: str
    model: str
    endpoint: str
    price: Price | None = None
    max_tokens: int = 0
    worst_cost: int = 0
    is_billed_per_call: bool = False  # costs one daily coder call instead of tokens
    is_token_count: bool = False  # free, and has no usage record

    def to_stored_reservation(self, key_slot: int, lease_expires_at: int) -> StoredReservation:
        count = StoredReservation(
            lease_expires_at, "count", 0, 0, key_slot, compute_model_code(self.model)
        )
        if self.is_token_count:  # it has no usage record, so its endpoint is not stored
            return count
        call = count._replace(kind="call", endpoint=self.endpoint)
        if self.is_billed_per_call:
            return call
        max_tokens = min(max(1, self.max_tokens), MAX_RESERVED_TOKENS)
        worst_cost = max(self.worst_cost, max_tokens)
        return call._replace(kind="tokens", max_tokens=max_tokens, worst_cost=worst_cost)


@dataclass(slots=True)
class Outcome:
    """A request's final status and usage, and its `cost` if it is billable."""

    status: Status
    usage: Usage
    cost: int
    waived_cost: int = 0  # the cost of the work that is not charged
    search_cost: int = 0  # the part of `cost` that pays for a web search
    is_charged: bool = False  # its waiver was denied, so even a free status is billable
    is_waived: bool = False  # even a billable status is free

    @property
    def is_billable(self) -> bool:
        return self.is_charged or not (self.is_waived or self.status in FREE_STATUSES)


@dataclass(slots=True)
class Settlement:
    """Whether a usage record was written to the table, queued in SQS, or lost."""

    state: Literal["written", "queued", "lost"]
    error: Exception | None = None  # why it was not written


@dataclass(slots=True, kw_only=True)
class ActiveReservation:
    """The in-memory state of a reservation, in the process that serves its request."""

    request: ReservationRequest
    record_id: str
    account: Account  # the snapshot from just after the reserve write
    key: NamedKey | None
    was_retried: bool  # a delayed duplicate of the reserve write may still be applied
    heartbeat: Heartbeat
    record: UsageRecord | None = None  # set by `Ledger.settle`, cleared by `Ledger.commit`

    request_limit: int
    remaining_requests: int
    running_count: int  # the account's other active requests
    waited_seconds: float
    recovered_count: int

    @property
    def stored_reservation(self) -> StoredReservation:
        """The stored form of this reservation, as the reserve write created it."""
        return self.account.reservations[self.record_id]

    def make_usage_record(self, outcome: Outcome) -> UsageRecord:
        is_billed, calls = outcome.is_billable, self.stored_reservation.calls
        # A denied waiver costs the coder call even without tokens, or it could be repeated forever.
        uses_call = outcome.is_charged or (is_billed and outcome.usage.total_tokens > 0)
        return UsageRecord(
            id=self.record_id,
            commit_sequence=self.account.commit_sequence,
            request_id=self.request.request_id,
            model=self.request.model,
            endpoint=self.request.endpoint,
            status=outcome.status,
            usage=outcome.usage,
            cost=outcome.cost if is_billed and not calls else 0,
            calls=calls if uses_call else 0,
            key=self.key.name if self.key else None,
            price=self.request.price,
            search_cost=outcome.search_cost if is_billed and not calls else 0,
            waived_cost=0 if outcome.is_charged else outcome.waived_cost,
        )

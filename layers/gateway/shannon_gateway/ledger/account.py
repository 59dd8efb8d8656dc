"""The account model and its arithmetic, in whole balance tokens. No I/O and no clock.

A key slot identifies an API key within its account. As a source of funds, slot 0 is the account's
balance and any other slot is that named key's monthly cap.
"""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

from shannon_gateway.clients import FORMAT
from shannon_gateway.config import Plan
from shannon_gateway.ledger.plan_limits import ANY_MODEL, PlanLimits, contains_model
from shannon_gateway.ledger.rate_window import RateWindow
from shannon_gateway.ledger.records import LedgerRecord
from shannon_gateway.ledger.reservation_codec import StoredReservation
from shannon_gateway.utc_days import DAY_SECONDS

MAIN_SLOT = 0
NAMED_SLOTS = range(1, 100)
NO_CAP = 10**18

BucketName = Literal["search", "media"]


class AvailableFunds(NamedTuple):
    """A balance or a key's cap, minus the active reservations on it.

    A DynamoDB condition cannot do arithmetic, so both values are stored, and every reserve and
    commit adjusts them.
    """

    after_max_tokens: int  # minus each reservation's max_tokens
    after_worst_case: int  # minus each reservation's worst_cost


class PendingEntry(NamedTuple):
    """A top-up or late usage record, stored in the account until it is applied to the balance."""

    record: LedgerRecord
    key_slot: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class NamedKey:
    """An additional API key on the account's balance. Its cap, models and expiry are immutable."""

    name: str
    created: float
    brand: str
    nonce: str = field(repr=False)
    hash: str = field(repr=False)  # empty after revocation
    monthly_tokens: int | None = None
    models: str = ANY_MODEL
    expires: int | None = None
    spent: int = 0  # this UTC month

    @property
    def remaining_cap(self) -> int:
        return (NO_CAP if self.monthly_tokens is None else self.monthly_tokens) - self.spent

    def filter_models(self, model_ids: Iterable[str]) -> list[str] | None:
        """Return those of `model_ids` that the key allows, or None if it has no restriction."""
        if self.models == ANY_MODEL:
            return None
        return [model_id for model_id in model_ids if contains_model(self.models, model_id)]


@dataclass(slots=True, kw_only=True)
class Account:
    """A snapshot of the account's DynamoDB item."""

    id: str
    format: int = FORMAT
    commit_sequence: int = 0  # incremented by every commit, and by key, plan or day changes
    version: int = 0  # incremented to invalidate writes that are based on an earlier read

    key_nonce: str = field(default="", repr=False)
    key_hash: str = field(default="", repr=False)
    key_brand: str = "shannon"
    named_keys: dict[int, NamedKey] = field(default_factory=dict)  # by slot
    suspended: bool = False

    plan: str
    plan_until: int | None = None
    plan_tokens: int = 0  # the plan's last known allowances, in case it is removed
    plan_calls: int = 0
    limits: PlanLimits | None = None  # format 1 has none
    day: int
    grant: int = 0  # today's allowance
    spent: int = 0  # today, with any debt from earlier days
    credit: int = 0
    net_grants: int = 0  # total allowances granted minus expired, for the audit
    calls_grant: int = 0
    calls_spent: int = 0
    cost_by_model: dict[str, int] = field(default_factory=dict)  # today's costs
    waived_tokens: int = 0  # today, for failures that a client can provoke
    waiver_ids: frozenset[str] = frozenset()  # the reservations that have been granted a waiver
    bucket_empty_at: dict[BucketName, float] = field(default_factory=dict)  # see `leaky_bucket`

    # These four are keyed by record id.
    reservations: dict[str, StoredReservation] = field(default_factory=dict)
    waiters: dict[str, StoredReservation] = field(default_factory=dict)
    pending_entries: dict[str, PendingEntry] = field(default_factory=dict)
    cancellations: dict[str, str] = field(default_factory=dict)  # values are `hash_request_id`

    expiry_seen_at: int = 0  # starts the grace period of the leases that had expired by then
    stored_funds: dict[int, AvailableFunds] = field(default_factory=dict)  # by key slot
    stored_available_calls: int = 0
    request_window: RateWindow = field(default_factory=lambda: RateWindow("requests"))
    token_count_window: RateWindow = field(default_factory=lambda: RateWindow("countings"))

    @property
    def balance(self) -> int:
        return self.grant - self.spent + self.credit

    @property
    def remaining_allowance(self) -> int:
        """Today's unspent allowance, minus any credit that was refunded after being spent."""
        return max(0, self.grant - self.spent + min(0, self.credit))

    @property
    def remaining_credit(self) -> int:
        """The balance minus the remaining allowance. Negative if the account is in debt."""
        return self.balance - self.remaining_allowance

    @property
    def remaining_calls(self) -> int:
        return max(0, self.calls_grant - self.calls_spent)

    @property
    def available_calls(self) -> int:
        return (
            self.calls_grant
            - self.calls_spent
            - sum(reservation.calls for reservation in self.reservations.values())
        )

    @property
    def reserved(self) -> int:
        return sum(reservation.max_tokens for reservation in self.reservations.values())

    def get_remaining_tokens(self, slot: int) -> int:
        """Return the balance if `slot` is 0, or else the unspent cap of that named key."""
        return self.named_keys[slot].remaining_cap if slot else self.balance

    def get_slot_reservations(self, slot: int) -> dict[str, StoredReservation]:
        """Return the reservations of the named key in `slot`, or all if `slot` is 0."""
        return {
            record_id: reservation
            for record_id, reservation in self.reservations.items()
            if slot in (0, reservation.key_slot)
        }

    def compute_available_funds(self, slot: int) -> AvailableFunds:
        """Compute the available funds of `slot` from the reservations, not from `stored_funds`."""
        remaining, reservations = (
            self.get_remaining_tokens(slot),
            self.get_slot_reservations(slot).values(),
        )
        return AvailableFunds(
            remaining - sum(reservation.max_tokens for reservation in reservations),
            remaining - sum(reservation.worst_cost for reservation in reservations),
        )

    def find_counter_mismatches(self) -> Iterator[str]:
        """Yield a message for each stored counter that differs from its recomputed value."""
        for slot, stored in self.stored_funds.items():
            scope = f"the key {self.named_keys[slot].name}" if slot else "the balance"
            for counter_name, stored_value, expected_value in zip(
                ("unreserved", "unheld"), stored, self.compute_available_funds(slot), strict=True
            ):
                if stored_value != expected_value:
                    yield (
                        f"the {counter_name} counter of {scope} is {stored_value:,},"
                        f" but its reservations give {expected_value:,}"
                    )
        stored_value, expected_value = self.stored_available_calls, self.available_calls
        if stored_value != expected_value:
            yield (
                f"the calls_unheld counter is {stored_value:,},"
                f" but its reservations give {expected_value:,}"
            )

    def find_unsafe_mismatches(self) -> Iterator[str]:
        """Yield counter mismatches, but only if a fast-path reserve could rely on them."""
        if self.limits and self.limits.limits_hash:
            yield from self.find_counter_mismatches()

    def with_plan(self, name: str, plan: Plan, until: int | None = None) -> Self:
        """Return a copy on `plan`. A larger allowance applies now, a smaller one at rollover."""
        grant = max(self.grant, plan.daily_tokens)
        return replace(
            self,
            plan=name,
            plan_until=until,
            plan_tokens=plan.daily_tokens,
            plan_calls=plan.daily_coder_calls,
            grant=grant,
            net_grants=self.net_grants + grant - self.grant,
            calls_grant=max(self.calls_grant, plan.daily_coder_calls),
        )

    def roll_over_to_day(self, day: int, plan: Plan | None) -> Self:
        """Return a copy on `day` with a new allowance, or `self` if `day` is not later.

        The unspent allowance expires, and the allowances of skipped days repay debt. If `plan` is
        None, use the last known allowances.
        """
        if day <= self.day:
            return self
        tokens = plan.daily_tokens if plan else self.plan_tokens
        calls = plan.daily_coder_calls if plan else self.plan_calls
        credit = max(0, self.remaining_credit)
        debt = max(0, -self.remaining_credit - tokens * (day - self.day - 1))
        named_keys = self.get_keys_in_use()
        if _get_year_month(day) != _get_year_month(self.day):
            named_keys = {slot: replace(key, spent=0) for slot, key in named_keys.items()}
        return replace(
            self,
            named_keys=named_keys,
            plan_tokens=tokens,
            plan_calls=calls,
            day=day,
            grant=tokens,
            spent=debt,
            credit=credit,
            net_grants=self.net_grants + (tokens - debt + credit) - self.balance,
            calls_grant=calls,
            calls_spent=0,
            cost_by_model={},
            waived_tokens=0,
        )

    def find_free_key_slot(self) -> int | None:
        return next((slot for slot in NAMED_SLOTS if slot not in self.named_keys), None)

    def get_keys_in_use(self) -> dict[int, NamedKey]:
        """Return the named keys by slot, omitting revoked keys that have no active reservation."""
        active_slots = {reservation.key_slot for reservation in self.reservations.values()}
        return {
            slot: key for slot, key in self.named_keys.items() if key.hash or slot in active_slots
        }

    def to_balance_summary(self) -> dict[str, int | str]:
        return {
            "balance": self.balance,
            "allowance": self.remaining_allowance,
            "credit": self.remaining_credit,
            "reserved": self.reserved,
            "coder_calls": self.remaining_calls,
            "plan": self.plan,
            "resets_at": (self.day + 1) * DAY_SECONDS,
        }


def _get_year_month(day: int) -> tuple[int, ...]:
    return time.gmtime(day * DAY_SECONDS)[:2]

"""A reference model of one account's invariants, independent of the ledger's code.

The observer gives it each process's intent, in the order in which the writes were applied.
"""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from tests.ledger.ledger_fixture import DAY
from tests.ledger.simulation.simulator import MAX_SKEW_SECONDS


class InvariantViolationError(BaseException):
    """Derives from `BaseException`, because `Ledger.settle` catches every `Exception`."""


def check_invariant(is_satisfied, invariant):
    if not is_satisfied:
        raise InvariantViolationError(invariant)


class Limits(NamedTuple):
    per_minute: int
    max_parallel: int
    models: tuple | None


@dataclass(eq=False)
class ModelKey:
    """A named key's limits, as requested at its creation, and its spending."""

    name: str
    cap: int | None
    models: list | None
    expires: int | None
    spent: int = 0  # this month
    late_costs: int = 0


@dataclass
class Snapshot:
    remaining: dict  # tokens by capped key; the entry for None is the account's balance
    reserved: Counter  # indexed like `remaining`
    remaining_calls: int
    reserved_calls: int
    admissions: dict
    limits: Limits
    waiters: set


class ReferenceModel:
    def __init__(self, config, plan, day, is_steady):
        self.plans, self.defaults = config.plans, config.limits
        self.is_steady = is_steady  # the plan never changes, and no top-up is negative
        self.plan, self.day = plan, day
        self.allowance = self.credit = self.debt = 0
        self.granted = self.expired_allowance = self.topped_up = self.charged = (
            self.largest_cost
        ) = 0
        self.late_costs = self.late_calls = 0  # of requests settled after their lease expired
        self.keys = []
        self.waivers = []  # the intents that were granted one
        self.reservations, self.pending_entries, self.waiters, self.ended = {}, {}, {}, {}
        self.committed_entries = set()
        self.spend = defaultdict(Counter)
        self.admissions = {"requests": [], "countings": []}  # (writer's second, true time)
        self._start_day()

    @property
    def balance(self):
        return self.allowance + self.credit - self.debt

    @property
    def limits(self):
        plan, defaults = self.plans[self.plan], self.defaults
        per_minute = plan.requests_per_minute or defaults.requests_per_minute
        return Limits(per_minute, plan.max_parallel or defaults.max_parallel, plan.models)

    def list_token_requests(self, key):
        """Return the running token-billed requests of `key`, or of the account if it is None."""
        return [
            intent.request
            for intent in self.reservations.values()
            if key in (None, intent.key) and is_billed_by_tokens(intent.request)
        ]

    def take_snapshot(self):
        caps = {key: key.cap - key.spent for key in self.keys if key.cap is not None}
        remaining = caps | {None: self.balance}
        return Snapshot(
            remaining,
            {
                key: sum(request.max_tokens for request in self.list_token_requests(key))
                for key in remaining
            },
            self.remaining_calls,
            sum(
                intent.request.is_billed_per_call and not intent.request.is_token_count
                for intent in self.reservations.values()
            ),
            {window: len(admitted) for window, admitted in self.admissions.items()},
            self.limits,
            set(self.waiters),
        )

    def advance_to_day(self, day):
        check_invariant(day > self.day, "the day only increases")
        if time.gmtime(day * DAY)[:2] != time.gmtime(self.day * DAY)[:2]:
            for key in self.keys:
                key.spent = 0
        while self.day < day:
            self.day += 1
            repaid = min(
                self.allowance, max(0, -self.credit)
            )  # negative credit: a refund after spending
            self.credit += repaid
            self.expired_allowance += self.allowance - repaid
            self.allowance = 0
            self._start_day()

    def set_plan(self, plan_name):
        self.plan, plan = plan_name, self.plans[plan_name]
        self._grant_allowance(max(0, plan.daily_tokens - self.tokens_granted_today))
        self.remaining_calls += max(0, plan.daily_coder_calls - self.calls_granted_today)
        self.calls_granted_today = max(self.calls_granted_today, plan.daily_coder_calls)

    def record_admission(self, window, second, now, limit):
        self.admissions[window].append((second, now))
        recent = sum(
            admitted_second > second - 60 for admitted_second, _ in self.admissions[window]
        )
        check_invariant(recent <= limit, "admissions in 60 seconds never exceed the rate limit")

    def check_rate_limit_rejection(self, window, last_snapshot, second, retry_seconds):
        limit = last_snapshot.limits.per_minute
        observed = self.admissions[window][: last_snapshot.admissions[window]]
        recent = [
            true_time for _, true_time in observed if true_time > second - 60 - MAX_SKEW_SECONDS
        ]
        check_invariant(len(recent) >= limit, "only a full rate window rejects")
        check_invariant(1 <= retry_seconds <= 60, "retry-after is 1 to 60")
        # With clock skew the true wait can exceed 60 s, the maximum of retry-after.
        wait = retry_seconds + MAX_SKEW_SECONDS * (retry_seconds == 60)
        still_in_window = [
            admitted_second
            for admitted_second, _ in observed
            if admitted_second > second + wait - 60
        ]
        check_invariant(len(still_in_window) < limit, "retry-after is long enough")

    def is_model_allowed(self, intent, limits):
        allowlists = limits.models, intent.key and intent.key.models
        return all(intent.request.model in models for models in allowlists if models)

    def add_reservation(self, record_id, intent, last_snapshot):
        """Check and add a reservation. `last_snapshot` is what its process read, if anything."""
        request, state = intent.request, self.take_snapshot()
        check_invariant(record_id not in self.reservations, "a reservation is created once")
        check_invariant(
            len(self.reservations) < self.limits.max_parallel, "at most max_parallel run"
        )
        check_invariant(self.is_model_allowed(intent, self.limits), "only an allowed model runs")
        for other in self.waiters.keys() & (last_snapshot or state).waiters:
            shares_funds = _get_funding_source(self.waiters[other]) == _get_funding_source(intent)
            check_invariant(not (other < record_id and shares_funds), "the wait queue is FIFO")
        self.reservations[record_id] = intent
        intent.max_balance = self.balance  # since its reserve
        if request.is_token_count:
            return
        check_invariant(record_id not in self.ended, "a committed reservation is never recreated")
        check_invariant(has_funds(intent, state), "a reservation fits the unreserved funds")
        for key in (
            state.remaining.keys() & {None, intent.key} if is_billed_by_tokens(request) else ()
        ):
            worst_costs = sorted(other.worst_cost for other in self.list_token_requests(key))
            check_invariant(
                sum(worst_costs[:-1]) < state.remaining[key],
                "funds cover all worst cases but the largest",
            )

    def commit_reservation(self, record_id, cost, calls):
        self.ended[record_id] = self.reservations.pop(record_id)
        self._charge_request(self.ended[record_id], cost, calls)

    def grant_waiver(self, intent):
        check_invariant(
            not any(other is intent for other in self.waivers), "a waiver is counted once"
        )
        self.waivers.append(intent)
        is_first, self.waived_tokens = (
            not self.waived_tokens,
            self.waived_tokens + intent.waiver_cost,
        )
        max_waived_tokens = min(self.defaults.waived_tokens_per_day, intent.max_balance)
        check_invariant(
            is_first or self.waived_tokens <= max_waived_tokens,
            "the day's waivers exceed neither the limit nor the balance",
        )

    def add_pending_entry(self, record_id, intent):
        check_invariant(
            record_id not in self.pending_entries and record_id not in self.committed_entries,
            "a pending entry is added once",
        )
        self.pending_entries[record_id] = intent

    def commit_late_settlement(self, record_id, cost, calls):
        """Charge a request whose lease had expired. With no reservation, it may overdraw."""
        intent = self._pop_pending_entry(record_id)
        self.late_costs += cost
        self.late_calls += calls
        if intent.key:
            intent.key.late_costs += cost
        self._charge_request(intent, cost, calls)

    def commit_top_up(self, record_id):
        amount = self._pop_pending_entry(record_id).amount
        self.topped_up += amount
        self.credit += amount

    def check_balances(self, balance, calls_left):
        for intent in self.reservations.values():
            intent.max_balance = max(intent.max_balance, self.balance)
        total = self.granted - self.expired_allowance + self.topped_up - self.charged
        check_invariant(
            balance == total == self.balance,
            "balance = grants - expired allowances + top-ups - costs",
        )
        check_invariant(
            calls_left == self.remaining_calls, "remaining coder calls = granted - used"
        )

    def _pop_pending_entry(self, record_id):
        self.committed_entries.add(record_id)
        return self.pending_entries.pop(record_id)

    def _charge_request(self, intent, cost, calls):
        self.spend[self.day][intent.request.model] += cost
        self.remaining_calls -= calls
        self.charged += cost
        self.largest_cost = max(self.largest_cost, cost)
        from_allowance = min(cost, self.allowance)
        self.allowance -= from_allowance
        self.debt += cost - from_allowance  # deducted from credit when the day ends
        if key := intent.key:
            key.spent += cost
            overdraft = key.spent - key.late_costs - (key.spent if key.cap is None else key.cap)
            check_invariant(
                overdraft <= self.largest_cost, "a cap is overdrawn by at most one request"
            )
        if self.is_steady:
            floor = -self.largest_cost - self.late_costs
            check_invariant(self.balance >= floor, "overdraft is at most one request")
            check_invariant(self.remaining_calls >= -self.late_calls, "no coder call is overdrawn")

    def _start_day(self):
        net = self.credit - self.debt
        self.credit, self.debt = max(0, net), max(0, -net)
        self.tokens_granted_today = self.waived_tokens = 0
        self._grant_allowance(self.plans[self.plan].daily_tokens)
        self.remaining_calls = self.calls_granted_today = self.plans[self.plan].daily_coder_calls

    def _grant_allowance(self, tokens):
        """Grant `tokens` of allowance, which first repay the debt."""
        self.granted += tokens
        self.tokens_granted_today += tokens
        repaid = min(tokens, self.debt)
        self.debt -= repaid
        self.allowance += tokens - repaid


def is_billed_by_tokens(request):
    return not (request.is_billed_per_call or request.is_token_count)


def has_funds(intent, state):
    """Return whether the balance and key cap in `state` admit the request of `intent`."""
    request, keys = intent.request, state.remaining.keys() & {None, intent.key}
    if request.is_token_count:
        return all(state.remaining[key] > 0 for key in keys)
    if request.is_billed_per_call:
        return state.reserved_calls < state.remaining_calls
    return all(request.max_tokens <= state.remaining[key] - state.reserved[key] for key in keys)


def _get_funding_source(intent):
    return is_billed_by_tokens(intent.request) and (intent.key or "the balance")

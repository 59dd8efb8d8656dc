"""Computes the credit and the plan time that payments grant. No I/O and no clock."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import NamedTuple

from shannon_gateway.ledger import Cause

# Stripe charges a renewal about an hour into the new period, and its webhook may be late.
RENEWAL_GRACE_SECONDS = 86_400

_COMPENSATING_CAUSES: dict[Cause, Cause] = {"refund": "refund_failed", "dispute": "dispute_won"}


class Period(NamedTuple):
    """The time on a plan that an invoice pays for."""

    subscription: str
    plan: str
    start: int
    end: int
    is_change: bool  # a plan change, which pays only the prorated difference


@dataclass(frozen=True)
class Payment:
    """A paid Checkout Session for credit, or a paid invoice for a plan."""

    id: str
    account_id: str
    customer: str
    cents: int  # including tax, like the amounts of refunds and disputes
    intents: tuple[str, ...]  # PaymentIntent ids, by which refunds and disputes refer to it
    credit: int = 0
    period: Period | None = None


class Reversal(NamedTuple):
    """A refund that has not failed, or a dispute whose funds are currently withdrawn."""

    created: int
    id: str
    cause: Cause
    cents: int


class CreditEntry(NamedTuple):
    """One entry of `GET /v1/credits`."""

    reference: str
    cause: Cause
    amount: int


class PaidPlan(NamedTuple):
    name: str
    until: int


class _PaidInvoice(NamedTuple):
    period: Period
    cents: int
    reversed_cents: int


def compute_missing_entries(
    payment: Payment, reversals: Collection[Reversal], written: Sequence[CreditEntry]
) -> list[CreditEntry]:
    """Return the entries to append to `written` so that it matches `payment` and `reversals`."""
    sums: Counter[str] = Counter()
    for entry in written:
        sums[entry.reference] += entry.amount
    last_cause = {entry.reference: entry.cause for entry in written}
    expected = {entry.reference: entry for entry in _compute_expected_entries(payment, reversals)}
    compensations = [
        CreditEntry(reference, _COMPENSATING_CAUSES[cause], -sums[reference])
        for reference, cause in last_cause.items()
        if cause in _COMPENSATING_CAUSES and reference not in expected
    ]
    return compensations + [
        CreditEntry(reference, cause, amount - sums[reference])
        for reference, cause, amount in expected.values()
        if (cause, amount) != (last_cause.get(reference), sums[reference])
    ]


def _compute_expected_entries(
    payment: Payment, reversals: Collection[Reversal]
) -> Iterator[CreditEntry]:
    """Yield the credit of `payment` and a debit per reversal. Debits never exceed the credit."""
    yield CreditEntry(payment.id, "plan_payment" if payment.period else "purchase", payment.credit)
    remaining_credit = payment.credit
    for reversal in sorted(reversals):
        rounded_up = -(-payment.credit * reversal.cents // max(1, payment.cents))
        share = min(remaining_credit, rounded_up)
        remaining_credit -= share
        yield CreditEntry(reversal.id, reversal.cause, -share)


def filter_current_invoices(invoices: Sequence[Payment], now: float) -> list[Payment]:
    """Return the `invoices` for each subscription's latest period, if unexpired at `now`."""
    periods = [(invoice, invoice.period) for invoice in invoices if invoice.period]
    last_end: dict[str, int] = {}
    for _, period in periods:
        last_end[period.subscription] = max(period.end, last_end.get(period.subscription, 0))
    return [
        invoice
        for invoice, period in periods
        if period.end == last_end[period.subscription] and period.end + RENEWAL_GRACE_SECONDS > now
    ]


def compute_paid_plan(
    current: Mapping[Payment, Collection[Reversal]], renewing: Collection[str], now: float
) -> PaidPlan | None:
    """Return the newest plan with paid time after `now`. `current` must be sorted newest first."""
    by_subscription: dict[str, list[_PaidInvoice]] = {}
    for invoice, reversals in current.items():
        if period := invoice.period:
            reversed_cents = min(invoice.cents, sum(reversal.cents for reversal in reversals))
            paid = _PaidInvoice(period, invoice.cents, reversed_cents)
            by_subscription.setdefault(period.subscription, []).append(paid)
    plans = (
        _compute_subscription_plan(paid, renews=subscription_id in renewing)
        for subscription_id, paid in by_subscription.items()
    )
    return next((plan for plan in plans if plan and plan.until > now), None)


def _compute_subscription_plan(
    invoices: Sequence[_PaidInvoice], *, renews: bool
) -> PaidPlan | None:
    """Return the plan that one period's `invoices` grant: the initial one and any plan changes.

    A fully reversed plan change is ignored. Other reversals shorten the period in proportion to the
    total paid for it.
    """
    invoices = list(
        dropwhile(lambda invoice: 0 < invoice.cents == invoice.reversed_cents, invoices)
    )
    # Stripe prorates a plan change as if the period were paid, even after a failed renewal.
    if all(invoice.period.is_change for invoice in invoices):
        return None
    newest = invoices[0].period
    paid, reversed_cents = (
        sum(invoice.cents for invoice in invoices),
        sum(invoice.reversed_cents for invoice in invoices),
    )
    if not reversed_cents:
        return PaidPlan(newest.plan, newest.end + (RENEWAL_GRACE_SECONDS if renews else 0))
    length = newest.end - min(invoice.period.start for invoice in invoices)
    return PaidPlan(newest.plan, newest.end - length * reversed_cents // paid)

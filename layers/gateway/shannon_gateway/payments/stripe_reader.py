"""Reads Stripe's current state into `entitlements` types, omitting objects without our tag."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from stripe import (
    Dispute,
    InvalidRequestError,
    Invoice,
    InvoiceLineItem,
    ListObject,
    Refund,
    StripeObject,
    Subscription,
)
from stripe.checkout import Session

from shannon_gateway.payments.connection import StripeConnection
from shannon_gateway.payments.customer_store import CustomerStore
from shannon_gateway.payments.entitlements import Payment, Period, Reversal

_PAGE_SIZE = 100  # Stripe's maximum
_MAX_PERIOD_SECONDS = 370 * 86_400  # an operator may add a yearly price by hand

_Object = TypeVar("_Object", bound=StripeObject)


class AccountSubscription(NamedTuple):
    """A Stripe subscription and the account that it belongs to."""

    id: str
    account_id: str
    customer: str
    plan: str | None
    cents: int  # per month, before tax
    status: str
    period_start: int
    period_end: int
    ends_at: int | None

    @property
    def has_ended(self) -> bool:
        return self.status in ("canceled", "incomplete_expired")

    @property
    def is_overdue(self) -> bool:
        """Whether the latest invoice is unpaid."""
        return self.status in ("incomplete", "past_due", "unpaid")

    @property
    def renews(self) -> bool:
        is_ending = self.ends_at is not None and self.ends_at <= self.period_end
        return self.status in ("active", "trialing") and not is_ending


class StripeReader:
    """Reads payments, subscriptions and reversals from Stripe, without caching."""

    def __init__(self, connection: StripeConnection, customer_store: CustomerStore) -> None:
        self._stripe = connection.client.v1
        self._customer_store = customer_store

    def fetch_purchase(self, session_id: str) -> Payment | None:
        return self.parse_purchase(self._stripe.checkout.sessions.retrieve(session_id))

    def fetch_plan_payment(self, invoice_id: str) -> Payment | None:
        invoice = self._stripe.invoices.retrieve(invoice_id, {"expand": ["payments"]})
        return self._parse_plan_payment(invoice)

    def find_payment_by_intent(self, intent: str) -> Payment | None:
        for session in self._stripe.checkout.sessions.list({"payment_intent": intent}):
            if session.mode == "payment":
                return self.parse_purchase(session)
        payments = self._stripe.invoice_payments
        for paid in payments.list(
            {"payment": {"type": "payment_intent", "payment_intent": intent}}
        ):
            return self.fetch_plan_payment(get_object_id(paid.invoice))
        return None

    def fetch_subscription(self, subscription_id: str) -> AccountSubscription | None:
        """Return the subscription, even if it has ended, or None if it lacks this gateway's tag."""
        return self._parse_subscription(self._stripe.subscriptions.retrieve(subscription_id))

    def list_subscriptions(self, customer: str | None = None) -> list[AccountSubscription]:
        """Return the subscriptions that have not ended, of `customer` or of all if None."""
        listed = iter_all_pages(self._stripe.subscriptions.list, customer=customer)
        parsed = filter(None, map(self._parse_subscription, listed))
        return [subscription for subscription in parsed if not subscription.has_ended]

    def list_recent_invoices(self, customer: str, now: float) -> list[Payment]:
        """Return the paid plan invoices of `customer` that could cover `now`, newest first."""
        return self._list_paid_invoices(
            customer=customer, created={"gte": int(now) - _MAX_PERIOD_SECONDS}
        )

    def list_all_payments(self) -> list[Payment]:
        sessions = iter_all_pages(self._stripe.checkout.sessions.list, status="complete")
        return [*filter(None, map(self.parse_purchase, sessions)), *self._list_paid_invoices()]

    def list_reversals(self, payment: Payment) -> list[Reversal]:
        per_intent = (self._iter_reversals(payment_intent=intent) for intent in payment.intents)
        return [reversal for pairs in per_intent for _, reversal in pairs]

    def list_all_reversals(self) -> dict[str, list[Reversal]]:
        """Return all refunds and disputes in effect, by PaymentIntent id."""
        by_intent = defaultdict(list)
        for intent, reversal in self._iter_reversals():
            by_intent[intent].append(reversal)
        return by_intent

    def parse_purchase(self, session: Session) -> Payment | None:
        metadata = to_metadata_dict(session.metadata)
        account_id = self._customer_store.parse_account_id(metadata)
        is_paid = session.status == "complete" and session.payment_status != "unpaid"
        if not (account_id and is_paid and session.mode == "payment"):
            return None
        return Payment(
            session.id,
            account_id,
            get_object_id(session.customer),
            cents=session.amount_total or 0,
            intents=_get_object_ids([session.payment_intent]),
            credit=int(metadata["credit"]),  # fixed before Stripe added any tax
        )

    def _list_paid_invoices(self, **filters: object) -> list[Payment]:
        paid = iter_all_pages(
            self._stripe.invoices.list, status="paid", expand=["data.payments"], **filters
        )
        return list(filter(None, map(self._parse_plan_payment, paid)))

    def _parse_plan_payment(self, invoice: Invoice) -> Payment | None:
        details = invoice.parent and invoice.parent.subscription_details
        account_id = details and self._customer_store.parse_account_id(
            to_metadata_dict(details.metadata)
        )
        if not (details and account_id and invoice.status == "paid"):
            return None
        periods = list(self._parse_periods(invoice, get_object_id(details.subscription)))
        if not periods:
            return None
        paid = (
            invoice_payment
            for invoice_payment in invoice.payments or ()
            if invoice_payment.status == "paid"
        )
        return Payment(
            invoice.id,
            account_id,
            get_object_id(invoice.customer),
            cents=max(invoice.total, invoice.amount_paid),
            intents=_get_object_ids(
                getattr(invoice_payment.payment, "payment_intent", None) for invoice_payment in paid
            ),
            period=max(periods, key=lambda period: (period.end, period.start)),
        )

    def _parse_periods(self, invoice: Invoice, subscription: str) -> Iterator[Period]:
        lines = list(invoice.lines.auto_paging_iter())
        changed = {line.period.end for line in lines if _is_unused_time(line)}
        for line in lines:
            price = line.pricing and line.pricing.price_details
            plan = self._customer_store.parse_plan_name(price.product) if price else None
            if plan and not _is_unused_time(line):
                start, end = line.period.start, line.period.end
                yield Period(subscription, plan, start, end, is_change=end in changed)

    def _parse_subscription(self, subscription: Subscription) -> AccountSubscription | None:
        if not (
            account_id := self._customer_store.parse_account_id(
                to_metadata_dict(subscription.metadata)
            )
        ):
            return None
        item = subscription["items"].data[0]
        at_period_end = item.current_period_end if subscription.cancel_at_period_end else None
        return AccountSubscription(
            subscription.id,
            account_id,
            get_object_id(subscription.customer),
            self._customer_store.parse_plan_name(get_object_id(item.price.product)),
            item.price.unit_amount or 0,
            subscription.status,
            item.current_period_start,
            item.current_period_end,
            subscription.cancel_at or at_period_end,
        )

    def _iter_reversals(self, **filters: str) -> Iterator[tuple[str, Reversal]]:
        for refund in iter_all_pages(self._stripe.refunds.list, **filters):
            if _is_refunded(refund):
                reversal = Reversal(refund.created, refund.id, "refund", refund.amount)
                yield get_object_id(refund.payment_intent), reversal
        for dispute in iter_all_pages(self._stripe.disputes.list, **filters):
            if _is_withdrawn(dispute):
                reversal = Reversal(dispute.created, dispute.id, "dispute", dispute.amount)
                yield get_object_id(dispute.payment_intent), reversal


def iter_all_pages(
    list_method: Callable[[Any], ListObject[_Object]], **filters: object
) -> Iterator[_Object]:
    """Yield all objects of `list_method`, newest first. A missing customer has no objects."""
    params = {name: value for name, value in filters.items() if value is not None}
    try:
        return list_method({"limit": _PAGE_SIZE, **params}).auto_paging_iter()
    except InvalidRequestError as error:
        if (error.code, error.param) == ("resource_missing", "customer"):
            return iter(())
        raise


def get_object_id(reference: str | StripeObject | None) -> str:
    """Return the id of `reference`, which Stripe sends as an id or as an expanded object."""
    return str(reference["id"]) if isinstance(reference, StripeObject) else reference or ""


def _get_object_ids(references: Iterable[str | StripeObject | None]) -> tuple[str, ...]:
    return tuple(filter(None, map(get_object_id, references)))


def to_metadata_dict(metadata: StripeObject | None) -> dict[str, str]:
    return metadata.to_dict() if metadata else {}


def _is_unused_time(line: InvoiceLineItem) -> bool:
    """Return whether `line` is the proration credit for the old price after a plan change."""
    item = line.parent and line.parent.subscription_item_details
    proration = item and item.proration_details
    return bool(item and (line.amount < 0 or (proration and proration.credited_items)))


def _is_refunded(refund: Refund) -> bool:
    return refund.status not in ("failed", "canceled")


def _is_withdrawn(dispute: Dispute) -> bool:
    """Return whether `dispute` currently withholds funds. An inquiry is a dispute that does not."""
    return (
        dispute.status != "won"
        and sum(transaction.amount for transaction in dispute.balance_transactions) < 0
    )

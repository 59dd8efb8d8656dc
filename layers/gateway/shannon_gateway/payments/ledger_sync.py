"""Synchronizes the ledger with Stripe. Safe with any number of concurrent writers.

A payment's entries have the idempotency keys `stripe:<payment id>:0`, `:1` and so on. A writer
reads them, then reads Stripe, and appends the missing entries. If two append concurrently, one
conflicts on the key and restarts. After writing, a writer compares again, since Stripe may have
changed. If it crashes, Stripe redelivers the unacknowledged webhook. Plans use the same loop.

A test-mode writer checks in each iteration whether the gateway has gone live. So a write that races
with going live is reversed either by `go_live` or by the writer itself.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from shannon_gateway.accounts import AccountError, AccountService
from shannon_gateway.config import GatewayConfig
from shannon_gateway.conversation import JsonObject
from shannon_gateway.ledger import TopUpRecord
from shannon_gateway.payments import entitlements
from shannon_gateway.payments.customer_store import CustomerStore
from shannon_gateway.payments.entitlements import CreditEntry, PaidPlan, Payment
from shannon_gateway.payments.stripe_reader import StripeReader

_MAX_ATTEMPTS = 20


class LedgerSync:
    """The only part of payments that writes to the ledger."""

    def __init__(
        self,
        stripe_reader: StripeReader,
        customer_store: CustomerStore,
        accounts: AccountService,
        config: GatewayConfig,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._stripe_reader = stripe_reader
        self._customer_store = customer_store
        self._accounts = accounts
        self._default_plan = config.billing.default_plan
        self._clock = clock

    def sync_payment(self, payment: Payment) -> None:
        """Record `payment` with its refunds and disputes, and update the plan that it pays for."""
        for _ in _iter_attempts():
            written = self._read_entries(payment.account_id, payment.id)
            if self._customer_store.is_mode_disabled():
                self.reverse_test_payment(payment.account_id, payment.id)
                return
            missing = entitlements.compute_missing_entries(
                payment, self._stripe_reader.list_reversals(payment), written
            )
            if not missing:
                break
            self._append_entries(payment.account_id, payment.id, missing, len(written))
        if payment.period:
            self.sync_plan(payment.account_id, payment.customer)

    def reverse_test_payment(self, account_id: str, payment_id: str) -> None:
        """Append an entry that makes the entries of `payment_id` sum to 0, unless they do."""
        for _ in _iter_attempts():
            written = self._read_entries(account_id, payment_id)
            if not (credit := sum(entry.amount for entry in written)):
                return
            reversal = CreditEntry(payment_id, "test_mode_reversal", -credit)
            self._append_entries(account_id, payment_id, [reversal], len(written))

    def sync_plan(self, account_id: str, customer: str = "") -> None:
        """Set the account's plan from the paid invoices of `customer` and its stored customers."""
        customer_ids = self._customer_store.get_customer_ids(account_id)
        # The table may have been restored from before the first payment.
        if customer and not customer_ids.history:
            self._customer_store.replace_customer(account_id, customer_ids, customer)
        for attempt in _iter_attempts():
            account = self._accounts.get_summary(account_id)
            is_disabled = self._customer_store.is_mode_disabled()
            if is_disabled and attempt == 0:  # the plan may be a live one
                return
            paid = None if is_disabled else self.fetch_paid_plan(account_id, customer)
            if has_plan(account, paid):
                return
            name, until = paid or (self._default_plan, None)
            self._accounts.set_plan(account_id, name, until=until)

    def is_recorded(self, payment: Payment) -> bool:
        return (
            self._accounts.get_top_up(payment.account_id, _format_idempotency_key(payment.id, 0))
            is not None
        )

    def _read_entries(self, account_id: str, payment_id: str) -> list[CreditEntry]:
        return read_recorded_entries(payment_id, partial(self._accounts.get_top_up, account_id))

    def _append_entries(
        self, account_id: str, payment_id: str, entries: Sequence[CreditEntry], start_index: int
    ) -> None:
        """Append `entries` from `start_index`. Stop at an index that another writer has used."""
        for index, (reference, cause, amount) in enumerate(entries, start_index):
            key = _format_idempotency_key(payment_id, index)
            try:
                if not self._accounts.add_credit(
                    account_id, amount, key, cause=cause, reference=reference
                ):
                    return
            except AccountError:
                if self._accounts.get_top_up(account_id, key):
                    return
                raise

    def fetch_paid_plan(self, account_id: str, customer: str = "") -> PaidPlan | None:
        """Return the plan that `customer` and the account's stored customers have paid for."""
        history = self._customer_store.get_customer_ids(account_id).history
        customers = list(dict.fromkeys(filter(None, (*history, customer))))
        now, stripe_reader = self._clock(), self._stripe_reader
        recent = [
            invoice
            for customer in customers
            for invoice in stripe_reader.list_recent_invoices(customer, now)
        ]
        renewing = [
            subscription.id
            for customer in customers
            for subscription in stripe_reader.list_subscriptions(customer)
            if subscription.renews
        ]
        invoices = entitlements.filter_current_invoices(recent, now)
        return entitlements.compute_paid_plan(
            {invoice: stripe_reader.list_reversals(invoice) for invoice in invoices}, renewing, now
        )


def read_recorded_entries(
    payment_id: str, get_top_up: Callable[[str], TopUpRecord | None]
) -> list[CreditEntry]:
    entries: list[CreditEntry] = []
    while record := get_top_up(_format_idempotency_key(payment_id, len(entries))):
        entries.append(CreditEntry(record.reference or "", record.cause, record.amount))
    return entries


def has_plan(account: JsonObject, paid: PaidPlan | None) -> bool:
    """Return whether `account` matches `paid`. If that is None, any plan without expiry matches."""
    if paid is None:
        return account["plan_until"] is None
    return (account["plan"], account["plan_until"]) == paid


def _iter_attempts() -> Iterator[int]:
    """Yield `_MAX_ATTEMPTS` times, then raise `AccountError`, so that sync loops terminate."""
    yield from range(_MAX_ATTEMPTS)
    raise AccountError(f"the ledger still differs from Stripe after {_MAX_ATTEMPTS} attempts")


def _format_idempotency_key(payment_id: str, index: int) -> str:
    return f"stripe:{payment_id}:{index}"


def parse_payment_id(idempotency_key: str) -> str:
    """Return the payment id in `idempotency_key`, or "" if `LedgerSync` did not write it."""
    match idempotency_key.split(":"):
        case ["stripe", payment_id, _]:
            return payment_id
    return ""

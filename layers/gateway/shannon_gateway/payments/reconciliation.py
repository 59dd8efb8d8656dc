"""Finds discrepancies between Stripe and the ledger, for `audit --stripe` and `payments sync`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import NamedTuple

from shannon_gateway.conversation import JsonObject
from shannon_gateway.ledger import TopUpRecord
from shannon_gateway.payments import entitlements
from shannon_gateway.payments.context import PaymentsContext
from shannon_gateway.payments.entitlements import Payment, Reversal
from shannon_gateway.payments.ledger_sync import has_plan, read_recorded_entries
from shannon_gateway.payments.stripe_reader import AccountSubscription
from shannon_gateway.reports import ReportService

_PARALLEL_ACCOUNTS = 8


class Discrepancy(NamedTuple):
    """A difference between Stripe and the ledger."""

    account_id: str
    reference: str  # Stripe's id
    problem: str
    payment: Payment | None = None  # the payment to sync, if that resolves the discrepancy


class StripeReconciliation:
    """Compares Stripe with the ledger. Reads each Stripe list once, not once per account."""

    def __init__(self, context: PaymentsContext, reports: ReportService) -> None:
        self._context = context
        self._reports = reports
        self._payments: defaultdict[str, list[Payment]] = defaultdict(list)
        self._subscriptions: defaultdict[str, list[AccountSubscription]] = defaultdict(list)
        for payment in context.stripe_reader.list_all_payments():
            self._payments[payment.account_id].append(payment)
        for subscription in context.stripe_reader.list_subscriptions():
            self._subscriptions[subscription.account_id].append(subscription)
        self._reversals: Mapping[str, list[Reversal]] = context.stripe_reader.list_all_reversals()
        self._accounts = {
            summary["account_id"]: summary for summary in context.accounts.list_summaries()
        }

    def count_payments(self, account_ids: Sequence[str] = ()) -> int:
        """Return the number of payments of `account_ids`, or of all accounts if it is empty."""
        return sum(
            len(self._payments[account_id]) for account_id in self._select_accounts(account_ids)
        )

    def find_discrepancies(self, account_ids: Sequence[str] = ()) -> list[Discrepancy]:
        """Return the discrepancies of `account_ids`, or of all accounts if empty. Read-only."""
        with ThreadPoolExecutor(_PARALLEL_ACCOUNTS) as pool:
            return [
                discrepancy
                for discrepancies in pool.map(
                    self._find_account_discrepancies, self._select_accounts(account_ids)
                )
                for discrepancy in discrepancies
            ]

    def _select_accounts(self, account_ids: Sequence[str]) -> list[str]:
        return [
            account_id
            for account_id in self._payments
            if not account_ids or account_id in account_ids
        ]

    def _find_account_discrepancies(self, account_id: str) -> list[Discrepancy]:
        payments = self._payments[account_id]
        if (account := self._accounts.get(account_id)) is None:
            return [
                Discrepancy(account_id, payment.id, "was paid for no known account")
                for payment in payments
            ]
        records = {
            record.idempotency_key: record for record in self._reports.list_top_ups(account_id)
        }
        discrepancies = [
            discrepancy
            for payment in payments
            for discrepancy in self._find_missing_entries(payment, records)
        ]
        return [
            *discrepancies,
            *self._find_plan_discrepancies(
                account, [payment for payment in payments if payment.period]
            ),
        ]

    def _find_missing_entries(
        self, payment: Payment, records: Mapping[str, TopUpRecord]
    ) -> Iterator[Discrepancy]:
        written = read_recorded_entries(payment.id, records.get)
        for entry in entitlements.compute_missing_entries(
            payment, self._get_reversals(payment), written
        ):
            problem = f"is missing from the ledger ({entry.cause}, {entry.amount:+,} tokens)"
            yield Discrepancy(payment.account_id, entry.reference, problem, payment)

    def _find_plan_discrepancies(
        self, account: JsonObject, invoices: list[Payment]
    ) -> Iterator[Discrepancy]:
        account_id, now = account["account_id"], self._context.clock()
        renewing = [
            subscription.id
            for subscription in self._subscriptions.get(account_id, ())
            if subscription.renews
        ]
        if account["deleted"] or account["suspended"]:
            for subscription_id in renewing:
                yield Discrepancy(
                    account_id,
                    subscription_id,
                    "still renews for an account that is deleted or suspended",
                )
        if not invoices:
            return
        current = {
            invoice: self._get_reversals(invoice)
            for invoice in entitlements.filter_current_invoices(invoices, now)
        }
        paid = entitlements.compute_paid_plan(current, renewing, now)
        # An expired plan is no discrepancy: the daily rollover ends it.
        has_expired = paid is None and (account["plan_until"] or 0) <= now
        if not (has_expired or has_plan(account, paid)):
            expected_plan = _format_plan(*paid) if paid else "no plan now"
            actual_plan = _format_plan(account["plan"], account["plan_until"])
            problem = f"pays for {expected_plan}, but the ledger has {actual_plan}"
            yield Discrepancy(account_id, invoices[0].id, problem, invoices[0])

    def _get_reversals(self, payment: Payment) -> list[Reversal]:
        return [
            reversal for intent in payment.intents for reversal in self._reversals.get(intent, ())
        ]


def _format_plan(name: str, until: int | None) -> str:
    return (
        f"{name} until {datetime.fromtimestamp(until, UTC):%Y-%m-%d %H:%M} UTC" if until else name
    )

"""Reverses the credit and plans that were bought in Stripe's test mode, once a gateway is live.

A live key cannot read test-mode objects, so they are found in the table: an account that bought in
test mode has a test-mode customer, and the id of each purchase starts with `cs_test_`.
"""

from collections.abc import Iterator, Sequence

from shannon_gateway.payments.context import PaymentsContext
from shannon_gateway.payments.ledger_sync import parse_payment_id
from shannon_gateway.payments.reconciliation import Discrepancy
from shannon_gateway.reports import ReportService

_TEST_PURCHASE_PREFIX = "cs_test_"


def reverse_test_purchases(context: PaymentsContext, reports: ReportService) -> list[Discrepancy]:
    """Disable test mode, then reverse and return what remains of its purchases. Idempotent."""
    assert context.live
    context.customer_store.mark_gateway_live()  # first, so that no later purchase is missed
    reversed_purchases = []
    for account_id in _list_test_accounts(context):
        context.accounts.get_summary(account_id)  # commits any pending entry
        for purchase in _find_test_credit(reports, account_id):
            context.ledger_sync.reverse_test_payment(account_id, purchase.reference)
            reversed_purchases.append(purchase)
        reversed_purchases += _find_test_plan(context, account_id)
        context.ledger_sync.sync_plan(account_id)
    return reversed_purchases


def find_test_purchases(
    context: PaymentsContext, reports: ReportService, account_ids: Sequence[str] = ()
) -> list[Discrepancy]:
    """Return the unreversed test-mode purchases of `account_ids`, or of all accounts if empty."""
    return [
        purchase
        for account_id in _list_test_accounts(context, account_ids)
        for purchase in (
            *_find_test_credit(reports, account_id),
            *_find_test_plan(context, account_id),
        )
    ]


def _list_test_accounts(context: PaymentsContext, account_ids: Sequence[str] = ()) -> list[str]:
    return context.customer_store.filter_test_accounts(
        account_ids or context.accounts.list_account_ids()
    )


def _find_test_credit(reports: ReportService, account_id: str) -> Iterator[Discrepancy]:
    credit_by_payment: dict[str, int] = {}
    for record in reports.list_top_ups(account_id):
        payment_id = parse_payment_id(record.idempotency_key)
        if payment_id.startswith(_TEST_PURCHASE_PREFIX):
            credit_by_payment[payment_id] = credit_by_payment.get(payment_id, 0) + record.amount
    for payment_id, credit in credit_by_payment.items():
        if credit:
            yield Discrepancy(account_id, payment_id, f"is test-mode credit ({credit:,} tokens)")


def _find_test_plan(context: PaymentsContext, account_id: str) -> Iterator[Discrepancy]:
    """Yield the account's plan if it has an end, as only paid plans do, but no live payment."""
    account = context.accounts.get_summary(account_id)
    is_unexpired = (account["plan_until"] or 0) > context.clock()
    if is_unexpired and context.ledger_sync.fetch_paid_plan(account_id) is None:
        yield Discrepancy(account_id, account["plan"], "is a plan that was bought in test mode")

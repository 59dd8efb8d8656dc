"""Compares the top-ups and the Stripe ids of an old table with those of a restored one.

A top-up is copied under its own idempotency key, so a webhook or `payments sync` that writes the
same entry cannot repeat it. A payment's entries are copied in order, and only while the two tables
agree on them: an entry that differs was written from Stripe's later state.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from shannon_gateway.accounts import Difference, LedgerTable
from shannon_gateway.ledger import RecordQueries, TopUpRecord
from shannon_gateway.payments.customer_store import CustomerIds, CustomerStore
from shannon_gateway.payments.ledger_sync import parse_payment_id


def compare_top_ups(
    account_id: str, old: LedgerTable, restored: LedgerTable
) -> Iterator[Difference]:
    """Yield a difference for each payment or manual top-up that `restored` lacks."""
    existing = _read_top_ups(restored, account_id)
    records_by_reference: defaultdict[str, list[TopUpRecord]] = defaultdict(list)
    old_records = sorted(
        _read_top_ups(old, account_id).values(),
        key=lambda record: (record.created, record.commit_sequence),
    )
    for record in old_records:
        key = record.idempotency_key
        records_by_reference[parse_payment_id(key) or key].append(record)
    for reference, records in records_by_reference.items():
        records.sort(key=lambda record: (len(record.id), record.id))  # by index: `:10` after `:9`
        if not all(_is_same_entry(record, existing.get(record.id, record)) for record in records):
            if not parse_payment_id(records[0].idempotency_key):
                detail = f"conflict: the old table has {records[0].amount:+,} under this key"
                yield Difference("top_up", reference, detail)
        elif missing := [record for record in records if record.id not in existing]:
            detail = ", ".join(f"{record.cause} {record.amount:+,}" for record in missing)
            apply = partial(_copy_entries, restored, account_id, missing)
            yield Difference("top_up", reference, detail, apply)


def compare_customers(
    account_id: str, old: LedgerTable, restored: LedgerTable
) -> Iterator[Difference]:
    """Yield a difference for each mode in which the account's Stripe customer has changed."""
    for is_live in (True, False):
        old_ids = CustomerStore(old.table, live=is_live).get_customer_ids(account_id)
        store = CustomerStore(restored.table, live=is_live)
        if not old_ids.history:
            continue
        ids = store.get_customer_ids(account_id)
        if (merged := _merge_customer_ids(old_ids, ids)) != ids:
            detail = "set the Stripe customer" if merged.current else "detach the Stripe customer"
            apply = partial(store.set_customer_ids, account_id, ids, merged)
            yield Difference("customer", merged.history[0], detail, apply)


def compare_payment_setup(old: LedgerTable, restored: LedgerTable) -> Iterator[Difference]:
    """Yield the gateway's Stripe tag and its switch to live mode, if `restored` lacks them."""
    old_store, store = (CustomerStore(source.table, live=False) for source in (old, restored))
    if (tag := old_store.find_tag()) and tag != (restored_tag := store.find_tag()):
        if restored_tag:
            yield Difference("payments", tag, "conflict: the tables have different Stripe tags")
        else:
            yield Difference("payments", tag, "set the Stripe tag", partial(store.create_tag, tag))
    if old_store.is_mode_disabled() and not store.is_mode_disabled():
        yield Difference("payments", "live", "disable test mode", store.mark_gateway_live)


def _read_top_ups(source: LedgerTable, account_id: str) -> dict[str, TopUpRecord]:
    """Return the top-ups by record id, with those that are still pending in a readable account."""
    try:
        account = source.ledger.get_account(account_id)
    except (KeyError, TypeError, ValueError):  # the account's own comparison reports the damage
        account = None
    pending = [entry.record for entry in account.pending_entries.values()] if account else []
    records = (*pending, *RecordQueries(source.table).list_top_ups(account_id))
    return {record.id: record for record in records if isinstance(record, TopUpRecord)}


def _copy_entries(restored: LedgerTable, account_id: str, records: Sequence[TopUpRecord]) -> None:
    for record in records:
        if not _is_same_entry(record, restored.ledger.copy_top_up(account_id, record)):
            return


def _is_same_entry(first: TopUpRecord, second: TopUpRecord) -> bool:
    first_entry, second_entry = (
        (record.amount, record.cause, record.reference or record.idempotency_key)
        for record in (first, second)
    )
    return first_entry == second_entry


def _merge_customer_ids(old: CustomerIds, restored: CustomerIds) -> CustomerIds:
    """Merge the histories. The newest customer is current, unless either table has detached it."""
    added = tuple(customer for customer in restored.history if customer not in old.history)
    if added:
        return CustomerIds(restored.current, added + old.history)
    is_detached = old.history[0] in restored.history and not restored.current
    return CustomerIds("" if is_detached else old.current, old.history)

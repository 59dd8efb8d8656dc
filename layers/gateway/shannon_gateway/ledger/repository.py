"""Reads and writes an account's item and its records."""

from collections.abc import Iterable, Iterator

from shannon_gateway.clients import Table, UpdateBuilder, WriteResult, encode_number
from shannon_gateway.ledger import account_codec
from shannon_gateway.ledger.account import Account
from shannon_gateway.ledger.record_codec import decode_record, decode_usage_record, encode_record
from shannon_gateway.ledger.records import DailyTotals, LedgerRecord, UsageRecord

ACCOUNT_SK = "account"


class AccountRepository:
    """Table access in terms of accounts and records. `account_updates` builds the updates."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def get_account(self, account_id: str, *, consistent: bool = True) -> Account | None:
        item = self.table.get_item((account_id, ACCOUNT_SK), consistent=consistent)
        return account_codec.decode_account(item) if item else None

    def get_accounts(self, account_ids: Iterable[str]) -> Iterator[Account]:
        """Yield the accounts that exist, in no particular order."""
        keys = [(account_id, ACCOUNT_SK) for account_id in account_ids]
        return map(account_codec.decode_account, self.table.get_items(keys))

    def get_record(self, account_id: str, record_id: str) -> LedgerRecord | None:
        item = self.table.get_item((account_id, record_id))
        return decode_record(item) if item else None

    def get_usage_records(self, account_id: str, record_ids: Iterable[str]) -> list[UsageRecord]:
        """Return the usage records of `record_ids` that exist, in no particular order."""
        return list(
            map(
                decode_usage_record,
                self.table.get_items([(account_id, record_id) for record_id in record_ids]),
            )
        )

    def list_daily_totals(self, account: Account, first_day: int = 0) -> list[DailyTotals]:
        """Return the totals from `first_day` through `account.day`, oldest first."""
        days = []
        if first_day < account.day:
            # Skip any stored totals for `account.day`: the account's own may be newer.
            bounds = (
                account_codec.format_day_sort_key(first_day),
                account_codec.format_day_sort_key(account.day - 1),
            )
            days = [
                account_codec.decode_daily_totals(item)
                for item in self.table.query_items(account.id, *bounds)
            ]
        return [*days, DailyTotals(account.day, account.cost_by_model, account.calls_spent)]

    def create_account(self, account: Account) -> None:
        self.table.put_if_absent(
            (account.id, ACCOUNT_SK), account_codec.encode_new_account(account)
        )

    def update_account(self, account_id: str, update: UpdateBuilder) -> bool:
        """Apply `update` to the account's item. Return False if its condition failed."""
        return (
            self.table.update_item((account_id, ACCOUNT_SK), **update.build_expressions())
            is not None
        )

    def update_and_get_account(
        self, account_id: str, update: UpdateBuilder
    ) -> WriteResult[Account]:
        """Apply `update`, and return the result with the decoded account, if DynamoDB sent it."""
        succeeded, item, was_retried = self.table.update_and_get_item(
            (account_id, ACCOUNT_SK), **update.build_expressions()
        )
        return WriteResult(
            succeeded, account_codec.decode_account(item) if item else None, was_retried
        )

    def write_usage_record(self, account_id: str, record: UsageRecord) -> UsageRecord:
        """Write `record` unless its id exists, and return whichever record is stored."""
        if self.table.put_if_absent((account_id, record.id), encode_record(record)):
            return record
        item = self.table.get_item((account_id, record.id))
        return decode_usage_record(item) if item else record

    def write_pending_record(self, account_id: str, record: LedgerRecord) -> None:
        """Write `record` if its id is new, or if the stored record has the status `expired`."""
        self.table.put_item(
            (account_id, record.id),
            encode_record(record),
            ConditionExpression="attribute_not_exists(pk) OR #status = :expired",
            ExpressionAttributeNames={"#status": "status"},
            ExpressionAttributeValues={":expired": {"S": "expired"}},
        )

    def save_daily_totals(self, account: Account) -> None:
        """Store the totals of `account.day`, unless totals from a later snapshot are stored.

        A rollover succeeds only from the latest snapshot, so the final totals are the ones kept.
        """
        self.table.put_item(
            (account.id, account_codec.format_day_sort_key(account.day)),
            account_codec.encode_daily_totals(account),
            ConditionExpression="attribute_not_exists(pk) OR epoch < :epoch",
            ExpressionAttributeValues={":epoch": encode_number(account.commit_sequence)},
        )

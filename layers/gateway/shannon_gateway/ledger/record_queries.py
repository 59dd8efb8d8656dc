"""Read-only queries of an account's records, for reports."""

from shannon_gateway.clients import MAX_SORT_KEY, Table
from shannon_gateway.ledger.record_codec import decode_top_up
from shannon_gateway.ledger.records import TOP_UP_PREFIX, USAGE_PREFIX, TopUpRecord
from shannon_gateway.ledger.repository import AccountRepository

_AFTER_TOP_UPS = "topup$"


class RecordQueries:
    """Hides the sort keys of top-ups and daily totals from other packages."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def list_top_ups(self, account_id: str) -> list[TopUpRecord]:
        """Return all top-ups, newest first. They are stored by idempotency key, so all are read."""
        records = map(
            decode_top_up, self._table.query_items(account_id, TOP_UP_PREFIX, _AFTER_TOP_UPS)
        )
        return sorted(
            records,
            key=lambda record: (record.created, record.commit_sequence, record.id),
            reverse=True,
        )

    def get_daily_costs(self, account_id: str, first_day: int) -> dict[int, dict[str, int]]:
        """Return the stored costs by day number and model, starting at `first_day`."""
        repository = AccountRepository(self._table)
        account = repository.get_account(account_id)
        return (
            {
                totals.day: totals.cost_by_model
                for totals in repository.list_daily_totals(account, first_day)
            }
            if account
            else {}
        )

    def get_usage_costs(self, account_id: str) -> dict[str, int]:
        """Return the cost of every usage record, by record id."""
        items = self._table.query_items(
            account_id,
            USAGE_PREFIX,
            MAX_SORT_KEY,
            ProjectionExpression="sk, #format, cost",
            ExpressionAttributeNames={"#format": "format"},
        )
        return {item["sk"]["S"]: int(item["cost"]["N"]) for item in items}

    def has_records(self, account_id: str) -> bool:
        """Return whether `account_id` has a top-up or usage record. Their sort keys come last."""
        return any(self._table.query_items(account_id, TOP_UP_PREFIX, MAX_SORT_KEY, Limit=1))

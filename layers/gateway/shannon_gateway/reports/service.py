"""Read-only usage and credit reports for the CLI and the console."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date

from shannon_gateway.clients import AwsClients, Table
from shannon_gateway.config import Billing
from shannon_gateway.conversation import JsonObject
from shannon_gateway.ledger import decode_usage_record
from shannon_gateway.reports.filters import NO_FILTER, UsageFilter, convert_day_to_date
from shannon_gateway.reports.pagination import Paginator, serialize_credit, serialize_usage_record
from shannon_gateway.reports.totals import Totals
from shannon_gateway.reports.usage_reader import ProgressListener, UsageReader
from shannon_gateway.utc_days import get_utc_day


class ReportService(Paginator):
    """Adds full listings and totals to `Paginator`. An `account_id` of None means all accounts."""

    def __init__(
        self,
        aws: AwsClients,
        table: str,
        billing: Billing,
        *,
        clock: Callable[[], float] = time.time,
        progress: ProgressListener | None = None,
    ) -> None:
        super().__init__(Table(aws, table), billing)
        self._reader = UsageReader(self._table, clock, progress or ProgressListener())
        self._clock = clock

    def iter_usage_records(
        self,
        account_id: str | None,
        usage_filter: UsageFilter = NO_FILTER,
        limit: int | None = None,
    ) -> Iterator[JsonObject]:
        """Yield up to `limit` records matching `usage_filter`, newest first, with account ids."""
        return (
            {
                "account_id": item["pk"]["S"],
                **serialize_usage_record(decode_usage_record(item), self._billing),
            }
            for item in self._reader.read_newest_first(account_id, usage_filter, limit)
        )

    def compute_totals(
        self,
        account_id: str | None,
        groups: Sequence[str],
        usage_filter: UsageFilter = NO_FILTER,
        limit: int | None = None,
    ) -> list[JsonObject]:
        """Return totals by `groups` over all matching records, or over the newest `limit`."""
        totals = Totals(groups, self._billing)
        if limit:
            totals.add_items(self._reader.read_newest_first(account_id, usage_filter, limit))
        else:
            self._reader.read_unordered(account_id, usage_filter, totals.add_items)
        return totals.list_totals()

    def regroup_totals(
        self, detailed_totals: Iterable[JsonObject], groups: Sequence[str]
    ) -> list[JsonObject]:
        """Aggregate `detailed_totals` by `groups`, a subset of their groups, without I/O."""
        totals = Totals(groups, self._billing)
        for total in detailed_totals:
            totals.add_total(total)
        return totals.list_totals()

    def list_credits(self, account_id: str, limit: int | None = None) -> list[JsonObject]:
        """Return the newest `limit` top-ups, or all, in the format of `GET /v1/credits`."""
        records = self.list_top_ups(account_id)[:limit]
        return [serialize_credit(account_id, record, self._billing) for record in records]

    def get_daily_spend(self, account_id: str, days: int = 30) -> dict[date, dict[str, int]]:
        """Return costs by date and model for the last `days` days, from the daily totals."""
        today = get_utc_day(self._clock())
        first = today - days + 1
        daily_costs = self._records.get_daily_costs(account_id, first)
        return {
            convert_day_to_date(day): {
                model: cost for model, cost in daily_costs.get(day, {}).items() if cost
            }
            for day in range(first, today + 1)
        }

"""Aggregates usage records by account, key, model, day or month. No I/O."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from shannon_gateway.clients import Item
from shannon_gateway.config import Billing
from shannon_gateway.conversation import JsonObject
from shannon_gateway.ledger import get_arrival_seconds
from shannon_gateway.reports.currency import convert_to_usd, format_usd
from shannon_gateway.reports.filters import convert_day_to_date
from shannon_gateway.utc_days import get_utc_day

GROUP_COLUMNS = {
    "account": "account_id",
    "model": "model",
    "day": "day",
    "month": "month",
    "key": "key",
}
_REQUIRED_AMOUNTS = (
    *("requests", "prompt_tokens", "cached_tokens", "completion_tokens", "reasoning_tokens"),
    *("cost", "calls"),
)
_OPTIONAL_AMOUNTS = ("waived_cost",)  # stored only if nonzero; their columns follow `usd`
AMOUNTS = (*_REQUIRED_AMOUNTS, *_OPTIONAL_AMOUNTS)
_STORED_AMOUNTS = list(enumerate(AMOUNTS))[1:]

Labels = tuple[str | None, ...]


@cache
def _format_iso_day(day: int) -> str:
    return convert_day_to_date(day).isoformat()


def _get_day_label(item: Item) -> str:
    return _format_iso_day(get_utc_day(get_arrival_seconds(item["sk"]["S"])))


_LABEL_GETTERS: dict[str, Callable[[Item], str | None]] = {
    "account": lambda item: item["pk"]["S"],
    "model": lambda item: item["model"]["S"],
    "day": _get_day_label,
    "month": lambda item: _get_day_label(item)[:7],
    "key": lambda item: item["key_name"]["S"] if "key_name" in item else None,
}


class Totals:
    """Running sums of `AMOUNTS`, one for each combination of the groups' labels."""

    def __init__(self, groups: Sequence[str], billing: Billing) -> None:
        self._columns = [GROUP_COLUMNS[group] for group in groups]
        self._label_getters = [_LABEL_GETTERS[group] for group in groups]
        self._billing = billing
        self._sums = defaultdict[Labels, list[int]](lambda: [0] * len(AMOUNTS))

    def add_items(self, items: Iterable[Item]) -> None:
        """Add raw DynamoDB `items`. Decoding each to a `UsageRecord` would double the CPU time."""
        for item in items:
            labels = tuple([get_label(item) for get_label in self._label_getters])
            sums = self._sums[labels]
            sums[0] += 1
            for index, name in _STORED_AMOUNTS:
                if name in item:
                    sums[index] += int(item[name]["N"])

    def add_total(self, total: JsonObject) -> None:
        """Add an existing `total`, which must be grouped by at least this instance's groups."""
        sums = self._sums[tuple(total[name] for name in self._columns)]
        for index, name in enumerate(AMOUNTS):
            sums[index] += total[name]

    def list_totals(self) -> list[JsonObject]:
        """Return the totals sorted by day or month, then by descending cost."""
        return sorted(map(self._serialize_total, self._sums), key=self._get_sort_key)

    def _serialize_total(self, labels: Labels) -> JsonObject:
        total: JsonObject = dict(
            zip((*self._columns, *AMOUNTS), (*labels, *self._sums[labels]), strict=True)
        )
        total["usd"] = format_usd(convert_to_usd(total["cost"], self._billing))
        return total

    def _get_sort_key(self, total: JsonObject) -> tuple[str | int, ...]:
        period = total.get("day") or total.get("month") or ""
        labels = (total[name] or "" for name in self._columns)
        return period, -total["cost"], -total["calls"], *labels


def get_total_columns(groups: Sequence[str]) -> tuple[str, ...]:
    label_columns = (GROUP_COLUMNS[group] for group in groups)
    return (*label_columns, *_REQUIRED_AMOUNTS, "usd", *_OPTIONAL_AMOUNTS)

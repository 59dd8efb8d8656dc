"""Usage record filters, and their translation to DynamoDB query parameters."""

from dataclasses import dataclass
from datetime import date, timedelta

from shannon_gateway.clients import Item
from shannon_gateway.ledger import MAIN_KEY, USAGE_ID, format_usage_id_prefix
from shannon_gateway.utc_days import DAY_SECONDS

_UNIX_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True, kw_only=True)
class UsageFilter:
    """Matches records on all fields that are set. Days are inclusive UTC days of arrival."""

    model: str | None = None
    key: str | None = None  # a name, or `MAIN_KEY`
    status: str | None = None
    first_day: date | None = None
    last_day: date | None = None
    request_id: str | None = None
    record_or_request_id: str | None = None  # a record id if it has that format

    def get_id_range(self) -> tuple[str, str]:
        """Return the inclusive record id bounds. The first exceeds the last if none match."""
        first = format_usage_id_prefix(_get_midnight_timestamp(self.first_day or date.min))
        last = format_usage_id_prefix(
            _get_midnight_timestamp(self.last_day or date.max) + DAY_SECONDS
        )
        if self._record_id:
            return max(first, self._record_id), min(last, self._record_id)
        return first, last

    def to_query_options(self) -> Item:
        candidates = [
            ("model", self.model),
            ("status", self.status),
            ("key_name", None if self.key == MAIN_KEY else self.key),
            ("request_id", self.request_id),
            ("request_id", None if self._record_id else self.record_or_request_id),
        ]
        criteria = [(name, value) for name, value in candidates if value is not None]
        conditions = [f"#{name} = :v{index}" for index, (name, _) in enumerate(criteria)]
        options: Item = {}
        if criteria:
            options = {
                "ExpressionAttributeNames": {f"#{name}": name for name, _ in criteria},
                "ExpressionAttributeValues": {
                    f":v{index}": {"S": value} for index, (_, value) in enumerate(criteria)
                },
            }
        if self.key == MAIN_KEY:
            conditions.append("attribute_not_exists(key_name)")
        return options | {"FilterExpression": " AND ".join(conditions)} if conditions else {}

    @property
    def _record_id(self) -> str | None:
        return (
            self.record_or_request_id
            if USAGE_ID.fullmatch(self.record_or_request_id or "")
            else None
        )


NO_FILTER = UsageFilter()


def convert_day_to_date(day: int) -> date:
    return _UNIX_EPOCH + timedelta(days=day)


def _get_midnight_timestamp(day: date) -> int:
    return (day - _UNIX_EPOCH).days * DAY_SECONDS

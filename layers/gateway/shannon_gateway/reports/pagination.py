"""Paginated lists of one account's usage records and credits, for the API and the console."""

import hashlib
from dataclasses import dataclass
from itertools import islice

from shannon_gateway import errors
from shannon_gateway.clients import Item, Table
from shannon_gateway.config import Billing, Price
from shannon_gateway.conversation import JsonObject
from shannon_gateway.ledger import (
    USAGE_ID,
    RecordQueries,
    TopUpRecord,
    UsageRecord,
    decode_usage_record,
    format_usage_id_prefix,
)
from shannon_gateway.reports.currency import convert_to_usd, format_usd
from shannon_gateway.reports.filters import UsageFilter

MAX_PAGE_SIZE = 1000
MAX_SEARCH_QUERIES = 10  # about 35,000 records

_AFTER_USAGE = "use`"


@dataclass(frozen=True)
class SearchPage:
    """One page of results, newest first, with a cursor for each direction that may have more."""

    rows: list[JsonObject]
    older: str | None  # pass as `after`
    newer: str | None  # pass as `before`


class Paginator:
    """Lists one account's usage records and credits by page."""

    def __init__(self, table: Table, billing: Billing) -> None:
        self._table = table
        self._records = RecordQueries(table)
        self._billing = billing

    def get_usage_page(
        self,
        account_id: str,
        limit: int,
        after: str | None = None,
        key: str | None = None,
        since: float = 0,
    ) -> JsonObject:
        """Return the body of `GET /v1/usage`: up to `limit` records older than the id `after`.

        For a named key, pass its name as `key` and its creation time as `since`, because a revoked
        key may have had the same name.
        """
        _check_limit(limit)
        first = format_usage_id_prefix(since)
        options = _build_page_options(UsageFilter(key=key), limit, forward=False)
        last = _AFTER_USAGE if after is None else _validate_cursor("after", after)
        matches = (
            self._table.query_items(account_id, first, last, **options) if first <= last else ()
        )
        items = list(islice((item for item in matches if item["sk"]["S"] != after), limit + 1))
        return {"data": self._serialize_items(items[:limit]), "has_more": len(items) > limit}

    def search_usage(
        self,
        account_id: str,
        usage_filter: UsageFilter,
        limit: int,
        *,
        after: str | None = None,
        before: str | None = None,
    ) -> SearchPage:
        """Return up to `limit` records that match `usage_filter`, from cursor `after` or `before`.

        Stop after `MAX_SEARCH_QUERIES` queries, so a page may be short and still have a cursor.
        """
        _check_limit(limit)
        first, last = usage_filter.get_id_range()
        if before is not None:
            first = max(first, _validate_cursor("before", before))
        elif after is not None:
            last = min(last, _validate_cursor("after", after))
        cursor, forward = before or after, before is not None
        options = _build_page_options(usage_filter, limit, forward)
        items, next_cursor = self._collect_items(account_id, first, last, cursor, limit, options)
        previous_cursor = (items[0]["sk"]["S"] if items else cursor) if cursor else None
        if forward:
            return SearchPage(
                self._serialize_items(items[::-1]), older=previous_cursor, newer=next_cursor
            )
        return SearchPage(self._serialize_items(items), older=next_cursor, newer=previous_cursor)

    def list_top_ups(self, account_id: str) -> list[TopUpRecord]:
        """Return the account's top-up records, newest first."""
        return self._records.list_top_ups(account_id)

    def get_credits_page(self, account_id: str, limit: int, after: str | None = None) -> JsonObject:
        """Return the body of `GET /v1/credits`: up to `limit` credits older than the id `after`."""
        _check_limit(limit)
        records, start = self.list_top_ups(account_id), 0
        if after is not None:
            ids = [_compute_credit_id(account_id, record) for record in records]
            if after not in ids:
                raise errors.make_invalid_request_error(
                    "after: expected the id of one of your credits"
                )
            start = ids.index(after) + 1
        data = [
            serialize_credit(account_id, record, self._billing)
            for record in records[start:][:limit]
        ]
        return {"data": data, "has_more": len(records) > start + limit}

    def _collect_items(
        self, account_id: str, first: str, last: str, cursor: str | None, limit: int, options: Item
    ) -> tuple[list[Item], str | None]:
        """Return up to `limit` items beyond `cursor`, and the next cursor if more may follow."""
        items: list[Item] = []
        last_evaluated_key = None
        pages = self._table.query_pages(account_id, first, last, **options) if first <= last else ()
        for page in islice(pages, MAX_SEARCH_QUERIES):
            items += [item for item in page.items if item["sk"]["S"] != cursor]
            if len(items) > limit:
                return items[:limit], items[limit - 1]["sk"]["S"]
            last_evaluated_key = page.last_evaluated_key
        return items, last_evaluated_key

    def _serialize_items(self, items: list[Item]) -> list[JsonObject]:
        return [serialize_usage_record(decode_usage_record(item), self._billing) for item in items]


def serialize_usage_record(record: UsageRecord, billing: Billing) -> JsonObject:
    return {
        "id": record.id,
        "request_id": record.request_id,
        "created": record.created,
        "model": record.model,
        "endpoint": record.endpoint,
        "status": record.status,
        "prompt_tokens": record.usage.prompt_tokens,
        "cached_tokens": record.usage.cached_tokens,
        "completion_tokens": record.usage.completion_tokens,
        "reasoning_tokens": record.usage.reasoning_tokens,
        "cost": record.cost,
        "calls": record.calls,
        "usd": format_usd(convert_to_usd(record.cost, billing)),
        "key": record.key,
        "price": record.price and _serialize_price(record.price),
        "waived_cost": record.waived_cost,
        "search_cost": record.search_cost,
    }


def serialize_credit(account_id: str, record: TopUpRecord, billing: Billing) -> JsonObject:
    return {
        "id": _compute_credit_id(account_id, record),
        "created": record.created,
        "amount": record.amount,
        "usd": format_usd(convert_to_usd(record.amount, billing)),
        "cause": record.cause,
        "reference": record.reference or None,
    }


def _serialize_price(price: Price) -> JsonObject:
    return {
        "input": format_usd(price.input),
        "cached_input": format_usd(price.cached_input),
        "output": format_usd(price.output),
    }


def _compute_credit_id(account_id: str, record: TopUpRecord) -> str:
    """Return a URL-safe id for `record`, whose idempotency key may contain any character."""
    return "cred_" + hashlib.sha256(f"{account_id} {record.id}".encode()).hexdigest()[:24]


def _build_page_options(usage_filter: UsageFilter, limit: int, forward: bool) -> Item:
    """Return the query options for a page of `limit` records.

    DynamoDB's `Limit` counts scanned items, so set it only without a filter. It includes two extra
    items: the cursor's own, and one to detect a next page.
    """
    return {
        "ScanIndexForward": forward,
        **(usage_filter.to_query_options() or {"Limit": limit + 2}),
    }


def _check_limit(limit: int) -> None:
    if not 1 <= limit <= MAX_PAGE_SIZE:
        raise errors.make_invalid_request_error(
            f"limit: expected a number from 1 to {MAX_PAGE_SIZE}; got {limit}"
        )


def _validate_cursor(parameter: str, text: str) -> str:
    if not USAGE_ID.fullmatch(text):
        raise errors.make_invalid_request_error(f"{parameter}: expected the id of a usage record")
    return text

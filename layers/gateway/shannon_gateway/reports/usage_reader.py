"""Reads usage records in bulk, for one account or for all.

Each partition is sorted by arrival. The table has one per account and the usage index one per
status, so the index returns all accounts' records in a few queries. Its keys exist in records of
every format, so DynamoDB can backfill it. Until it has, each account is queried separately.
"""

import heapq
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, pairwise
from typing import get_args

from shannon_gateway.accounts import list_account_ids
from shannon_gateway.clients import USAGE_INDEX, Index, Item, Page, Table, get_error_code
from shannon_gateway.errors import ApiError
from shannon_gateway.ledger import Status, format_usage_id_prefix, get_arrival_seconds
from shannon_gateway.reports.filters import UsageFilter

PARALLEL_CALLS = 8
PAGE_SIZE = 500  # with a page for each parallel call, this bounds the memory
MAX_MERGE_RECORDS = 20_000  # in memory at once, divided among the merged key ranges

# The index is missing or backfilling, or the operator's IAM policy covers only the table.
_INDEX_UNAVAILABLE_CODES = frozenset(
    {"ValidationException", "ResourceNotFoundException", "AccessDeniedException"}
)


class ProgressListener:
    """Receives progress reports from a long read. This base class ignores them."""

    def advance(self, count: int) -> None:
        """Report that `count` more records were scanned. May be called from any thread."""

    def warn(self, text: str) -> None:
        """Report that the read will be slow, with the reason in `text`."""


@dataclass(frozen=True)
class _KeyRange:
    partition: str
    index: Index | None
    usage_filter: UsageFilter
    first: str
    last: str


class UsageReader:
    """Reads the usage records of one account, or of all if `account_id` is None."""

    def __init__(
        self, table: Table, clock: Callable[[], float], progress: ProgressListener
    ) -> None:
        self._table = table
        self._clock = clock
        self._progress = progress

    def read_newest_first(
        self, account_id: str | None, usage_filter: UsageFilter, limit: int | None
    ) -> Iterator[Item]:
        """Yield up to `limit` matching items, newest first, fetching later pages lazily."""
        key_ranges = self._list_key_ranges(account_id, usage_filter)
        page_size = min(PAGE_SIZE, max(20, MAX_MERGE_RECORDS // max(1, len(key_ranges))))
        if limit and not usage_filter.to_query_options():  # `Limit` counts scanned items
            page_size = min(page_size, limit)
        # Few records share a request id, so that filter needs no page limit.
        page_options = {} if usage_filter.request_id else {"Limit": page_size}
        with open_thread_pool() as pool:
            map_function = pool.map if len(key_ranges) > 1 else map
            iterators = list(
                map_function(partial(self._start_descending_query, page_options), key_ranges)
            )
        return islice(
            heapq.merge(*iterators, key=lambda item: item["sk"]["S"], reverse=True), limit
        )

    def read_unordered(
        self,
        account_id: str | None,
        usage_filter: UsageFilter,
        on_page: Callable[[list[Item]], None],
    ) -> None:
        """Query in parallel, and call `on_page` with each page of matching items, under a lock."""
        callback_lock, stop_event = threading.Lock(), threading.Event()

        def read_first_page(key_range: _KeyRange) -> list[_KeyRange]:
            page = next(self._query_pages(key_range, Limit=PAGE_SIZE))
            with callback_lock:
                on_page(page.items)
            return (
                self._split_remaining_range(key_range, page.last_evaluated_key)
                if page.last_evaluated_key
                else []
            )

        def read_all_pages(key_range: _KeyRange) -> None:
            for page in self._query_pages(key_range, Limit=PAGE_SIZE):
                if stop_event.is_set():
                    return
                with callback_lock:
                    on_page(page.items)

        with open_thread_pool() as pool:
            try:
                subranges = list(
                    chain(
                        *pool.map(read_first_page, self._list_key_ranges(account_id, usage_filter))
                    )
                )
                list(pool.map(read_all_pages, subranges))
            finally:
                stop_event.set()  # stop the other workers after Ctrl-C or a failure

    def _list_key_ranges(
        self, account_id: str | None, usage_filter: UsageFilter
    ) -> list[_KeyRange]:
        first, last = usage_filter.get_id_range()
        if first > last:
            return []
        if account_id is not None:
            return [_KeyRange(account_id, None, usage_filter, first, last)]
        if self._has_index():
            statuses = [usage_filter.status] if usage_filter.status else get_args(Status)
            remaining_filter = replace(usage_filter, status=None)
            return [
                _KeyRange(status, USAGE_INDEX, remaining_filter, first, last) for status in statuses
            ]
        self._progress.warn(
            "The table's usage index cannot be read, so each account is read in turn."
            " See 'The usage index' in docs/accounts.md."
        )
        return [
            _KeyRange(listed_id, None, usage_filter, first, last)
            for listed_id in list_account_ids(self._table)
        ]

    def _has_index(self) -> bool:
        try:
            next(self._table.query_pages("completed", "0", "0", USAGE_INDEX))
        except ApiError as error:
            if get_error_code(error.__cause__) in _INDEX_UNAVAILABLE_CODES:
                return False
            raise
        return True

    def _start_descending_query(self, page_options: Item, key_range: _KeyRange) -> Iterable[Item]:
        """Return the items of `key_range`, newest first.

        Fetch the first page eagerly, since the merge would fetch the first pages sequentially.
        """
        pages = self._query_pages(key_range, ScanIndexForward=False, **page_options)
        return chain(next(pages).items, chain.from_iterable(page.items for page in pages))

    def _split_remaining_range(
        self, key_range: _KeyRange, last_evaluated_key: str
    ) -> list[_KeyRange]:
        """Split the part of `key_range` after `last_evaluated_key` into equal time spans.

        A split point is an id prefix, never a full id, so no record is in two ranges.
        """
        first = last_evaluated_key + "!"
        start = get_arrival_seconds(last_evaluated_key)
        span = min(get_arrival_seconds(key_range.last), self._clock()) - start
        split_points = {
            format_usage_id_prefix(start + span * index / PARALLEL_CALLS)
            for index in range(PARALLEL_CALLS)
        }
        bounds = [
            first,
            *sorted(point for point in split_points if first < point < key_range.last),
            key_range.last,
        ]
        return [
            replace(key_range, first=lower, last=upper)
            for lower, upper in pairwise(bounds)
            if lower <= upper
        ]

    def _query_pages(self, key_range: _KeyRange, **options: object) -> Iterator[Page]:
        options |= key_range.usage_filter.to_query_options()
        for page in self._table.query_pages(
            key_range.partition, key_range.first, key_range.last, key_range.index, **options
        ):
            self._progress.advance(page.scanned_count)
            yield page


@contextmanager
def open_thread_pool() -> Iterator[ThreadPoolExecutor]:
    """Yield a thread pool that cancels its pending tasks on exit, as after a failure or Ctrl-C."""
    pool = ThreadPoolExecutor(PARALLEL_CALLS)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)

"""Renders usage records and totals as CSV, escaped against spreadsheet formula injection."""

import csv
import io
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from shannon_gateway.conversation import JsonObject

_PRICE_COLUMNS = {f"{part}_price": part for part in ("input", "cached_input", "output")}
COLUMNS = (
    *("account_id", "id", "request_id", "created", "model", "endpoint", "status"),
    *("prompt_tokens", "cached_tokens", "completion_tokens", "reasoning_tokens", "cost"),
    *("calls", "usd", "key", *_PRICE_COLUMNS, "waived_cost", "search_cost"),
)

_BATCH_ROWS = 1000
_TRUSTED_COLUMNS = frozenset({"account_id", "id", "endpoint", "status", "usd"})  # never user input
# A cell starts with the text, or after a semicolon or tab where a spreadsheet splits on those.
_FORMULA_START = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[ \"]*[=+\-@\t\r])")


def render_csv(rows: Iterable[JsonObject], columns: Sequence[str] = COLUMNS) -> Iterator[str]:
    """Yield `rows` as CSV chunks, starting with a header of `columns`. Escape formula prefixes."""
    lines = ([_format_cell(name, row) for name in columns] for row in rows)
    batch: list[Sequence[object]] = [columns, *islice(lines, _BATCH_ROWS)]
    while batch:
        text = io.StringIO()
        csv.writer(text).writerows(batch)
        yield text.getvalue()
        batch = list(islice(lines, _BATCH_ROWS))


def _format_cell(column: str, row: JsonObject) -> object:
    if column in _PRICE_COLUMNS:
        return row["price"] and row["price"][_PRICE_COLUMNS[column]]
    value = row[column]
    if column == "created":
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(value))
    if isinstance(value, str) and column not in _TRUSTED_COLUMNS:
        return _FORMULA_START.sub("'", value)
    return value

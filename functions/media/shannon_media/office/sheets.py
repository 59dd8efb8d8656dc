"""Renders a sheet's non-empty rows and columns as a table, with row numbers and column letters.

Storage is sparse, so a cell at XFD1048576 uses no more memory than any other.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field

from openpyxl.utils.cell import get_column_letter, range_boundaries

from shannon_media.extracted_content import format_table_row

_SPARSE_RATIO = 10  # above this many cells per value, a list is shorter than a table


@dataclass(slots=True)
class Sheet:
    """A sheet's cell text by row and column. Indexes are 1-based."""

    rows: dict[int, dict[int, str]] = field(default_factory=dict)
    hidden_rows: set[int] = field(default_factory=set)
    merged_ranges: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def format_heading(name: str | None, *, is_hidden: bool) -> str:
    return f"Sheet: {name}{' (hidden)' * is_hidden}"


def render_sheet(sheet: Sheet) -> Iterator[str]:
    _fill_merged_rows(sheet)
    yield from _render_table(sheet)
    if sheet.merged_ranges:
        yield f"[Merged: {', '.join(sheet.merged_ranges)}]"
    yield from sheet.notes


def _fill_merged_rows(sheet: Sheet) -> None:
    """Copy the value of each vertically merged range in `sheet` to its non-empty rows."""
    row_numbers = sorted(sheet.rows)
    for merged_range in sheet.merged_ranges:
        column, top, _, bottom = range_boundaries(merged_range)
        if column and top and bottom and (label := sheet.rows.get(top, {}).get(column)):
            for row_number in row_numbers[
                bisect_right(row_numbers, top) : bisect_right(row_numbers, bottom)
            ]:
                sheet.rows[row_number].setdefault(column, label)


def _render_table(sheet: Sheet) -> Iterator[str]:
    columns = sorted({column for row in sheet.rows.values() for column in row})
    is_sparse = len(columns) * len(sheet.rows) > _SPARSE_RATIO * sum(map(len, sheet.rows.values()))
    if columns and not is_sparse:
        yield format_table_row(["Row", *map(get_column_letter, columns)])
    for row_number, row in sorted(sheet.rows.items()):
        label = f"{row_number} (hidden)" if row_number in sheet.hidden_rows else str(row_number)
        if is_sparse:
            values = [f"{get_column_letter(column)}: {row[column]}" for column in sorted(row)]
        else:
            values = [row.get(column, "") for column in columns]
        yield format_table_row([label, *values])

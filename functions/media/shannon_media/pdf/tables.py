"""Renders a page's rows as text. Aligned rows become a table, which preserves empty cells."""

from bisect import insort
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from shannon_media.extracted_content import format_table_row
from shannon_media.pdf.order import MAX_COLUMNS, Row
from shannon_media.pdf.phrases import Phrase, find_overlapping

_MAX_ROW_GAP = 3  # in line heights
_MAX_WRAPPED_LINES = 5  # this many single-cell lines at the left margin end a table


class Block(NamedTuple):
    """The rendered lines of one table or of non-tabular text."""

    lines: list[str]
    is_uncertain: bool


def build_blocks(rows: list[Row]) -> list[Block]:
    return [_render_block(block) for block in _group_rows(rows)]


def _group_rows(rows: list[Row]) -> Iterator[list[Row]]:
    block: list[Row] = []
    for row in rows:
        if block and not _is_table_continuation(block, row):
            yield block
            block = []
        block.append(row)
    if block:
        yield block


def _is_table_continuation(block: list[Row], row: Row) -> bool:
    """Return whether `row` continues the table `block`. One cell may be wrapped text."""
    vertical_distance = block[-1][0].center_y - row[0].center_y
    if (
        not 1 < len(block[0]) <= MAX_COLUMNS
        or not 0 < vertical_distance < _MAX_ROW_GAP * row[0].height
    ):
        return False
    if len(row) > 1:
        return True
    has_only_single_cells = all(
        len(previous_row) == 1 for previous_row in block[-_MAX_WRAPPED_LINES:]
    )
    if has_only_single_cells and row[0].left <= block[0][0].right:
        return False
    return len(find_overlapping(row[0], block[0])) <= 1


def _render_block(block: list[Row]) -> Block:
    multi_cell_row_count = sum(len(row) > 1 for row in block)
    columns = _detect_columns(block) if multi_cell_row_count > 1 else []
    if len(columns) < 2:
        return Block([_render_line(row) for row in block], is_uncertain=multi_cell_row_count > 1)
    table = [_assign_cells(row, columns) for row in block]
    lines = [
        format_table_row(" ".join(phrase.text for phrase in cell) for cell in row) for row in table
    ]
    return Block(lines, _is_uncertain(table))


def _render_line(row: Row) -> str:
    return "  ".join([phrase.text for phrase in row])


def _is_uncertain(table: list[list[list[Phrase]]]) -> bool:
    """Return whether `table` may be misaligned: phrases share a cell, or the grid is irregular."""
    counts = [len(cell) for row in table for cell in row]
    has_no_heading = not all(table[0][1:])
    is_irregular = counts.count(0) > len(counts) / 3 or has_no_heading
    wide_row_count = sum(sum(map(bool, row)) > 2 for row in table)  # excludes key-value lists
    return max(counts) > 1 or (is_irregular and wide_row_count > 1)


def _detect_columns(block: list[Row]) -> list[Phrase]:
    """Return the bounds of each column of `block`.

    Rows with the most cells are processed first, so that a spanning cell cannot merge columns.
    """
    columns: list[Phrase] = []
    for row in sorted(block, key=len, reverse=True):
        for cell in row:
            match find_overlapping(cell, columns):
                case []:
                    columns.append(replace(cell))
                case [column]:
                    column.expand_bounds(cell)
            if len(columns) > MAX_COLUMNS:
                return []
    return _align_columns_with_headings(sorted(columns, key=lambda column: column.left), block)


def _align_columns_with_headings(columns: list[Phrase], block: list[Row]) -> list[Phrase]:
    """Merge each of `columns` that has no heading into an adjacent column that has one.

    Right-aligned numbers, or values under a centered heading, may not overlap their heading.
    """
    headings, body = block[0], [cell for row in block[1:] for cell in row]
    if len(headings) < max(map(len, block)) or len(headings) == len(columns):
        return columns
    has_digits = any(character.isdigit() for heading in headings for character in heading.text)
    headed_columns = [column for column in columns if find_overlapping(column, headings)]
    for column in columns:
        if find_overlapping(column, headings):
            continue
        before = [other for other in headed_columns if other.left < column.left][-1:]
        after = [other for other in headed_columns if other.left > column.left][:1]
        candidates = [other for other in before + after if not find_overlapping(other, body)]
        candidates += [] if has_digits else before
        available = (
            target
            for target in candidates
            if not any(_has_cells_in_both(row, target, column) for row in block)
        )
        if target := next(available, None):
            target.expand_bounds(column)
        else:
            insort(headed_columns, column, key=lambda other: other.left)
    return headed_columns


def _has_cells_in_both(row: Row, first: Phrase, second: Phrase) -> bool:
    first_cells, second_cells = find_overlapping(first, row), find_overlapping(second, row)
    return bool(first_cells and second_cells) and first_cells != second_cells


def _assign_cells(row: Row, columns: list[Phrase]) -> list[list[Phrase]]:
    cells: list[list[Phrase]] = [[] for _ in columns]
    index = 0
    for phrase in row:
        while index < len(columns) - 1 and columns[index].right < phrase.left:
            index += 1
        cells[index].append(phrase)
    return cells

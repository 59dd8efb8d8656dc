"""Groups a page's phrases into rows, in reading order.

Drawing order nearly always equals reading order, including for columns, so it is preserved for
horizontally adjacent text. Two cases are corrected: cells or form values drawn after their rows,
and titles or footers drawn out of order.
"""

from bisect import bisect_left, insort
from itertools import pairwise

from shannon_media.pdf.phrases import Phrase, group_into_lines, is_prose, join_adjacent_words

Row = list[Phrase]

MAX_COLUMNS = 64

# In line heights
_BASELINE_TOLERANCE = 0.2
_MAX_VERTICAL_OFFSET = 0.8
_MAX_SPACE_WIDTH = 2.5
_SECTION_GAP = 3.5


def build_rows(phrases: list[Phrase]) -> list[Row]:
    lines = _merge_justified_lines(group_into_lines(phrases))
    rows = _merge_late_cells(_split_into_runs(lines, max_gap=float("inf")))
    return [
        join_adjacent_words(sorted(row, key=lambda phrase: phrase.left))
        for row in _sort_top_down(rows)
    ]


def _merge_justified_lines(lines: list[Row]) -> list[Row]:
    """Merge the phrases of each justified line, whose wide spaces are not cell gaps."""
    lines = [_merge_phrases(line) if _is_evenly_spaced(line) else line for line in lines]
    prose = [line[0] for line in lines if len(line) == 1 and is_prose(line)]
    margins = {round(line.right) + tolerance for line in prose for tolerance in (-1, 0, 1)}
    return [
        _merge_phrases(line)
        if round(line[-1].right) in margins and _is_continuous_text(line)
        else line
        for line in lines
    ]


def _is_evenly_spaced(line: Row) -> bool:
    gaps = [left.measure_gap(right) for left, right in pairwise(line)]
    lowercase_count = sum(phrase.text[0].islower() for phrase in line)
    return len(gaps) > 1 and max(gaps) - min(gaps) < 0.5 and lowercase_count > len(line) / 2


def _is_continuous_text(line: Row) -> bool:
    return all(
        left.measure_gap(right) < _MAX_SPACE_WIDTH * left.height
        or (right.text[0].islower() and " " not in left.text + right.text)
        for left, right in pairwise(line)
    )


def _merge_phrases(line: Row) -> Row:
    for phrase in line[1:]:
        line[0].append_phrase(phrase)
    return line[:1]


def _split_into_runs(rows: list[Row], max_gap: float) -> list[list[Row]]:
    """Split `rows` into runs that descend the page in steps below `max_gap` line heights."""
    runs: list[list[Row]] = []
    for row in rows:
        if runs and 0 < runs[-1][-1][0].center_y - row[0].center_y < max_gap * row[0].height:
            runs[-1].append(row)
        else:
            runs.append([row])
    return runs


def _merge_late_cells(runs: list[list[Row]]) -> list[Row]:
    rows: list[Row] = []
    row_positions: list[tuple[float, int]] = []  # (center_y, index in rows), sorted

    def find_nearby_row(line: Row, tolerance_lines: float) -> Row | None:
        tolerance = tolerance_lines * line[0].height
        position = bisect_left(row_positions, (line[0].center_y - tolerance, 0))
        is_near = (
            position < len(row_positions)
            and row_positions[position][0] <= line[0].center_y + tolerance
        )
        return rows[row_positions[position][1]] if is_near else None

    for run in runs:
        target_rows = {
            index: row
            for index, line in enumerate(run)
            if (row := find_nearby_row(line, _BASELINE_TOLERANCE))
            and _can_merge_into_row(row, line)
        }
        adjacent_count = sum(
            find_nearby_row(line, _MAX_VERTICAL_OFFSET) is not None for line in run
        )
        if len(target_rows) < 0.8 * adjacent_count or _is_next_column(run, target_rows):
            target_rows = {}
        for index, line in enumerate(run):
            if index in target_rows:
                target_rows[index] += line
            else:
                insort(row_positions, (line[0].center_y, len(rows)))
                rows.append(line)
    return rows


def _can_merge_into_row(row: Row, line: Row) -> bool:
    fits = len(row) + len(line) <= MAX_COLUMNS
    return fits and all(old.measure_gap(new) > 0 for old in row for new in line)


def _is_next_column(run: list[Row], target_rows: dict[int, Row]) -> bool:
    return is_prose([run[index][0] for index in target_rows]) and is_prose(
        [row[-1] for row in target_rows.values()]
    )


def _sort_top_down(rows: list[Row]) -> list[Row]:
    """Sort `rows` by whitespace-separated horizontal band, keeping drawing order in a band."""
    sections = _split_into_runs(rows, _SECTION_GAP)
    band_by_section: dict[int, int] = {}
    band, bottom = 0, float("inf")
    for index in sorted(
        range(len(sections)), key=lambda position: -sections[position][0][0].center_y
    ):
        first, last = sections[index][0][0], sections[index][-1][0]
        band += first.center_y + _MAX_VERTICAL_OFFSET * first.height < bottom
        band_by_section[index], bottom = band, min(bottom, last.center_y)
    sorted_indexes = sorted(range(len(sections)), key=band_by_section.__getitem__)
    return [row for index in sorted_indexes for row in sections[index]]

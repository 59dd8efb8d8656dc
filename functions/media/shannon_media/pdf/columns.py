"""Reorders multi-column prose that a PDF draws line by line across the columns."""

from dataclasses import replace

from shannon_media.pdf.phrases import Phrase, find_overlapping, is_prose

_MIN_LINES = 4
_MAX_COLUMNS = 8
_MAX_VERTICAL_OFFSET = 1.5  # in line heights
_SECTION_GAP = 3.5
_SENTENCE_ENDS = tuple(".:!?。！？")  # noqa: RUF001


def reorder_columns(phrases: list[Phrase]) -> list[Phrase]:
    """Return `phrases` with each region of interleaved columns ordered column by column."""
    ordered: list[Phrase] = []
    index = 0
    while index < len(phrases):
        if index + 1 < len(phrases) and _is_column_switch(phrases[index], phrases[index + 1]):
            columns, end = _find_column_region(phrases, index)
            region = _pop_column_headings(ordered, phrases[index], columns) + phrases[index:end]
            ordered += _group_by_column(region, columns)
            index = end
        else:
            ordered.append(phrases[index])
            index += 1
    return ordered


def _is_column_switch(first: Phrase, second: Phrase) -> bool:
    is_adjacent = abs(first.center_y - second.center_y) < _MAX_VERTICAL_OFFSET * first.height
    return is_adjacent and first.is_wide and second.is_wide and first.measure_gap(second) > 0


def _find_column_region(phrases: list[Phrase], start: int) -> tuple[list[Phrase], int]:
    """Return the column bounds and end index of the region that begins at `start`.

    It ends at a line that spans columns, at a large vertical jump, or above `_MAX_COLUMNS`.
    """
    columns = [replace(phrases[start])]
    for index in range(start + 1, len(phrases)):
        phrase, vertical_distance = (
            phrases[index],
            phrases[index - 1].center_y - phrases[index].center_y,
        )
        overlapping = find_overlapping(phrase, columns)
        if (
            len(overlapping) > 1
            or len(columns) > _MAX_COLUMNS
            or abs(vertical_distance) > _SECTION_GAP * phrase.height
        ):
            return columns, index
        if overlapping:
            overlapping[0].expand_bounds(phrase)
        else:
            columns.append(replace(phrase))
    return columns, len(phrases)


def _pop_column_headings(
    ordered: list[Phrase], first: Phrase, columns: list[Phrase]
) -> list[Phrase]:
    """Pop and return the trailing phrases of `ordered` that lie in one column, near `first`."""
    headings: list[Phrase] = []
    while (
        ordered
        and len(headings) < _MAX_COLUMNS
        and len(find_overlapping(ordered[-1], columns)) == 1
    ):
        if not -first.height < ordered[-1].center_y - first.center_y < _SECTION_GAP * first.height:
            break
        headings.insert(0, ordered.pop())
    return headings


def _group_by_column(region: list[Phrase], columns: list[Phrase]) -> list[Phrase]:
    columns.sort(key=lambda column: column.left)
    lines: list[list[Phrase]] = [[] for _ in columns]
    for phrase in region:
        lines[
            next(index for index, bounds in enumerate(columns) if bounds.right >= phrase.left)
        ].append(phrase)
    if all(map(_is_wrapped_prose, lines)):
        return [phrase for column in lines for phrase in column]
    return region


def _is_wrapped_prose(column: list[Phrase]) -> bool:
    """Return whether the lines of `column` break mid-sentence, unlike table cells."""
    if len(column) < _MIN_LINES or not is_prose(column):
        return False
    starts = [line.text[0] for line in column]
    if (
        sum(character.isalpha() and character.lower() == character.upper() for character in starts)
        < len(column) / 2
    ):
        return sum(map(str.islower, starts)) > len(column) / 2
    # For a caseless script, count full-width lines that lack sentence-ending punctuation.
    margin = max(line.right for line in column)
    full_lines = [line for line in column if margin - line.right < 2 * line.height]
    has_sentences = any(end in line.text for line in column for end in _SENTENCE_ENDS)
    return (
        has_sentences
        and sum(not line.text.endswith(_SENTENCE_ENDS) for line in full_lines) > len(column) / 2
    )

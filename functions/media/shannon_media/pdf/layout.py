"""Extracts a page's text in reading order, and reports whether that order is uncertain."""

import re
from typing import NamedTuple

from shannon_media.pdf import columns, order, right_to_left, tables
from shannon_media.pdf.phrases import (
    has_overprinted_words,
    join_adjacent_words,
    remove_duplicate_words,
)
from shannon_media.pdf.words import PageWords

_LARGE_OPERATORS = re.compile("[∑∏∫√⎛-⎭]")  # indicate a multi-level equation, which is flattened


class PageText(NamedTuple):
    text: str
    is_uncertain: bool


def extract_page_text(words: PageWords) -> PageText:
    main = remove_duplicate_words(words.main)
    is_overprinted = has_overprinted_words(main)
    has_rtl = bool(right_to_left.LETTER.search("".join([word.text for word in words.main])))
    phrases = right_to_left.build_phrases(main) if has_rtl else join_adjacent_words(main)
    blocks = tables.build_blocks(order.build_rows(columns.reorder_columns(phrases)))
    lines = [line for block in blocks for line in block.lines]
    if words.rotated_lines:
        lines.append(f"[Sideways text: {' / '.join(words.rotated_lines)}]")
    # PDFium returns a non-BMP character as a surrogate pair.
    text = "\n".join(lines).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    uncertainty_flags = (
        any(block.is_uncertain for block in blocks),
        len(words.rotated_lines) > 2,  # up to two lines are assumed to be a stamp
        words.is_vertical,
        words.has_clipped_text,
        is_overprinted,
        has_rtl,
        _LARGE_OPERATORS.search(text),
    )
    return PageText(text, any(uncertainty_flags))

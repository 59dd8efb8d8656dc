"""`Phrase`, the unit of page layout, and the functions that join and group phrases."""

from dataclasses import dataclass
from itertools import pairwise

CELL_GAP = 0.7  # in line heights; a wider gap separates cells
_MIN_PROSE_WIDTH = 10  # about five words
_MAX_LOOKBACK_WORDS = 30
_FIRST_UNSPACED_CHARACTER = "\u2e80"  # scripts from this code point up use no word spaces


@dataclass(slots=True)
class Phrase:
    """Adjacent words on one line, with their bounds. `center_y` increases upward."""

    text: str
    left: float
    right: float
    center_y: float
    height: float

    @property
    def is_wide(self) -> bool:
        return self.right - self.left >= _MIN_PROSE_WIDTH * self.height

    def is_on_same_line(self, other: "Phrase") -> bool:
        return abs(self.center_y - other.center_y) < 0.5 * max(self.height, other.height)

    def measure_gap(self, other: "Phrase") -> float:
        return max(other.left - self.right, self.left - other.right)

    def expand_bounds(self, other: "Phrase") -> None:
        if other.left < self.left:
            self.left = other.left
        if other.right > self.right:
            self.right = other.right

    def append_phrase(self, other: "Phrase", separator: str = " ") -> None:
        self.text += separator + other.text
        self.expand_bounds(other)


def is_prose(lines: list[Phrase]) -> bool:
    return sum(line.is_wide for line in lines) >= len(lines) / 2


def find_overlapping(phrase: Phrase, others: list[Phrase]) -> list[Phrase]:
    return [other for other in others if other.left <= phrase.right and phrase.left <= other.right]


def remove_duplicate_words(words: list[Phrase]) -> list[Phrase]:
    """Return `words` without the near-coincident copies that simulate bold or shadows."""
    unique_words = words[:1]
    for word in words[1:]:
        overlaps_previous = word.left < unique_words[-1].right and word.is_on_same_line(
            unique_words[-1]
        )
        if not (
            overlaps_previous
            and any(_is_duplicate(word, earlier) for earlier in unique_words[-_MAX_LOOKBACK_WORDS:])
        ):
            unique_words.append(word)
    return unique_words


def has_overprinted_words(words: list[Phrase]) -> bool:
    """Return whether any of `words` is drawn over its predecessor."""
    return any(
        word.left < previous.right - word.height
        and previous.left < word.right - word.height
        and abs(word.center_y - previous.center_y) < word.height / 10
        for previous, word in pairwise(words)
    )


def _is_duplicate(word: Phrase, earlier: Phrase) -> bool:
    tolerance = word.height / 10
    return abs(word.center_y - earlier.center_y) < tolerance and (
        (abs(word.left - earlier.left) < tolerance and earlier.text.startswith(word.text))
        or (abs(word.right - earlier.right) < tolerance and earlier.text.endswith(word.text))
    )


def join_adjacent_words(words: list[Phrase]) -> list[Phrase]:
    joined = words[:1]
    for word in words[1:]:
        previous = joined[-1]
        if (
            previous.is_on_same_line(word)
            and (gap := previous.measure_gap(word)) < CELL_GAP * word.height
        ):
            touches = (
                gap < 0.1 * word.height
                and min(previous.text[-1], word.text[0]) >= _FIRST_UNSPACED_CHARACTER
            )
            previous.append_phrase(word, "" if touches else " ")
        else:
            joined.append(word)
    return joined


def group_into_lines(phrases: list[Phrase]) -> list[list[Phrase]]:
    lines: list[list[Phrase]] = []
    for phrase in phrases:
        if lines and lines[-1][-1].is_on_same_line(phrase):
            lines[-1].append(phrase)
        else:
            lines.append([phrase])
    return lines

"""Extracts a page's words and their positions, in drawing order.

Coordinates are rotated so that the main text runs left to right, whether it is upright, rotated, or
vertical as in Japanese.
"""

import ctypes
import math
import re
import unicodedata
from contextlib import closing
from dataclasses import dataclass, field

import pypdfium2 as pdfium  # type: ignore[import-untyped]
import pypdfium2.raw as raw  # type: ignore[import-untyped]

from shannon_media import symbols
from shannon_media.extracted_content import format_superscript
from shannon_media.pdf.objects import Box, get_pointer_address
from shannon_media.pdf.phrases import CELL_GAP, Phrase

# PDFium writes U+FFFE for a hyphen at a line's end, and no line break after it.
_WORD = re.compile(r"[^\s\ufffe]+\ufffe?")
_SIGNS = "-+\u2212\u2013"
_SAMPLE_COUNT = 15
_MIN_UPRIGHT_COSINE = 0.9  # tolerates italics and skewed scans
_VERTICAL_QUARTER_TURNS = 1  # rotation applied to vertical text
_MAX_HORIZONTAL_IN_VERTICAL = 4  # maximum length of a horizontal run in a vertical line


@dataclass(slots=True)
class PageWords:
    main: list[Phrase] = field(default_factory=list)
    rotated_lines: list[str] = field(default_factory=list)  # lines not in the main direction
    is_vertical: bool = False
    has_clipped_text: bool = False


def extract_words(page: pdfium.PdfPage, clips: dict[int, Box]) -> PageWords:
    with closing(page.get_textpage()) as text_page:
        return _WordReader(text_page, clips).read_words()


class _WordReader:
    def __init__(self, text_page: pdfium.PdfTextPage, clips: dict[int, Box]) -> None:
        self._handle = text_page.raw
        self._clips = clips
        characters = symbols.PRIVATE_USE.sub(self._decode_private_use, _read_characters(text_page))
        self._spans = [word.span() for word in _WORD.finditer(characters)]
        self._text = characters.replace("\ufffe", "-")
        self._box = raw.FS_RECTF()
        self._words = PageWords()
        self._rotated_end = -1
        self._quarter_turns = 0
        self._detect_direction()

    def read_words(self) -> PageWords:
        main = self._words.main
        for start, end in self._spans:
            first = self._read_character(start)
            last = self._read_character(end - 1) if end - start > 1 else first
            has_vertical_shift = abs(first.center_y - last.center_y) > first.height / 10
            if (has_vertical_shift or first is last) and self._is_rotated(start, end):
                self._add_rotated_word(start, end)
            elif (has_vertical_shift and not self._is_full_width(start)) or (
                self._clips and self._is_clipped(start, end, last)
            ):
                main += self._split_word(start, end)
            else:
                first.text = self._text[start:end]
                first.expand_bounds(last)
                main.append(first)
        if self._words.is_vertical:  # PDFium orders vertical lines left to right
            main.sort(key=lambda word: (-round(word.center_y / 4), word.left))
        return self._words

    def _detect_direction(self) -> None:
        sample_offsets = range(0, len(self._text), len(self._text) // _SAMPLE_COUNT + 1)
        word_starts = [
            word.start() for offset in sample_offsets if (word := _WORD.search(self._text, offset))
        ]
        vertical_count = sum(map(self._is_vertical_at, word_starts))
        if vertical_count > len(word_starts) / 2:
            self._words.is_vertical, self._quarter_turns = True, _VERTICAL_QUARTER_TURNS
        else:
            turns = [round(self._get_angle(offset) / (math.pi / 2)) % 4 for offset in word_starts]
            self._quarter_turns = max(range(4), key=turns.count)

    def _is_vertical_at(self, index: int) -> bool:
        """Return whether the character at `index` is upright, with the next directly below it."""
        if not self._is_full_width(index) or math.cos(self._get_angle(index)) < _MIN_UPRIGHT_COSINE:
            return False
        if not (following := _WORD.search(self._text, index + 1)):
            return False
        current, below = self._read_character(index), self._read_character(following.start())
        width = current.right - current.left
        return (
            abs(current.left - below.left) < width / 2
            and 0.5 < (current.center_y - below.center_y) / (width or 1) < 1.15
        )

    def _is_rotated(self, start: int, end: int) -> bool:
        if self._words.is_vertical and math.cos(self._get_angle(start)) > _MIN_UPRIGHT_COSINE:
            first, last = self._read_character(start), self._read_character(end - 1)
            return (
                end - start > _MAX_HORIZONTAL_IN_VERTICAL
                and abs(first.left - last.left) < first.height / 2
            )
        return (
            math.cos(self._get_angle(start) - self._quarter_turns * math.pi / 2)
            < _MIN_UPRIGHT_COSINE
        )

    def _add_rotated_word(self, start: int, end: int) -> None:
        lines, between = self._words.rotated_lines, self._text[self._rotated_end : start]
        if lines and not between.strip(" "):
            lines[-1] += between + self._text[start:end]
        else:
            lines.append(self._text[start:end])
        self._rotated_end = end

    def _is_clipped(self, start: int, end: int, last: Phrase) -> bool:
        return last.right > min(self._get_clip_edge(start), self._get_clip_edge(end - 1))

    def _split_word(self, start: int, end: int) -> list[Phrase]:
        """Split the characters `start:end` where PDFium merged an exponent or adjacent cells."""
        words: list[Phrase] = []
        last_edge = math.inf
        for run, edge in self._split_into_runs(start, end):
            self._words.has_clipped_text |= run.right > edge + run.height / 10
            if words and _is_word_continuation(words[-1], last_edge, run, edge):
                if _is_exponent(run, words[-1]):
                    run.text = format_superscript(run.text)
                words[-1].append_phrase(run, separator="")
            else:
                _clamp_to_clip_edge(words[-1:], last_edge)
                words.append(run)
            last_edge = edge
        _clamp_to_clip_edge(words[-1:], last_edge)
        return words

    def _split_into_runs(self, start: int, end: int) -> list[tuple[Phrase, float]]:
        """Split `start:end` into runs with one baseline and clip edge. Return (run, edge) pairs."""
        runs = [(self._read_character(start), self._get_clip_edge(start))]
        for index in range(start + 1, end):
            character, edge = self._read_character(index), self._get_clip_edge(index)
            run, last_edge = runs[-1]
            if edge != last_edge or abs(character.center_y - run.center_y) > character.height / 10:
                runs.append((character, edge))
            else:
                run.append_phrase(character, separator="")
        return runs

    def _get_clip_edge(self, index: int) -> float:
        """Return the right clip edge of the character at `index`, or infinity if unclipped."""
        clip = self._clips and self._clips.get(
            get_pointer_address(raw.FPDFText_GetTextObject(self._handle, index))
        )
        return (clip[2], -clip[1], -clip[0], clip[3])[self._quarter_turns] if clip else math.inf

    def _read_character(self, index: int) -> Phrase:
        box = self._box
        raw.FPDFText_GetLooseCharBox(self._handle, index, box)
        left, right, bottom, top = box.left, box.right, box.bottom, box.top
        if not math.isfinite(left + right + bottom + top):  # the page's transforms overflowed
            left = right = bottom = top = 0
        if self._quarter_turns:  # fast path: this method runs twice per word
            for _ in range(self._quarter_turns):
                left, right, bottom, top = -top, -bottom, left, right
        return Phrase(self._text[index], left, right, (top + bottom) / 2, top - bottom)

    def _get_angle(self, index: int) -> float:
        angle: float = raw.FPDFText_GetCharAngle(self._handle, index)
        return angle if math.isfinite(angle) else 0

    def _is_full_width(self, index: int) -> bool:
        return unicodedata.east_asian_width(self._text[index]) in ("W", "F")

    def _decode_private_use(self, match: re.Match[str]) -> str:
        """Decode the private-use character in `match`, as Word exports for the Symbol font."""
        name = ctypes.create_string_buffer(128)
        raw.FPDFText_GetFontInfo(self._handle, match.start(), name, len(name), None)
        font = re.split("[-,]", name.value.decode("latin-1").rpartition("+")[2])[0]
        decoded = symbols.decode_character(ord(match[0]), font)
        return match[0] if decoded == symbols.UNKNOWN else decoded


def _is_exponent(run: Phrase, word: Phrase) -> bool:
    """Return whether `run` is a superscript of `word`.

    A font change can also shift the box, so `run` must follow a digit or be an integer.
    """
    is_above = run.center_y > word.center_y and run.height < word.height
    return is_above and (word.text[-1].isdigit() or run.text.lstrip(_SIGNS).isdecimal())


def _clamp_to_clip_edge(words: list[Phrase], edge: float) -> None:
    """Clamp the bounds of `words` to `edge`, so they overlap no next cell. Keep their text."""
    for word in words:
        if word.right > edge + word.height / 10:
            word.right = edge - CELL_GAP * word.height
            word.left = min(word.left, word.right)


def _is_word_continuation(word: Phrase, word_edge: float, run: Phrase, run_edge: float) -> bool:
    """Return whether `run` continues `word`. A clipped word continues only if `run` abuts it."""
    is_clipped = word.right > word_edge and run_edge != word_edge
    abuts = abs(run.left - word.right) < word.height / 10
    return word.is_on_same_line(run) and (abuts or not is_clipped)


def _read_characters(text_page: pdfium.PdfTextPage) -> str:
    """Return the text of `text_page`, with string indexes equal to PDFium's character indexes."""
    count = text_page.count_chars()
    text: str = text_page.get_text_range(errors="replace")
    if len(text) == count:
        return text
    codes = (raw.FPDFText_GetUnicode(text_page.raw, index) for index in range(count))
    return "".join("\ufffe" if code == 2 else chr(code) for code in codes)

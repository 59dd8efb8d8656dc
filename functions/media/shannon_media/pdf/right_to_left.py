"""Orders Hebrew and Arabic words by position, since PDFs draw them in either direction."""

import re
from itertools import groupby

from shannon_media.pdf.phrases import CELL_GAP, Phrase, group_into_lines, join_adjacent_words

_LETTERS = "\u0590-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
LETTER = re.compile(f"[{_LETTERS}]")
_OTHER_LETTER = re.compile(rf"[^\W\d_{_LETTERS}]")


def is_mostly_rtl(text: str) -> bool:
    return len(LETTER.findall(text)) > len(_OTHER_LETTER.findall(text))


def build_phrases(words: list[Phrase]) -> list[Phrase]:
    """Join `words` into phrases. On a mostly right-to-left page, mirror the x coordinates.

    Mirroring makes the rightmost column sort first.
    """
    joined = [phrase for line in group_into_lines(words) for phrase in _build_line_phrases(line)]
    if is_mostly_rtl("".join(word.text for word in joined)):
        for phrase in joined:
            phrase.left, phrase.right = -phrase.right, -phrase.left
        return [
            mirrored
            for line in group_into_lines(joined)
            for mirrored in sorted(line, key=lambda p: p.left)
        ]
    return joined


def _build_line_phrases(line: list[Phrase]) -> list[Phrase]:
    if not any(LETTER.search(word.text) for word in line):
        return join_adjacent_words(line)
    groups: list[list[Phrase]] = []
    for word in sorted(line, key=lambda word: word.left):
        if groups and groups[-1][-1].measure_gap(word) < CELL_GAP * word.height:
            groups[-1].append(word)
        else:
            groups.append([word])
    return [_join_in_reading_order(group) for group in groups]


def _join_in_reading_order(words_from_left: list[Phrase]) -> Phrase:
    """Join `words_from_left` into one phrase, in the direction of its main script.

    An opposite-direction run, such as an English name in Hebrew text, keeps its own order.
    """
    is_rtl = is_mostly_rtl("".join(word.text for word in words_from_left))
    main_script, other_script = (LETTER, _OTHER_LETTER) if is_rtl else (_OTHER_LETTER, LETTER)
    words: list[Phrase] = []
    for _, group in groupby(
        words_from_left[:: -1 if is_rtl else 1], lambda w: not main_script.search(w.text)
    ):
        run = list(group)
        is_opposite_direction = not main_script.search(run[0].text) and any(
            other_script.search(word.text) for word in run
        )
        words += run[:: -1 if is_opposite_direction else 1]
    for word in words[1:]:
        words[0].append_phrase(word)
    return words[0]

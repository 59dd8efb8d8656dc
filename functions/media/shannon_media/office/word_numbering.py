"""Computes the list labels and note numbers that Word generates at layout time.

The file stores only numbering rules, but its text may refer to a label such as "clause 4.2(b)".
"""

import re
from collections import defaultdict
from collections.abc import Sequence

from shannon_media.office.package import Element, Part, find_children, find_element, get_attribute
from shannon_media.office.word_fonts import MAX_STYLE_DEPTH

NOTE_PREFIXES = {"footnote": "^", "endnote": "^end", "comment": "comment "}

_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
_HEADING = re.compile(r"heading ([1-9])")


class Numbering:
    def __init__(self, document: Part) -> None:
        styles = [part.xml for part in document.iter_related_parts("styles")]
        numbering = [part.xml for part in document.iter_related_parts("numbering")]
        self._styles = _index_by_attribute(styles, "style", "styleId")
        self._lists = _index_by_attribute(numbering, "num", "numId")
        self._abstract_lists = _index_by_attribute(numbering, "abstractNum", "abstractNumId")
        self._counts: defaultdict[str, dict[int, int]] = defaultdict(dict)
        self._note_numbers: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._started_levels: set[tuple[str, int]] = set()

    def compute_prefix(self, paragraph: Element) -> str:
        """Return the heading and list prefix of `paragraph`, and advance the list counters.

        Call once per paragraph, in document order.
        """
        style = self._styles.get(get_attribute(find_element(paragraph, "pPr", "pStyle")))
        heading = _HEADING.fullmatch(get_attribute(find_element(style, "name")).lower())
        list_id = self._get_inherited_property(paragraph, "numId")
        if list_id not in self._lists:
            return f"\n{'#' * int(heading[1])} " if heading else ""
        depth = min(int(self._get_inherited_property(paragraph, "ilvl") or 0), 8)
        indent = f"\n{'#' * int(heading[1])} " if heading else "  " * depth
        return indent + f"{self._generate_next_label(list_id, depth)} ".lstrip()

    def format_note_reference(self, kind: str, note_id: str) -> str:
        """Return the label of `note_id`. Notes are numbered in order of first reference."""
        numbers = self._note_numbers[kind]
        return f"[{NOTE_PREFIXES[kind]}{numbers.setdefault(note_id, len(numbers) + 1)}]"

    def _get_inherited_property(self, paragraph: Element, property_name: str) -> str:
        element: Element | None = paragraph
        parent = get_attribute(find_element(paragraph, "pPr", "pStyle"))
        for _ in range(MAX_STYLE_DEPTH):
            if value := get_attribute(find_element(element, "pPr", "numPr", property_name)):
                return value
            if (element := self._styles.get(parent)) is None:
                break
            parent = get_attribute(find_element(element, "basedOn"))
        return ""

    def _generate_next_label(self, list_id: str, depth: int) -> str:
        abstract_id = get_attribute(find_element(self._lists[list_id], "abstractNumId"))
        levels = _index_by_attribute([self._abstract_lists.get(abstract_id)], "lvl", "ilvl")
        overrides = _index_by_attribute([self._lists[list_id]], "lvlOverride", "ilvl")
        levels |= _index_by_attribute(list(overrides.values()), "lvl", "ilvl")
        counts = self._counts[abstract_id]  # lists with one abstractNum share counters

        def get_start_value(level: int) -> int:
            return int(get_attribute(find_element(levels.get(str(level)), "start")) or 1)

        restart = get_attribute(find_element(overrides.get(str(depth)), "startOverride"))
        if restart and (list_id, depth) not in self._started_levels:
            counts[depth] = int(restart) - 1
        self._started_levels.add((list_id, depth))
        for level in range(depth):
            counts.setdefault(level, get_start_value(level))
        counts[depth] = counts.get(depth, get_start_value(depth) - 1) + 1
        for deeper_level in range(depth + 1, 9):
            counts.pop(deeper_level, None)

        def get_number_format(level: int) -> str:
            return get_attribute(find_element(levels.get(str(level)), "numFmt"))

        def format_placeholder(placeholder: re.Match[str]) -> str:
            level = int(placeholder[1]) - 1
            return _format_number(
                counts.get(level, get_start_value(level)), get_number_format(level)
            )

        if get_number_format(depth) in ("bullet", ""):
            return "-"
        return re.sub(
            "%([1-9])",
            format_placeholder,
            get_attribute(find_element(levels[str(depth)], "lvlText")),
        )


def _index_by_attribute(
    parents: Sequence[Element | None], tag: str, key: str
) -> dict[str, Element]:
    return {
        get_attribute(child, key): child
        for parent in parents
        for child in find_children(parent, tag)
    }


def _format_number(number: int, number_format: str) -> str:
    text = "" if number_format == "none" else str(number)
    if number_format.endswith("Letter") and 0 < number < 4000:
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif number_format.endswith("Roman") and 0 < number < 4000:
        text = ""
        for letters, value in _ROMAN.items():
            repeat_count, number = divmod(number, value)
            text += letters * repeat_count
    return text.upper() if number_format.startswith("upper") else text

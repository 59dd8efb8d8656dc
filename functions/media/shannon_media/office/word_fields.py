"""Parses Word fields, whose instruction may hold content such as a hyperlink's URL.

A field is a sequence of markers between runs: begin, instruction, result, end. Fields can span
paragraphs and nest, so open fields are kept on a stack.
"""

import re
from dataclasses import dataclass, field

from shannon_media import symbols
from shannon_media.office.package import Element, append_url, get_attribute, get_local_name

_LINK = re.compile(
    r'\s*HYPERLINK\s+(?:\\[hmn]\s+|\\[ot]\s+"[^"]*"\s+)*(?:"([^"]*)"|([^\s\\"]\S*))', re.I
)
_ANCHOR = re.compile(r'\\l\s+"([^"]*)"')
_SYMBOL = re.compile(r'\s*SYMBOL\s+(\d{1,5})\s+\\f\s+"([^"]*)"', re.I)


@dataclass(slots=True)
class _Field:
    instruction: list[str] = field(default_factory=list)
    result: list[str] = field(default_factory=list)


class FieldTracker:
    """Tracks the open fields of one part. Elements must be passed in document order."""

    def __init__(self) -> None:
        self._open_fields: list[_Field] = []

    def record_result_text(self, text: str) -> str:
        if self._open_fields:
            self._open_fields[-1].result.append(text)
        return text

    def process_marker(self, marker: Element) -> str:
        """Update the field stack for `marker`, and return the text to insert at its position."""
        kind = get_attribute(marker, "fldCharType")
        if kind == "begin":
            self._open_fields.append(_Field())
        elif self._open_fields and get_local_name(marker) == "instrText":
            self._open_fields[-1].instruction.append(marker.text or "")
        elif self._open_fields and kind == "end":
            closed_field = self._open_fields.pop()
            result = "".join(closed_field.result)
            return render_field("".join(closed_field.instruction), result).removeprefix(result)
        return ""


def render_field(instruction: str, result: str) -> str:
    if link := _LINK.match(instruction):
        url, anchor = link[1] or link[2] or "", _ANCHOR.search(instruction)
        return append_url(result, f"{url}#{anchor[1]}" if url and anchor else url)
    if not result and (symbol := _SYMBOL.match(instruction)):
        return symbols.decode_character(int(symbol[1]), symbol[2])
    # an EQ field has no stored result
    if not result and instruction.lstrip().upper().startswith("EQ "):
        return f"[Equation field: {instruction.strip()}]"
    return result

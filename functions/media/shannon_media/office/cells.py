"""Converts .xlsx cells to text."""

import re

from openpyxl.formula.translate import Translator

from shannon_gateway.attachments.limits import UnreadableError
from shannon_media import symbols
from shannon_media.extracted_content import format_superscript
from shannon_media.office import numbers
from shannon_media.office.package import (
    Element,
    Part,
    find_children,
    find_element,
    get_attribute,
    get_local_name,
    is_true,
)

_ESCAPED_CONTROL = re.compile(r"_x(00[0-7][0-9A-Fa-f])_")


class CellReader:
    def __init__(self, workbook: Part) -> None:
        self._shared_strings = [
            read_rich_text(item)
            for part in workbook.iter_related_parts("sharedStrings")
            for item in part.stream_elements("si")
        ]
        date1904 = is_true(get_attribute(find_element(workbook.xml, "workbookPr"), "date1904"))
        self._general_formatter = numbers.make_formatter("General", date1904=date1904)
        styles = [part.xml for part in workbook.iter_related_parts("styles")]
        self._formatters = {
            str(style): numbers.make_formatter(code, date1904=date1904)
            for stylesheet in styles
            for style, code in enumerate(_read_format_codes(stylesheet))
        }
        self._symbol_fonts = _find_symbol_fonts(styles[0]) if styles else {}
        # Writers with no formula engine store 0 as each result and set fullCalcOnLoad.
        self._has_placeholder_zeros = is_true(
            get_attribute(find_element(workbook.xml, "calcPr"), "fullCalcOnLoad")
        )
        self._shared_formulas: dict[str | None, Translator] = {}

    def read_text(self, cell: Element) -> str:
        raw_value = formula = None
        for child in cell:
            match get_local_name(child):
                case "v":
                    raw_value = child.text
                case "f":
                    formula = child
                case "is":
                    return read_rich_text(child)
        cell_type = cell.get("t", "n")
        if formula is not None and self._is_uncalculated(raw_value, cell_type):
            return f"{self._read_formula(formula, cell.get('r'))} [not calculated]"
        return self._format_value(raw_value, cell_type, cell.get("s", "0")) if raw_value else ""

    def _format_value(self, raw_value: str, cell_type: str, style_id: str) -> str:
        match cell_type:
            case "n":
                return self._formatters.get(style_id, self._general_formatter)(raw_value)
            case "s":
                if not 0 <= (index := int(raw_value)) < len(self._shared_strings):
                    raise UnreadableError("the file is damaged: the text of a cell is missing")
                text = self._shared_strings[index]
                return (
                    symbols.decode_text(text, self._symbol_fonts[style_id])
                    if style_id in self._symbol_fonts
                    else text
                )
            case "b":
                return "TRUE" if is_true(raw_value) else "FALSE"
            case "d":
                return raw_value.removesuffix("T00:00:00")
        return _unescape_text(raw_value)

    def _is_uncalculated(self, raw_value: str | None, cell_type: str) -> bool:
        return (not raw_value and cell_type != "str") or (
            raw_value == "0" and self._has_placeholder_zeros
        )

    def _read_formula(self, formula: Element, reference: str | None) -> str:
        group = formula.get("si")
        if formula.text and group and reference:
            self._shared_formulas[group] = Translator(f"={formula.text}", reference)
        elif not formula.text and group in self._shared_formulas:
            return str(self._shared_formulas[group].translate_formula(reference))
        return f"={formula.text or ''}"


def read_rich_text(item: Element) -> str:
    """Return the text of the string `item`, excluding Japanese phonetic runs (`rPh`)."""
    return _unescape_text("".join(_read_run(run) for run in item if get_local_name(run) != "rPh"))


def _read_run(run: Element) -> str:
    if get_local_name(run) == "t":
        return run.text or ""
    text = "".join(text_element.text or "" for text_element in find_children(run, "t"))
    text = symbols.decode_text(text, get_attribute(find_element(run, "rPr", "rFont")))
    return (
        format_superscript(text)
        if get_attribute(find_element(run, "rPr", "vertAlign")) == "superscript"
        else text
    )


def _find_symbol_fonts(styles: Element) -> dict[str, str]:
    """Return the font name by style index, for the cell styles that use a symbol font."""
    fonts = {
        str(index): get_attribute(find_element(font, "name"))
        for index, font in enumerate(find_children(find_element(styles, "fonts"), "font"))
    }
    return {
        str(index): font
        for index, style in enumerate(find_children(find_element(styles, "cellXfs"), "xf"))
        if symbols.is_symbol_font(font := fonts.get(style.get("fontId", ""), ""))
    }


def _unescape_text(text: str) -> str:
    return _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), text).replace("\r", "")


def _read_format_codes(styles: Element) -> list[str]:
    custom_codes = {
        int(element.get("numFmtId", 0)): element.get("formatCode", "")
        for element in find_children(find_element(styles, "numFmts"), "numFmt")
    }
    ids = (
        int(style.get("numFmtId", 0))
        for style in find_children(find_element(styles, "cellXfs"), "xf")
    )
    return [
        custom_codes.get(format_id) or numbers.get_builtin_format_code(format_id)
        for format_id in ids
    ]

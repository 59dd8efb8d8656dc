"""Reads .docx: headers, body, footers, notes and comments, with tracked changes marked."""

from collections.abc import Iterator

from shannon_media import symbols
from shannon_media.extracted_content import ExtractedContent, format_superscript, format_table_row
from shannon_media.office.drawing import DrawingReader
from shannon_media.office.equations import render_equation
from shannon_media.office.package import (
    Element,
    Part,
    append_url,
    find_children,
    find_descendants,
    find_element,
    get_attribute,
    get_local_name,
    get_relationship_id,
    is_true,
)
from shannon_media.office.word_fields import FieldTracker, render_field
from shannon_media.office.word_fonts import FontResolver
from shannon_media.office.word_numbering import NOTE_PREFIXES, Numbering

_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_TRACKED_CHANGE_LABELS = {
    "ins": "inserted",
    "moveTo": "inserted",
    "del": "deleted",
    "moveFrom": "deleted",
}
_WRAPPERS = ("sdt", "sdtContent", "customXml")
_MAX_COLUMNS = 63  # Word's own limit


def read_document(document: Part, content: ExtractedContent) -> None:
    numbering, fonts = Numbering(document), FontResolver(document)

    def add_headers_or_footers(kind: str) -> None:
        parts = document.iter_related_parts(kind)
        texts = (_PartReader(part, numbering, fonts, content).read_text(part.xml) for part in parts)
        content.add_texts(f"[Page {kind}: {text}]" for text in dict.fromkeys(texts) if text)

    add_headers_or_footers("header")
    content.add_texts(_PartReader(document, numbering, fonts, content).read_blocks(document.xml))
    add_headers_or_footers("footer")
    for kind in NOTE_PREFIXES:
        for part in document.iter_related_parts(f"{kind}s"):
            reader = _PartReader(part, numbering, fonts, content)
            for note in find_children(part.xml, kind):
                if get_attribute(note, "type") in ("", "normal"):  # the others are separator lines
                    author = f" {get_attribute(note, 'author')}:" if kind == "comment" else ""
                    reference = numbering.format_note_reference(kind, get_attribute(note, "id"))
                    content.add_text(f"{reference}:{author} {reader.read_text(note)}")


class _PartReader:
    """Reads the text of one part."""

    def __init__(
        self, part: Part, numbering: Numbering, fonts: FontResolver, content: ExtractedContent
    ) -> None:
        self._part = part
        self._numbering = numbering
        self._fonts = fonts
        self._fields = FieldTracker()
        self._drawing_reader = DrawingReader(part, content, read_text_box=self.read_text)

    def read_text(self, container: Element) -> str:
        return "\n".join(block for block in self.read_blocks(container) if block.strip()).strip()

    def read_blocks(self, container: Element) -> Iterator[str]:
        for element in container:
            match get_local_name(element):
                case "p":
                    prefix, text = (
                        self._numbering.compute_prefix(element),
                        self._read_children(element),
                    )
                    yield prefix + text if text.strip() else ""
                case "tbl":
                    yield from self._read_table(element)
                case "altChunk":
                    yield "[Embedded document not read]"
                case "AlternateContent":
                    yield from (
                        block for choice in element[:1] for block in self.read_blocks(choice)
                    )
                case _:
                    yield from self.read_blocks(element)

    def _read_table(self, table: Element) -> Iterator[str]:
        previous_row: list[str] = []
        for row in _iter_unwrapped_children(table, "tr"):
            cells = [""] * _parse_column_count(find_element(row, "trPr", "gridBefore"))
            for cell in _iter_unwrapped_children(row, "tc"):
                merge = find_element(cell, "tcPr", "vMerge")
                is_continuation = merge is not None and get_attribute(merge) != "restart"
                cells.append(
                    "".join(previous_row[len(cells) :][:1])
                    if is_continuation
                    else self.read_text(cell)
                )
                cells += [""] * (_parse_column_count(find_element(cell, "tcPr", "gridSpan")) - 1)
            yield format_table_row(previous_row := cells)

    def _read_children(self, element: Element) -> str:
        return "".join([self._read_inline(child) for child in element])

    def _read_inline(self, element: Element) -> str:
        kind = get_local_name(element)
        if kind in ("t", "delText"):
            return self._fields.record_result_text(self._fonts.decode_text(element))
        if kind == "r":
            return _apply_run_style(self._read_children(element), find_element(element, "rPr"))
        if kind in _CHARACTERS:
            return _CHARACTERS[kind]
        if kind.endswith("Pr"):
            return ""
        if kind in _TRACKED_CHANGE_LABELS:
            return (
                f"[{_TRACKED_CHANGE_LABELS[kind]}: {text}]"
                if (text := self._read_children(element))
                else ""
            )
        if (note := kind.removesuffix("Reference")) in NOTE_PREFIXES:
            return self._numbering.format_note_reference(note, get_attribute(element, "id"))
        return self._read_special_inline(element)

    def _read_special_inline(self, element: Element) -> str:
        match get_local_name(element):
            case "hyperlink":
                return append_url(self._read_children(element), self._get_hyperlink_url(element))
            case "fldSimple":
                return render_field(get_attribute(element, "instr"), self._read_children(element))
            case "fldChar" | "instrText":
                return self._read_children(element) + self._fields.process_marker(element)
            case "drawing" | "pict" | "object":
                return self._read_drawing(element)
            case "AlternateContent":
                return "".join(map(self._read_children, element[:1]))
            case "oMath" | "oMathPara":
                return render_equation(element)
            case "sym":
                return symbols.decode_hex_character(
                    get_attribute(element, "char"), get_attribute(element, "font")
                )
            case "ffData":
                return _read_form_field(element)
            case "rt":  # ruby (phonetic) text
                return f"({self._read_children(element)})"
        return self._read_children(element)

    def _get_hyperlink_url(self, link: Element) -> str:
        url, anchor = (
            self._part.get_external_url(get_relationship_id(link)),
            get_attribute(link, "anchor"),
        )
        return f"{url}#{anchor}" if url and anchor else url

    def _read_drawing(self, drawing: Element) -> str:
        lines = self._drawing_reader.read_lines(drawing)
        return "\n".join(line for line in lines if line.strip())


def _apply_run_style(text: str, style: Element | None) -> str:
    if style is None or not text.strip():
        return text
    for setting in style.iterchildren("{*}vertAlign", "{*}strike", "{*}dstrike", "{*}vanish"):
        if get_attribute(setting) in ("0", "false", "off"):
            continue
        match get_local_name(setting):
            case "vertAlign" if get_attribute(setting) == "superscript":
                text = format_superscript(text)
            case "strike" | "dstrike":
                text = f"~~{text}~~"
            case "vanish":
                text = f"[hidden: {text}]"
    return text


def _read_form_field(field: Element) -> str:
    if (box := find_element(field, "checkBox")) is not None:
        states = find_children(box, "checked") + find_children(box, "default")
        return "☒" if states and is_true(get_attribute(states[0]) or "1") else "☐"
    selected_index = int(get_attribute(find_element(field, "ddList", "result")) or 0)
    return "".join(
        map(
            get_attribute, find_descendants(field, "listEntry")[selected_index : selected_index + 1]
        )
    )


def _iter_unwrapped_children(parent: Element, tag: str) -> Iterator[Element]:
    for child in parent:
        if get_local_name(child) == tag:
            yield child
        elif get_local_name(child) in _WRAPPERS:
            yield from _iter_unwrapped_children(child, tag)


def _parse_column_count(setting: Element | None) -> int:
    return min(int(get_attribute(setting) or 0), _MAX_COLUMNS)

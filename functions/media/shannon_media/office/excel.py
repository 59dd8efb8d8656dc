"""Reads .xlsx: each sheet's cells, comments, hyperlinks and drawings."""

import re
from collections.abc import Iterator

from openpyxl.utils.cell import column_index_from_string, get_column_letter

from shannon_gateway.attachments.limits import Budget
from shannon_media.extracted_content import ExtractedContent
from shannon_media.office import sheets
from shannon_media.office.cells import CellReader, read_rich_text
from shannon_media.office.drawing import DrawingReader
from shannon_media.office.package import (
    Element,
    Package,
    Part,
    find_children,
    find_descendants,
    find_element,
    get_local_name,
    get_relationship_id,
    is_true,
)
from shannon_media.office.sheets import Sheet

_PRINT_CODE = re.compile(r'&(?:"[^"]*"|K[0-9A-Fa-f+-]{6}|\d+|[A-Z])')
_HEADER_FOOTER_TAGS = (
    "oddHeader",
    "oddFooter",
    "evenHeader",
    "evenFooter",
    "firstHeader",
    "firstFooter",
)


def read_workbook(workbook: Part, content: ExtractedContent) -> None:
    cell_reader = CellReader(workbook)
    for entry in find_children(find_element(workbook.xml, "sheets"), "sheet"):
        is_hidden = entry.get("state", "visible") != "visible"
        content.add_heading(sheets.format_heading(entry.get("name"), is_hidden=is_hidden))
        if not get_relationship_id(entry):  # a macro module is listed as a sheet
            continue
        part = workbook.require_related_part(get_relationship_id(entry))
        content.add_texts(sheets.render_sheet(_parse_sheet(part, cell_reader, content.budget)))
        content.add_texts(_read_comments(part))
        for drawing in part.iter_related_parts("drawing"):
            content.add_texts(DrawingReader(drawing, content).read_lines(drawing.xml))
    content.add_texts(_read_remaining_images(workbook.package, content))


def _parse_sheet(part: Part, cell_reader: CellReader, budget: Budget) -> Sheet:
    sheet = Sheet()
    row_number = size_bytes = 0
    for element in part.stream_elements(
        "row", "mergeCell", "col", "hyperlink", "oleObject", *_HEADER_FOOTER_TAGS
    ):
        match get_local_name(element):
            case "row":
                row_number = int(element.get("r") or row_number + 1)
                if row := _read_row(element, cell_reader):
                    sheet.rows.setdefault(row_number, {}).update(row)
                    size_bytes += sum(map(len, row.values())) + 3 * len(row)
                if is_true(element.get("hidden")):
                    sheet.hidden_rows.add(row_number)
                budget.check_limits(size_bytes)
            case "mergeCell":
                sheet.merged_ranges.append(element.get("ref", "A1"))
            case _:
                sheet.notes.append(_read_note(element, part))
    return sheet


def _read_row(row: Element, cell_reader: CellReader) -> dict[int, str]:
    values = {}
    column = 0
    for cell in row.iterchildren("{*}c"):
        reference = cell.get("r")
        column = (
            column_index_from_string(reference.rstrip("0123456789")) if reference else column + 1
        )
        if len(cell) and (text := cell_reader.read_text(cell).strip()):
            values[column] = text
    return values


def _read_note(element: Element, part: Part) -> str:
    match get_local_name(element):
        case "col" if is_true(element.get("hidden")):
            first, last = (get_column_letter(int(element.get(end, 1))) for end in ("min", "max"))
            return f"[Hidden columns: {first}:{last}]"
        case "hyperlink" if url := part.get_external_url(get_relationship_id(element)):
            return f"[Link in {element.get('ref')}: {url}]"
        case "oleObject":
            return f"[Embedded object not read: {element.get('progId')}]"
        case tag if tag in _HEADER_FOOTER_TAGS:
            words = " ".join(_PRINT_CODE.sub(" ", element.text or "").split())
            return f"[Page {tag[-6:].lower()}: {words}]" if words not in ("", "Page") else ""
    return ""


def _read_comments(sheet: Part) -> Iterator[str]:
    """Yield the legacy comments of `sheet`, which include a copy of each threaded comment."""
    for part in sheet.iter_related_parts("comments"):
        for comment in find_descendants(part.xml, "comment"):
            text = " ".join(map(read_rich_text, find_children(comment, "text")))
            yield f"[Comment on {comment.get('ref')}: {text}]"


def _read_remaining_images(package: Package, content: ExtractedContent) -> Iterator[str]:
    """Yield labels for the unread images of `package`: in-cell, header and background images."""
    for path, entry in package.entries.items():
        if "/media/" in path and path not in package.opened_paths and not entry.is_dir():
            label = content.add_embedded_image(Part(package, path).read_bytes())
            yield f"[Also in the workbook: {label}]"

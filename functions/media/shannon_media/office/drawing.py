"""Reads DrawingML: shapes, tables, images, charts, SmartArt and equations."""

from collections.abc import Callable, Iterator

from shannon_media import symbols
from shannon_media.extracted_content import ExtractedContent, format_superscript, format_table_row
from shannon_media.office import charts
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


class DrawingReader:
    """Reads the drawings of one part. `read_text_box` handles Word markup inside a text box."""

    def __init__(
        self,
        part: Part,
        content: ExtractedContent,
        read_text_box: Callable[[Element], str] | None = None,
    ) -> None:
        self._read_text_box = read_text_box
        self._part = part
        self._content = content

    def read_lines(self, element: Element) -> Iterator[str]:
        match get_local_name(element):
            case "p":
                yield self._read_paragraph(element)
            case "tbl":
                yield from self._read_table(element)
            case "txbxContent" if self._read_text_box:
                yield f"[Text box: {text}]" if (text := self._read_text_box(element)) else ""
            case "AlternateContent":  # equivalent alternatives; read only the first
                yield from (line for choice in element[:1] for line in self.read_lines(choice))
            case "blip" | "imagedata":
                yield self._read_image(element)
            case "cNvPr" | "docPr":
                yield _read_description(element)
            case "chart" | "relIds":
                yield from self._read_linked_part(element)
            case "oleObj" | "OLEObject" | "oleObject" | "videoFile" | "audioFile" | "contentPart":
                object_type = element.get("progId") or get_local_name(element)
                yield f"[Embedded object not read: {object_type}]"
                yield from self._read_child_lines(element)
            case _:
                yield from self._read_child_lines(element)

    def _read_child_lines(self, element: Element) -> Iterator[str]:
        for child in element:
            yield from self.read_lines(child)

    def _read_paragraph(self, paragraph: Element) -> str:
        text = "".join(self._read_run(run) for run in paragraph)
        level = min(int(get_attribute(find_element(paragraph, "pPr"), "lvl") or 0), 9)
        return "  " * level + text

    def _read_run(self, run: Element) -> str:
        if get_local_name(run) == "br":
            return "\n"
        if formulas := find_descendants(run, "oMath"):
            return "; ".join(map(render_equation, formulas))
        text = "".join(node.text or "" for node in find_children(run, "t"))
        text = symbols.decode_text(
            text, get_attribute(find_element(run, "rPr", "latin"), "typeface")
        )
        text = symbols.decode_private_use(
            text, get_attribute(find_element(run, "rPr", "sym"), "typeface")
        )
        if get_attribute(find_element(run, "rPr"), "baseline")[:1] not in ("", "0", "-"):
            text = format_superscript(text)
        return append_url(
            text,
            self._part.get_external_url(
                get_relationship_id(find_element(run, "rPr", "hlinkClick"))
            ),
        )

    def _read_table(self, table: Element) -> Iterator[str]:
        cell_texts: dict[int, str] = {}
        for row in find_children(table, "tr"):
            cell_texts = {
                column: cell_texts.get(column, "")
                if is_true(cell.get("vMerge"))
                else "\n".join(self._read_child_lines(cell))
                for column, cell in enumerate(find_children(row, "tc"))
            }
            yield format_table_row(cell_texts.values())

    def _read_image(self, element: Element) -> str:
        if image := self._part.find_related_part(
            get_relationship_id(element, "embed") or get_relationship_id(element)
        ):
            return f"[{self._content.add_embedded_image(image.read_bytes())}]"
        return "[Picture not shown: it is not stored in the file]"

    def _read_linked_part(self, element: Element) -> Iterator[str]:
        part = self._part.find_related_part(
            get_relationship_id(element) or get_relationship_id(element, "dm")
        )
        if part is None:
            yield "[Chart not shown: it is not stored in the file]"
        elif get_local_name(element) == "chart":
            yield from charts.render_chart(part.xml)
        else:
            yield "[Diagram]"
            yield from map(self._read_paragraph, find_descendants(part.xml, "p"))


def _read_description(properties: Element) -> str:
    """Return the alt text in `properties`, skipping the nested duplicate that Word writes."""
    is_inner = any(get_local_name(node) == "drawing" for node in properties.iterancestors())
    if is_inner and get_local_name(properties) == "cNvPr":
        return ""
    return f"[Description: {text}]" if (text := properties.get("descr")) else ""

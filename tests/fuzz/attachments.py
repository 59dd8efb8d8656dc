"""Fuzz targets for the PDF, Word, PowerPoint and Excel readers.

Byte mutations rarely pass a ZIP checksum, so an input is a JSON description of the file's content,
which `check_attachment` packs into a well-formed file.
"""

import io
import json
import zipfile
from contextlib import suppress
from functools import cache

import docx
import orjson
import pptx
import xlsxwriter
from lxml import etree
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from shannon_gateway.attachments.limits import Budget, UnreadableError
from shannon_media import documents
from shannon_media.extracted_content import ExtractedContent
from tests.media import test_pdf_layout as layouts
from tests.media import test_symbols_and_fields as word
from tests.media.files import edit_zip, make_png, save_to_bytes
from tests.media.pdfs import draw_cjk_text, draw_text, make_cjk_font, make_pdf
from tests.media.test_documents import TEXT_BOX, make_docx, make_run
from tests.media.test_pdf import CELLS, LEFT, RIGHT, draw_grid

WORDS = ["0", "1", "-1", "99999999", "1e999", "-300", "Symbol", "A1:XFD1048576", "Q", "q", "cm"]
_BUDGET_BYTES = 2_000_000
_FONTS = f"{layouts.HEBREW} /C {make_cjk_font('HeiseiMin-W3', 'Japan1', 'UniJIS-UCS2-V')}"
_PAGES = [
    draw_grid(CELLS)
    + layouts.draw_rotated_text(30, 600, "Stamp")
    + "100 100 20 50 re f 9 0 0 9 0 0 cm /I Do",
    draw_grid(list(zip(LEFT, RIGHT, strict=True))),
    f"q 70 690 30 20 re W n {draw_text(72, 700, 'Cut off here')} Q "
    + draw_text(110, 700, "10")
    + draw_text(121, 704, "2", 6),
    layouts.draw_hebrew(500, 700, "שלום") + draw_text(430, 700, "New York"),
    draw_cjk_text(500, 760, "一行目の文章") + draw_cjk_text(476, 760, "二行目の文章"),
]
_FUZZED_PARTS = {
    "word": ("word/document.xml", "word/numbering.xml"),
    "powerpoint": ("ppt/slides/slide1.xml", "ppt/charts/chart"),
    "excel": (
        "xl/worksheets/sheet1.xml",
        "xl/styles.xml",
        "xl/sharedStrings.xml",
        "xl/workbook.xml",
    ),
}


def make_seeds(name):
    if name == "pdf":
        return [
            json.dumps([line.split() for line in page.splitlines()]).encode() for page in _PAGES
        ]
    with zipfile.ZipFile(io.BytesIO(_get_base_package(name))) as archive:
        paths = [path for path in archive.namelist() if path.startswith(_FUZZED_PARTS[name])]
        return [
            orjson.dumps({path: _serialize_element(etree.fromstring(archive.read(path)))})
            for path in paths
        ]


def check_attachment(name, data):
    """Assert that the file described by `data` is read within the budget or rejected.

    Only an invalid value or invalid XML in an Office file may raise another exception.
    """
    try:
        file = _pack_file(name, json.loads(data))
    except (ValueError, TypeError, AttributeError, IndexError, RecursionError):
        return
    bad_values = () if name == "pdf" else (ValueError, etree.XMLSyntaxError)
    with suppress(UnreadableError, *bad_values):
        content = ExtractedContent(Budget(_BUDGET_BYTES), supports_images=True)
        documents.read_document(file, None, content)
        texts = [part for part in content.finalize_parts() if isinstance(part, str)]
        assert len(orjson.dumps(texts)) <= _BUDGET_BYTES
        assert texts[-1].endswith("[End of document]")


def _pack_file(name, description):
    if name == "pdf":
        content = "\n".join(" ".join(map(str, line)) for line in description)
        return make_pdf([content.encode("ascii", "replace").decode()], fonts=_FONTS)
    parts = {path: etree.tostring(_deserialize_element(tree)) for path, tree in description.items()}
    return edit_zip(_get_base_package(name), parts)


def _serialize_element(element):
    """Convert `element` to nested lists. Keep only relationship namespaces, to limit size."""
    attributes = {
        key if "relationships}" in key else key.rpartition("}")[2]: value
        for key, value in element.items()
    }
    return [
        etree.QName(element).localname,
        attributes,
        element.text,
        [_serialize_element(child) for child in element],
    ]


def _deserialize_element(tree):
    tag, attributes, content, children = tree
    element = etree.Element(tag, {key: str(value) for key, value in attributes.items()})
    element.text = None if content is None else str(content)
    element.extend(map(_deserialize_element, children))
    return element


@cache
def _get_base_package(name):
    return {"word": _make_document, "powerpoint": _make_presentation, "excel": _make_workbook}[
        name
    ]()


def _make_document():
    (document := docx.Document()).add_table(2, 2).cell(0, 0).merge(document.tables[0].cell(1, 0))
    fraction = word.make_math("f", ("num", word.make_math("acc", "x")), ("den", "2"), type="noBar")
    inlines = [
        word.make_field(['HYPERLINK "x:y" \\l "z"'], make_run("m", word.SYMBOL))
        + word.make_symbol("Symbol", "F0B3"),
        f"<m:oMath>{word.make_math('d', fraction, begChr='[')}</m:oMath>",
        f"<m:oMath>{word.make_math('nary', ('sub', 'i'), 'a')}</m:oMath>",
        f"<w:ins>{make_run('2', '<w:strike/>')}</w:ins>"
        f"<w:r><w:drawing>{TEXT_BOX}</w:drawing></w:r>",
        f'<w:pPr><w:numPr><w:ilvl w:val="0"/><w:numId w:val="1"/></w:numPr></w:pPr>{make_run("A")}',
    ]
    level = '<w:start w:val="4"/><w:numFmt w:val="lowerRoman"/><w:lvlText w:val="%1."/>'
    numbering = (
        f'<w:abstractNum w:abstractNumId="0"><w:lvl w:ilvl="0">{level}</w:lvl></w:abstractNum>'
    )
    numbering += '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
    body = "".join(f"<w:p>{inline}</w:p>" for inline in inlines) + document.tables[0]._tbl.xml
    return make_docx(body, numbering=numbering)


def _make_presentation():
    deck = pptx.Presentation()
    shapes = deck.slides.add_slide(deck.slide_layouts[5]).shapes
    shapes.title.text = "Plan"
    shapes.add_table(2, 2, 0, 0, 900, 900).table.cell(0, 0).text = "Cell"
    shapes.add_picture(io.BytesIO(make_png()), 0, 0)
    (chart_data := CategoryChartData()).categories = ["North", "South"]
    chart_data.add_series("Sales", [1.5, 2])
    shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 900, 900, chart_data)
    return save_to_bytes(deck)


def _make_workbook():
    with xlsxwriter.Workbook(output := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for column, code in enumerate(["0%", "dd/mm/yy", "[h]:mm", '0.0 "€"', "00000"]):
            sheet.write(0, column, 45000.5, book.add_format({"num_format": code}))
        sheet.write_rich_string("A2", "50", book.add_format({"font_name": "Symbol"}), "m")
        sheet.write_formula("B2", "=SUM(A1:B1)")
        sheet.write_url("C2", "https://example.com")
        sheet.merge_range("D2:D3", "Label")
        sheet.set_column("E:E", None, None, {"hidden": True})
    return output.getvalue()

"""Word and PowerPoint extraction, and rejection of invalid files."""

import gzip
import io

import docx
import pptx
import pytest
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.util import Cm

from shannon_gateway.attachments import limits
from tests.media.files import (
    edit_zip,
    extract_images,
    extract_lines,
    extract_parts,
    get_rejection,
    make_png,
    make_zip,
    save_to_bytes,
)

W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
MC = 'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
M = 'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'
RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
BLANK = save_to_bytes(docx.Document())
OLE_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600)


def make_run(text, style=""):
    return f"<w:r><w:rPr>{style}</w:rPr><w:t>{text}</w:t></w:r>"


def make_docx(body, **parts):
    links = "".join(
        f'<Relationship Id="{kind}" Type="{RELATIONS}/{kind}" Target="{kind}.xml"/>'
        for kind in parts
    )
    links += f'<Relationship Id="web" Type="{RELATIONS}/hyperlink"'
    links += ' Target="https://example.com/a" TargetMode="External"/>'
    changes = {f"word/{kind}.xml": f"<w:{kind} {W}>{xml}</w:{kind}>" for kind, xml in parts.items()}
    changes["word/_rels/document.xml.rels"] = f"<Relationships>{links}</Relationships>"
    changes["word/document.xml"] = (
        f'<w:document {W} {MC} {M} xmlns:r="{RELATIONS}"><w:body>{body}</w:body></w:document>'
    )
    return edit_zip(BLANK, changes)


def test_docx_content_is_extracted_in_reading_order():
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Confidential"
    document.sections[0].footer.paragraphs[0].text = "Acme"
    document.add_heading("Plan", 2)
    table = document.add_table(3, 2)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "Wide"
    table.cell(1, 0).merge(table.cell(2, 0)).text = "North"
    table.cell(1, 1).text, table.cell(2, 1).text = "a|b", "two\nlines"
    document.add_comment(document.add_paragraph("Buy", "List Number").runs, "Why?", "Reviewer")
    document.add_paragraph("Sell", "List Number")
    assert extract_lines(save_to_bytes(document)) == [
        "[Page header: Confidential]",
        "## Plan",
        "| Wide |  |",
        "| North | a\\|b |",
        "| North | two<br>lines |",
        "1. Buy[comment 1]",
        "2. Sell",
        "[Page footer: Acme]",
        "[comment 1]: Reviewer: Why?",
    ]


TEXT_BOX = f"<w:txbxContent><w:p>{make_run('Aside')}</w:p></w:txbxContent>"


@pytest.mark.parametrize(
    ("inline", "expected"),
    [
        (
            f"<w:del><w:r><w:delText>30</w:delText></w:r></w:del><w:ins>{make_run('60')}</w:ins>",
            "[deleted: 30][inserted: 60]",
        ),
        (make_run("10") + make_run("2", '<w:vertAlign w:val="superscript"/>'), "10^2"),
        (make_run("old", "<w:strike/>") + make_run("new", '<w:strike w:val="0"/>'), "~~old~~new"),
        (
            f'<w:hyperlink r:id="web">{make_run("Site")}</w:hyperlink>',
            "Site (https://example.com/a)",
        ),
        (f"<w:r><w:instrText>PAGE</w:instrText></w:r>{make_run('7')}", "7"),
        (f"<w:sdt><w:sdtContent>{make_run('Chosen')}</w:sdtContent></w:sdt>", "Chosen"),
        (
            "<w:r><w:fldChar><w:ffData><w:checkBox><w:checked/></w:checkBox></w:ffData></w:fldChar></w:r>",
            "☒",
        ),
        (
            "<m:oMath><m:f><m:num><m:t>1</m:t></m:num><m:den><m:t>2</m:t></m:den></m:f></m:oMath>",
            "(1)/(2)",
        ),
        (
            f"<w:r><mc:AlternateContent><mc:Choice><w:drawing>{TEXT_BOX}</w:drawing></mc:Choice>"
            f"<mc:Fallback><w:pict>{TEXT_BOX}</w:pict></mc:Fallback></mc:AlternateContent></w:r>",
            "[Text box: Aside]",
        ),
    ],
    ids=range(9),
)
def test_docx_inline_elements_are_extracted(inline, expected):
    assert extract_lines(make_docx(f"<w:p>{inline}</w:p>")) == [expected]


def test_footnotes_are_numbered_in_reference_order():
    notes = '<w:footnote w:type="separator" w:id="0"/>'
    notes += f'<w:footnote w:id="7"><w:p>{make_run("Source")}</w:p></w:footnote>'
    body = f'<w:p>{make_run("Claim")}<w:r><w:footnoteReference w:id="7"/></w:r></w:p>'
    assert extract_lines(make_docx(body, footnotes=notes)) == ["Claim[^1]", "[^1]: Source"]


def test_clauses_are_numbered():
    forms = [("upperRoman", "%1."), ("lowerLetter", "%1(%2)")]
    levels = "".join(
        f'<w:lvl w:ilvl="{depth}"><w:numFmt w:val="{form}"/><w:lvlText w:val="{label}"/></w:lvl>'
        for depth, (form, label) in enumerate(forms)
    )
    numbering = (
        f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>'
        '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
        '<w:num w:numId="2"><w:abstractNumId w:val="0"/>'
        '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="9"/></w:lvlOverride></w:num>'
    )
    body = "".join(
        f'<w:p><w:pPr><w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{number}"/></w:numPr>'
        f"</w:pPr>{make_run('x')}</w:p>"
        for number, depth in [(1, 0), (1, 1), (1, 1), (1, 0), (1, 1), (2, 0), (2, 0)]
    )
    labels = [line.split()[0] for line in extract_lines(make_docx(body, numbering=numbering))]
    assert labels == ["I.", "I(a)", "I(b)", "II.", "II(a)", "IX.", "X."]


def make_docx_with_images(*colours):
    document = docx.Document()
    for colour in colours:
        document.add_picture(io.BytesIO(make_png(colour)))
    return save_to_bytes(document)


def test_images_follow_their_labels_and_duplicates_are_included_once():
    file = make_docx_with_images("red", "blue", "red")
    assert extract_lines(file) == ["[Picture 1]", "[Picture 2]", "[Picture 1]"]
    assert [image.getpixel((0, 0)) for image in extract_images(file)] == [(255, 0, 0), (0, 0, 255)]
    assert [isinstance(part, str) for part in extract_parts(file)] == [
        True,
        False,
        True,
        False,
        True,
    ]


def test_omitted_image_is_replaced_by_a_note(monkeypatch):
    vector = edit_zip(
        make_docx_with_images("red"), {"word/media/image1.png": "a drawing of another kind"}
    )
    assert extract_lines(vector) == ["[Picture not shown: its format or size cannot be read]"]
    assert (
        "does not accept images"
        in extract_lines(make_docx_with_images("red"), supports_images=False)[0]
    )
    monkeypatch.setattr(limits, "MAX_FIGURES", 1)
    assert "not shown: the limit is 1" in extract_lines(make_docx_with_images("red", "blue"))[1]


def test_powerpoint_keeps_groups_tables_charts_and_notes_in_reading_order():
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    data = CategoryChartData(number_format="0%")
    data.categories = ["Q1", "Q2"]
    data.add_series("Share", [0.25, 0.5])
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, 0, Cm(12), Cm(5), Cm(5), data)
    table = slide.shapes.add_table(1, 2, 0, Cm(9), Cm(5), Cm(1)).table
    table.cell(0, 1).text = "Cell"
    group = slide.shapes.add_group_shape().shapes.add_group_shape()
    group.shapes.add_textbox(0, Cm(5), Cm(3), Cm(1)).text = "Grouped"
    slide.shapes.title.text = "Results"
    slide.notes_slide.notes_text_frame.text = "Speak slowly"
    hidden = deck.slides.add_slide(deck.slide_layouts[6])
    hidden.element.set("show", "0")
    hidden.shapes.add_picture(io.BytesIO(make_png()), 0, 0)
    assert extract_lines(save_to_bytes(deck)) == [
        "[Slide 1]",
        "Results",
        "Grouped",
        "|  | Cell |",
        "[Chart: pie]",
        "Series: Share",
        "| Q1 | Q2 |",
        "| 25% | 50% |",
        "[Speaker notes]",
        "Speak slowly",
        "[Slide 2 (hidden)]",
        "[Description: image.png]",
        "[Picture 1]",
    ]


def test_image_sent_as_a_file_is_read_as_an_image():
    assert extract_parts(make_png()) == [{"media_type": "image/png", "base64": None}]


@pytest.mark.parametrize(
    ("file", "rejection"),
    [
        (OLE_FILE, "400 the file is damaged, or is not from Word"),
        (OLE_FILE + "EncryptedPackage".encode("utf-16-le"), "400 the file is encrypted"),
        (BLANK[:2000], "400 the file is damaged"),
        (edit_zip(BLANK, {"word/document.xml": "<a><b>"}), "400 the file is damaged"),
        (make_docx("<w:sdt>" * 300 + "</w:sdt>" * 300), "400 the file is damaged"),
        (edit_zip(BLANK, {"_rels/.rels": "<none/>"}), "400 the file is a zip archive"),
        (OLE_FILE + "__properties_version1.0".encode("utf-16-le"), "400 the file is an Outlook"),
        (make_zip({"Index/Document.iwa": ""}), "400 the file is a Pages, Numbers or Keynote"),
        (gzip.compress(BLANK, mtime=0), "400 the file is of the type application/gzip"),
        (bytes(range(256)), "400 the file is of an unknown type"),
    ],
    ids=range(10),
)
def test_rejection_message_names_the_cause(file, rejection):
    assert get_rejection(file).startswith(rejection)


def test_document_over_budget_is_rejected_not_truncated():
    assert extract_lines(b'"' * 400, budget_bytes=1000) == ['"' * 400]
    assert get_rejection(b'"' * 500, budget_bytes=1000).startswith("413")
    assert get_rejection(b"a" * 500, b"a" * 500, budget_bytes=1000).startswith("413")


@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "MAX_XML_BYTES"])
def test_file_over_an_uncompressed_size_limit_is_rejected(monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2**20)
    rejection = get_rejection(make_docx(" " * 2**20))
    assert rejection.startswith("413")
    assert "limit of 1 MiB" in rejection


def test_reading_stops_at_the_time_limit(monkeypatch):
    monkeypatch.setattr(limits, "READ_TIMEOUT_SECONDS", -1)
    assert get_rejection(BLANK).startswith("413 reading takes longer")


def test_xml_external_entity_is_not_resolved(tmp_path):
    (private := tmp_path / "private.txt").write_text("private words")
    declaration = f'<!DOCTYPE d [<!ENTITY e SYSTEM "{private.as_uri()}">]>'
    file = make_docx(f"<w:p>{make_run('Text&e;')}</w:p>")
    assert extract_lines(edit_zip(file, {"word/document.xml": lambda xml: declaration + xml})) == [
        "Text"
    ]

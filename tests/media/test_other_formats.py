"""Formats parsed by third-party libraries: OLE, OpenDocument, RTF, .xlsb, HEIC and AVIF."""

import struct
import tempfile
from types import SimpleNamespace

import office_oxide
import pytest
from PIL import Image

from tests.media.files import (
    SAMPLES,
    edit_zip,
    extract_images,
    extract_lines,
    get_rejection,
    load_sample,
    make_zip,
    save_to_bytes,
)

RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def test_doc_is_converted_and_leaves_no_temporary_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    note, *lines = extract_lines(load_sample("letter.doc"))
    assert note.startswith("[Converted from .doc.")
    assert lines == [
        "[Page header: Draft]",
        "# Terms",
        "1. Pay in 60 days",
        "2. 合同 für Köln",
        "| A | B | C |",
        "| 1 |  | 3 |",
        "[Picture 1]",
    ]
    assert list(tmp_path.iterdir()) == []


def test_doc_without_a_table_stream_gets_the_word_95_note(monkeypatch):
    letter = load_sample("letter.doc")
    converted = office_oxide.Document.from_bytes(letter, "doc")
    monkeypatch.setattr(office_oxide, "Document", SimpleNamespace(from_bytes=lambda *_: converted))
    older = letter.replace("1Table".encode("utf-16-le"), "Others".encode("utf-16-le"))
    assert extract_lines(older)[1].startswith("[The file is from Word 95 or earlier")


@pytest.mark.parametrize(
    "name", ["letter.doc", "letter.odt", "letter.rtf", "sales.ods", "sales.xls", "slides.odp"]
)
def test_format_without_font_data_gets_the_symbol_font_warning(name):
    assert "µg may read mg" in extract_lines(load_sample(name))[0]


def test_symbol_font_text_in_ppt_is_decoded_and_not_duplicated():
    lines = extract_lines(load_sample("dose.ppt"))
    assert [line for line in lines if "Dose" in line] == ["Dose 50µg"]


@pytest.mark.parametrize("kind", ["odt", "rtf"])
def test_odt_and_rtf_preserve_numbering_table_and_image(kind):
    note, *lines = extract_lines(load_sample(f"letter.{kind}"))
    assert note.startswith(f"[Converted from .{kind}.")
    assert {"1. Pay in 60 days", "2. 合同 für Köln", "| 1 |  | 3 |"} <= set(lines)
    assert [image.getpixel((5, 5)) for image in extract_images(load_sample(f"letter.{kind}"))] == [
        (255, 0, 0)
    ]


def test_rtf_with_tracked_deletions_is_rejected():
    assert "has tracked changes" in get_rejection(rb"{\rtf1 Pay in {\deleted 30}{\revised 60}}")
    assert extract_lines(rb"{\rtf1 {\deleted0 C:\\deleted}}")[1].endswith("deleted")


@pytest.mark.parametrize("kind", ["ppt", "odp"])
def test_slides_and_notes_are_extracted_in_order(kind):
    text = "\n".join(extract_lines(load_sample(f"slides.{kind}")))
    expected = ["Plan for Köln", "Explain the plan", "Costs for Köln", "Explain the costs"]
    assert sorted(expected, key=text.index) == expected


def test_slide_text_that_the_conversion_drops_is_still_read(monkeypatch):
    original = load_sample("slides.ppt")
    assert not any("More of" in line for line in extract_lines(original))
    body = "Costs for Köln"
    blanked = original.replace(body.encode("utf-16-le"), (" " * len(body)).encode("utf-16-le"))
    lossy = office_oxide.Document.from_bytes(blanked, "ppt")
    monkeypatch.setattr(office_oxide, "Document", SimpleNamespace(from_bytes=lambda *_: lossy))
    heading, line = extract_lines(original)[-2:]
    assert (heading[:9], line) == ("[More of ", f"- {body}")


@pytest.mark.parametrize(("kind", "merged"), [("xls", "Köln"), ("ods", "")])
def test_workbook_cells_preserve_position_and_precision(kind, merged):
    note, *lines = extract_lines(load_sample(f"sales.{kind}"))
    assert note.startswith(f"[Only the cells of this .{kind} workbook")
    assert [line for line in lines if not line.startswith("[Merged")] == [
        "[Sheet: Sales]",
        "| Row | B | C | D |",
        "| 2 | Region | Day | Share |",
        "| 3 | Köln | 2024-02-01 | 0.12345 |",
        f"| 4 | {merged} |  | #DIV/0! |",
        "[Sheet: Empty]",
        "[Sheet: Rates (hidden)]",
        "| Row | A |",
        "| 1 | 7 |",
    ]


def make_xlsb(last_row, last_column):
    def make_record(kind, body=b""):
        return (
            bytes([kind] if kind < 128 else [kind & 127 | 128, kind >> 7])
            + bytes([len(body)])
            + body
        )

    def encode_wide_string(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    def make_relationships(kind, target):
        link = f'<Relationship Id="rId1" Type="{RELATIONS}/{kind}" Target="{target}"/>'
        return f"<Relationships>{link}</Relationships>"

    entry = make_record(
        156, struct.pack("<II", 0, 1) + encode_wide_string("rId1") + encode_wide_string("Sales")
    )
    row = make_record(0, struct.pack("<I", 1) + bytes(13))
    row += make_record(6, struct.pack("<II", 1, 0) + encode_wide_string("Köln"))
    row += make_record(0, struct.pack("<I", last_row) + bytes(13))
    row += make_record(5, struct.pack("<IId", last_column, 0, 12.5))
    extent = make_record(148, struct.pack("<4I", 1, 1, 1, 2))
    return make_zip(
        {
            "_rels/.rels": make_relationships("officeDocument", "xl/workbook.bin"),
            "xl/_rels/workbook.bin.rels": make_relationships("worksheet", "worksheets/sheet1.bin"),
            "xl/workbook.bin": make_record(131)
            + make_record(143)
            + entry
            + make_record(144)
            + make_record(132),
            "xl/worksheets/sheet1.bin": make_record(129)
            + extent
            + make_record(145)
            + row
            + make_record(146)
            + make_record(130),
        }
    )


def test_xlsb_cells_are_extracted():
    lines = extract_lines(make_xlsb(1, 2))
    assert lines[1:] == ["[Sheet: Sales]", "| Row | B | C |", "| 2 | Köln | 12.5 |"]


def test_oversized_sheet_range_is_rejected_as_too_large():
    assert get_rejection(make_xlsb(1_000_000, 200)).startswith("413 the file's size")


@pytest.mark.parametrize("name", ["sales.ods", "letter.odt"])
def test_encrypted_open_document_is_rejected_as_encrypted(name):
    entry = '<manifest:file-entry manifest:full-path="content.xml"><manifest:encryption-data/>'
    entry += "</manifest:file-entry></manifest:manifest>"
    changes = {
        "META-INF/manifest.xml": lambda xml: xml.replace("</manifest:manifest>", entry),
        "content.xml": "sealed",
    }
    assert get_rejection(edit_zip(load_sample(name), changes)).startswith(
        "400 the file is encrypted"
    )


@pytest.mark.parametrize("name", ["letter.doc", "sales.xls", "slides.ppt", "sales.ods"])
def test_truncated_file_is_rejected_as_damaged(name):
    assert get_rejection(load_sample(name)[:1500]).startswith("400 the file is damaged")


@pytest.mark.parametrize("kind", ["image", "file"])
def test_heic_is_rotated_and_converted_to_jpeg(kind):
    [image] = extract_images((SAMPLES / "photo.heic").read_bytes(), kind=kind)
    assert (image.format, image.size) == ("JPEG", (64, 128))
    assert image.getpixel((32, 20)) == pytest.approx((255, 0, 0), abs=8)


def test_avif_is_decoded():
    [image] = extract_images(save_to_bytes(Image.new("RGB", (40, 30), "red"), "AVIF"), kind="image")
    assert image.getpixel((5, 5)) == pytest.approx((255, 0, 0), abs=8)

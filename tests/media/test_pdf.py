import random
import re

import pytest

from shannon_gateway.attachments import limits
from tests.media.files import extract_images, extract_lines, extract_parts, get_rejection
from tests.media.pdfs import draw_text, make_pdf

SCAN = "q 595 0 0 842 0 0 cm /I Do Q\n"
LOGO = "q 60 0 0 60 500 760 cm /I Do Q\n"
LEFT = [f"words of the left column go on in line {n}" for n in range(6)]
RIGHT = [f"words of the right column go on in line {n}" for n in range(6)]
CELLS = [["Item", "Debit", "Credit"], ["Rent", "900", ""], ["Refund", "", "40"], ["Fee", "3", "1"]]
TABLE = ["| Item | Debit | Credit |", "| Rent | 900 |  |", "| Refund |  | 40 |", "| Fee | 3 | 1 |"]


def extract_page_lines(content, **options):
    return extract_lines(make_pdf([content], **options))[1:]


def draw_grid(rows, by_column=False):
    cells = [(x, y, cell) for y, row in enumerate(rows) for x, cell in enumerate(row) if cell]
    step = 500 / len(rows[0])
    ordered = sorted(cells) if by_column else cells
    return "".join(draw_text(50 + step * x, 700 - 14 * y, cell) for x, y, cell in ordered)


def test_pages_are_numbered_and_a_blank_page_is_not_rendered():
    parts = extract_parts(make_pdf([draw_text(50, 700, "One"), "", draw_text(50, 700, "Three")]))
    assert parts == [
        "[Document]\n\n[Page 1]\nOne\n\n[Page 2]\n\n[Page 3]\nThree\n[End of document]"
    ]


@pytest.mark.parametrize("by_column", [True, False])
def test_two_columns_are_read_one_after_the_other(by_column):
    assert (
        extract_page_lines(draw_grid(list(zip(LEFT, RIGHT, strict=True)), by_column))
        == LEFT + RIGHT
    )


@pytest.mark.parametrize("by_column", [True, False])
def test_a_table_keeps_its_empty_cells(by_column):
    assert extract_page_lines(draw_grid(CELLS, by_column)) == TABLE


@pytest.mark.parametrize(
    ("rotation", "matrix"), [(90, "0 1 -1 0 750 0"), (270, "0 -1 1 0 -200 800")]
)
def test_table_on_a_rotated_page_is_extracted(rotation, matrix):
    content = f"{matrix} cm\n{draw_grid(CELLS)}"
    assert extract_page_lines(content, page_keys=f"/Rotate {rotation}") == TABLE


def test_right_aligned_numbers_match_left_aligned_headings():
    headings = (
        draw_text(50, 700, "Debit") + draw_text(150, 700, "Credit") + draw_text(250, 700, "Note")
    )
    rows = (
        draw_text(120, 686, "9")
        + draw_text(250, 686, "Rent")
        + draw_text(220, 672, "4")
        + draw_text(250, 672, "Fee")
    )
    assert extract_page_lines(headings + rows)[1:] == ["| 9 |  | Rent |", "|  | 4 | Fee |"]


def test_title_and_footer_drawn_out_of_order_are_sorted_by_position():
    content = draw_text(50, 30, "Footer") + draw_text(50, 600, "Body") + draw_text(50, 800, "Title")
    assert extract_page_lines(content) == ["Title", "Body", "Footer"]


def test_justified_lines_are_not_a_table():
    lines = ["stretched words fill this", "narrow column to its edge"]
    content = "20 Tw\n" + draw_text(50, 700, lines[0]) + draw_text(50, 688, lines[1])
    assert extract_page_lines(content) == lines


def test_an_exponent_does_not_join_its_base():
    assert extract_page_lines(draw_text(50, 700, "10") + draw_text(61.2, 704, "2", 6)) == ["10^2"]
    assert extract_page_lines(draw_text(50, 700, "10") + draw_text(61.2, 704, "0.5", 6)) == [
        "10^0.5"
    ]


@pytest.mark.parametrize("seed", range(20))
def test_no_layout_loses_or_repeats_a_word(seed):
    rng = random.Random(seed)
    positions = rng.sample([(x, y) for x in range(20, 560, 45) for y in range(500, 800, 13)], 80)
    content = "".join(
        draw_text(x, y + rng.choice([0, 0, 3]), f"w{n}") for n, (x, y) in enumerate(positions)
    )
    assert sorted(map(int, re.findall(r"w(\d+)", " ".join(extract_page_lines(content))))) == list(
        range(80)
    )


@pytest.mark.parametrize("lines", [0, 4])
def test_coordinate_overflow_loses_no_text(lines):
    rows = (draw_text(x, 700 - 14 * n, "word " * 8) for n in range(lines) for x in (50, 320))
    overflow = "0 1 9223372036854775808. 0 30 600 cm " * 7
    extracted = " ".join(
        extract_page_lines("".join(rows) + overflow + draw_text(0, 0, "Stamp") + "0 0 9 9 re f")
    )
    assert (extracted.count("word"), extracted.count("Stamp")) == (16 * lines, 1)


def test_form_values_links_and_comments_are_read():
    widget = "/Subtype /Widget /Rect [100 100 200 120]"
    annotations = (
        f"/Annots [<< {widget} /FT /Tx /T (f1) /TU (Surname) /V (Okafor) >>"
        f" << {widget} /FT /Btn /T (Agree) /V /Yes /AS /Yes /AP << /N << /Yes 4 0 R >> >> >>"
        " << /Subtype /Link /Rect [0 0 9 9] /A << /S /URI /URI (https://example.com) >> >>"
        " << /Subtype /Link /Rect [0 0 9 9] >>"
        " << /Subtype /Text /Rect [0 0 9 9] /Contents (Check this) >>]"
    )
    lines = extract_page_lines(
        draw_text(50, 700, "Form"), page_keys=annotations, root_keys="/AcroForm << /Fields [] >>"
    )
    assert lines == [
        "Form",
        "[Form field Surname: Okafor]",
        "[Form field Agree: checked (Yes)]",
        "[Link: https://example.com]",
        "[Comment: Check this]",
    ]


def test_every_scanned_page_is_an_image_even_with_a_stamp_on_it(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FIGURES", 0)
    pictures = extract_images(make_pdf([SCAN, SCAN + draw_text(50, 30, "Scanned by the office")]))
    assert [image.getpixel((600, 600)) for image in pictures] == [(64, 64, 64)] * 2


def test_scan_is_rejected_for_a_model_without_image_support():
    assert "does not accept images" in get_rejection(make_pdf([SCAN]), supports_images=False)


def test_repeated_logo_is_rendered_once():
    assert len(extract_images(make_pdf([LOGO + draw_text(50, 700, "Letter")] * 3))) == 1


@pytest.mark.parametrize(
    ("drawing", "pictures"),
    [
        ("100 100 20 50 re f 140 100 20 90 re f 180 100 20 70 re f", 1),
        ("100 100 m 120 150 l 140 120 l 160 190 l 180 170 l 200 220 l S", 1),
        ("50 100 400 20 re S 50 120 400 20 re S 50 140 400 20 re S", 0),
        ("50 100 400 12 re f 50 113 380 12 re f 50 126 200 12 re f", 0),
    ],
    ids=["bars", "line chart", "table rules", "highlighted text"],
)
def test_vector_chart_is_rendered_and_decoration_is_not(drawing, pictures):
    assert len(extract_images(make_pdf([draw_text(50, 700, "Sales") + drawing]))) == pictures


def test_invalid_pdf_error_names_the_cause():
    encryption = (
        f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'11' * 32}> /U <{'22' * 32}> >>"
    )
    assert get_rejection(make_pdf([""], trailer=encryption)).startswith("400 the PDF is encrypted")
    assert get_rejection(make_pdf([""])[:60]) == "400 the PDF is damaged or incomplete"
    assert (
        get_rejection(make_pdf([""] * 2001))
        == "413 the PDF exceeds the limit of 2,000 pages: it has 2,001"
    )

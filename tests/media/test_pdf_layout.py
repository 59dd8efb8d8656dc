"""PDF pages whose text is incomplete or misordered if extracted in drawing order."""

import random

import pytest

from tests.media.files import extract_images, extract_lines
from tests.media.pdfs import draw_cjk_text, draw_text, make_cjk_font, make_pdf
from tests.media.test_pdf import CELLS, LEFT, draw_grid, extract_page_lines

UNCERTAIN = "[The layout of this page is uncertain. Picture 1]"
CHINESE = f"/C {make_cjk_font('STSong-Light', 'GB1', 'UniGB-UCS2-H')}"
HEBREW_LETTERS = "אבגדהוזחטיךכלםמןנסעףפץצקרשת"
HEBREW = (
    "/H << /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding << /Differences [128 "
    + " ".join(f"/uni{ord(letter):04X}" for letter in HEBREW_LETTERS)
    + f"] >> /FirstChar 32 /LastChar 154 /Widths [300 {'500 ' * 122}] >>"
)


def draw_hebrew(right, y, word):
    """Draw `word` in visual (left-to-right) order, ending at the x coordinate `right`."""
    codes = bytes(128 + HEBREW_LETTERS.index(letter) for letter in word[::-1])
    return f"BT /H 10 Tf {right - 5 * len(word)} {y} Td <{codes.hex()}20> Tj ET\n"


def draw_rotated_text(x, y, words):
    return f"q 0 1 -1 0 {x} {y} cm {draw_text(0, 0, words)} Q\n"


@pytest.mark.parametrize(
    ("font", "words"),
    [
        (("STSong-Light", "GB1", "UniGB-UCS2-H"), "合同金额为五万元"),
        (("MSung-Light", "CNS1", "UniCNS-UCS2-H"), "臺灣繁體"),
        (("HeiseiMin-W3", "Japan1", "UniJIS-UCS2-H"), "契約の金額"),
        (("HYSMyeongJo-Medium", "Korea1", "UniKS-UCS2-H"), "계약금액"),
    ],
    ids=range(4),
)
def test_text_in_a_non_embedded_cjk_font_is_extracted(font, words):
    content = "".join(draw_cjk_text(50 + 12 * index, 700, item) for index, item in enumerate(words))
    assert extract_page_lines(content, fonts=f"/C {make_cjk_font(*font)}") == [words]


def test_character_missing_from_the_fallback_font_is_extracted():
    fonts = "/S << /Type /Font /Subtype /Type1 /BaseFont /Arial /FirstChar 97 /Widths [500 500]"
    fonts += " /Encoding << /Differences [97 /uni0151 /uni2265] >> >>"
    content = "BT /F 10 Tf 50 700 Td (Gy) Tj /S 10 Tf (a) Tj /F 10 Tf (r ) Tj /S 10 Tf (b) Tj ET"
    assert extract_page_lines(content, fonts=fonts) == ["Győr ≥"]


def test_non_embedded_cjk_font_is_rendered():
    file = make_pdf([draw_cjk_text(50, 700, "男") + "q 60 0 0 60 500 60 cm /I Do Q"], fonts=CHINESE)
    [image] = extract_images(file)
    assert image.convert("L").crop((0, 0, 300, 400)).getextrema()[0] < 128


def test_system_fonts_are_not_used():
    """Most Linux hosts have both fonts. They must render like an unknown font, as on Lambda."""

    def get_text_bounds(name):
        font = f"/G << /Type /Font /Subtype /TrueType /BaseFont /{name} >>"
        file = make_pdf(["BT /G 40 Tf 50 700 Td (Sales) Tj ET 60 0 0 60 9 9 cm /I Do"], fonts=font)
        return extract_images(file)[0].convert("L").point(lambda grey: grey < 128).getbbox()

    for name in ("DejaVuSerif", "LiberationMono"):
        assert get_text_bounds(name) == pytest.approx(get_text_bounds("Unheard"), abs=2)


@pytest.mark.parametrize("character_by_character", [False, True])
def test_vertical_japanese_reads_from_the_right(character_by_character):
    lines = [f"{number}行目の文章です" for number in "一二三"]
    if character_by_character:
        fragments = [(x, y, item) for x, line in enumerate(lines) for y, item in enumerate(line)]
    else:
        fragments = [(x, 0, line) for x, line in enumerate(lines)]
    content = "".join(draw_cjk_text(500 - 24 * x, 760 - 12 * y, words) for x, y, words in fragments)
    encoding = "UniJIS-UCS2-H" if character_by_character else "UniJIS-UCS2-V"
    fonts = f"/C {make_cjk_font('HeiseiMin-W3', 'Japan1', encoding)}"
    assert extract_page_lines(content, fonts=fonts) == [*lines, UNCERTAIN]


@pytest.mark.parametrize("seed", range(12))
def test_interleaved_columns_are_read_column_by_column(seed):
    rng = random.Random(seed)
    count = rng.randint(2, 4)
    columns = [
        [f"words of column {x} go on in line {y}" for y in range(rng.randint(6, 12))]
        for x in range(count)
    ]
    leadings = [rng.choice([9, 9.5, 10, 11]) for _ in columns]
    lines = [
        (leadings[x] * y, x, line)
        for x, column in enumerate(columns)
        for y, line in enumerate(column)
    ]
    title = "A title that runs across all of the columns of the page, from the left to the right"
    content = draw_text(20, 730, title, 14)
    content += "".join(draw_text(20 + 145 * x, 700 - y, line, 8) for y, x, line in sorted(lines))
    assert extract_page_lines(content) == [title, *(line for column in columns for line in column)]


def test_table_with_long_cells_is_not_detected_as_columns():
    rows = [
        [f"Question number {n} of the survey", f"Answer number {n} of the survey"] for n in range(5)
    ]
    assert extract_page_lines(draw_grid(rows)) == [f"| {left} | {right} |" for left, right in rows]


@pytest.mark.parametrize("matrix", ["0 1 -1 0", "0 -1 1 0", ".7 .7 -.7 .7"])
def test_rotated_stamp_is_separated_from_body_text(matrix):
    prose = "".join(draw_text(90, 700 - 12 * y, line) for y, line in enumerate(LEFT))
    stamp = f"{matrix} 35 660 cm {draw_text(0, 0, 'Received 3 May 2020')}"
    assert extract_page_lines(prose + stamp) == [*LEFT, "[Sideways text: Received 3 May 2020]"]


def test_rotated_headings_add_the_page_image():
    headings = "".join(
        draw_rotated_text(60 + 167 * x, 715, item) for x, item in enumerate(CELLS[0])
    )
    lines = extract_page_lines(headings + draw_grid(CELLS[1:] * 2))
    assert lines[-2:] == ["[Sideways text: Item / Debit / Credit]", UNCERTAIN]


@pytest.mark.parametrize("draw_direction", [1, -1])
def test_a_hebrew_line_reads_from_the_right_and_its_english_from_the_left(draw_direction):
    words = [
        draw_hebrew(500, 700, "תחילת"),
        draw_hebrew(472, 700, "המשפט"),
        draw_text(402, 700, "New York"),
        draw_hebrew(399, 700, "וסופו"),
    ]
    lines = extract_page_lines("".join(words[::draw_direction]), fonts=HEBREW)
    assert lines == ["תחילת המשפט New York וסופו", UNCERTAIN]


def test_a_hebrew_table_starts_at_the_right():
    content = draw_hebrew(500, 700, "שם") + draw_hebrew(400, 700, "שכר")
    content += draw_hebrew(500, 686, "דוד") + draw_text(385, 686, "150")
    assert extract_page_lines(content, fonts=HEBREW)[:2] == ["| שם | שכר |", "| דוד | 150 |"]


def test_values_stay_under_a_centred_heading():
    content = (
        draw_text(100, 700, "Company") + draw_text(250, 700, "Staff") + draw_text(370, 700, "2024")
    )
    for y, name, staff in [(686, "Northern Holdings", "150"), (672, "Southern Trading", "37")]:
        content += draw_text(60, y, name) + draw_text(215, y, staff) + draw_text(320, y, "Open")
    assert extract_page_lines(content)[:2] == [
        "| Company | Staff | 2024 |",
        "| Northern Holdings | 150 | Open |",
    ]


@pytest.mark.parametrize("suffix", ["", " and much more that runs past the amount"])
def test_clipped_cell_is_not_merged_with_the_next(suffix):
    rows = [
        ("Item", "Amount"),
        ("Fee", "132"),
        (f"Payment against bill dated 29.01.2016{suffix}", "1074"),
    ]
    content = "".join(
        f"q 70 {690 - 16 * y} 160 20 re W n {draw_text(72, 700 - 16 * y, item)} Q"
        f" {draw_text(238, 700 - 16 * y, amount)}"
        for y, (item, amount) in enumerate(rows)
    )
    assert extract_page_lines(content) == [
        *(f"| {item} | {amount} |" for item, amount in rows),
        UNCERTAIN,
    ]


def test_text_drawn_twice_for_bold_is_read_once():
    words = "Pay 11 11 now"
    assert extract_page_lines(draw_text(50, 700, words) + draw_text(50.3, 700.2, "Pay")) == [words]


def test_overprinted_text_adds_the_page_image():
    assert (
        extract_page_lines(draw_text(50, 700, "Total 19,000") + draw_text(76, 700, "25,500"))[-1]
        == UNCERTAIN
    )


def test_irregular_table_adds_the_page_image_or_a_note():
    rows = [["Cost", "", "2023", ""], ["Rent", "9", "3", "1"], ["Fee", "", "4", "2"]]
    file = make_pdf([draw_grid(rows)])
    assert (extract_lines(file)[-1], len(extract_images(file))) == (UNCERTAIN, 1)
    assert extract_lines(file, supports_images=False)[-1] == UNCERTAIN.replace(
        "Picture 1", "Picture not shown: this model does not accept images"
    )


@pytest.mark.parametrize(
    ("font", "expected"),
    [
        ("ABCDEF+SymbolMT", ["The dose is 50µg"]),
        (
            "Other",
            [
                "The dose is 50\uf06dg",
                "[Some characters on this page could not be read. Picture 1]",
            ],
        ),
    ],
)
def test_private_use_character_is_decoded_or_reported(font, expected):
    fonts = f"/S << /Type /Font /Subtype /Type1 /BaseFont /{font}"
    fonts += " /Encoding << /Differences [109 /uniF06D] >> /FirstChar 109 /Widths [500] >>"
    content = "BT /F 10 Tf 50 700 Td (The dose is 50) Tj /S 10 Tf (m) Tj /F 10 Tf (g) Tj ET"
    assert extract_page_lines(content, fonts=fonts) == expected

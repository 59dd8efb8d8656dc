"""Symbol fonts, superscripts, fields and equations in Office files."""

import io

import docx
import pptx
import pytest
import xlsxwriter

from tests.media.files import extract_lines, save_to_bytes
from tests.media.test_documents import make_docx, make_run

SYMBOL = '<w:rFonts w:ascii="Symbol" w:hAnsi="Symbol"/>'


def extract_paragraph(inline):
    return "\n".join(extract_lines(make_docx(f"<w:p>{inline}</w:p>")))


def make_symbol(font, code):
    return f'<w:r><w:sym w:font="{font}" w:char="{code}"/></w:r>'


def make_field(instructions, result):
    begin, separate, end = (
        f'<w:r><w:fldChar w:fldCharType="{kind}"/></w:r>' for kind in ("begin", "separate", "end")
    )
    code = "".join(
        f"<w:r><w:instrText>{instruction}</w:instrText></w:r>" for instruction in instructions
    )
    return begin + code + separate + result + end


@pytest.mark.parametrize(
    ("inline", "expected"),
    [
        (make_run("50") + make_run("m", SYMBOL) + make_run("g"), "50µg"),
        (make_run("\uf0b3", SYMBOL) + make_run("18"), "≥18"),
        (make_run("50") + make_symbol("Symbol", "F06D") + make_symbol("Symbol", "00B1"), "50µ±"),
        (make_run("DW\xa3\xae\xe5\xf2", SYMBOL), "ΔΩ≤→∑∫"),
        (
            make_symbol("Wingdings", "F0FE") + make_symbol("Symbol", "F06F"),
            "☒\N{GREEK SMALL LETTER OMICRON}",
        ),
        (make_symbol("Webdings", "F061") + make_run("\uf061"), "[symbol][symbol]"),
        (make_symbol("Arial", "2264"), "≤"),
        (make_field(['SYMBOL 179 \\f "Symbol" \\s 10'], ""), "≥"),
    ],
    ids=range(8),
)
def test_symbol_font_is_decoded_in_docx(inline, expected):
    assert extract_paragraph(inline) == expected


@pytest.mark.parametrize(
    ("superscript", "expected"),
    [
        ("\N{EN DASH}3", "10^\N{EN DASH}3"),
        ("0.5", "10^0.5"),
        ("n", "10^n"),
        ("n+1 ", "10^(n+1) "),
        ("1/2", "10^(1/2)"),
        ("[4]", "10[4]"),
        ("th", "10th"),
    ],
)
def test_superscript_is_separated_from_its_base(superscript, expected):
    inline = (
        make_run("10") + make_run(superscript, '<w:vertAlign w:val="superscript"/>') + make_run(".")
    )
    assert extract_paragraph(inline) == f"{expected}."


def test_equation_field_is_extracted():
    assert (
        extract_paragraph(make_run("x=") + make_field([" eq \\f(1,", "2) "], ""))
        == "x=[Equation field: eq \\f(1,2)]"
    )


def test_symbol_font_is_inherited_from_a_style():
    document = docx.Document()
    (greek := document.styles.add_style("Greek", 2)).font.name = "Symbol"
    (unit := document.styles.add_style("Unit", 2)).base_style = greek
    line = document.add_paragraph("50")
    line.add_run("m", unit)
    line.add_run("g", unit).font.name = "Arial"
    assert extract_lines(save_to_bytes(document)) == ["50µg"]


def test_symbol_font_is_decoded_in_pptx():
    deck = pptx.Presentation()
    line = deck.slides.add_slide(deck.slide_layouts[5]).shapes.title.text_frame.paragraphs[0]
    for text, font in [("50", None), ("m", "Symbol"), ("g", None)]:
        (run := line.add_run()).text = text
        run.font.name = font
    assert extract_lines(save_to_bytes(deck)) == ["[Slide 1]", "50µg"]


def test_symbol_font_and_superscript_are_decoded_in_xlsx():
    with xlsxwriter.Workbook(output := io.BytesIO()) as book:
        sheet, greek = book.add_worksheet(), book.add_format({"font_name": "Symbol"})
        sheet.write_rich_string("A1", "50", greek, "m", "g")
        sheet.write("B1", "D", greek)
        sheet.write_rich_string("C1", "10", book.add_format({"font_script": 1}), "2")
    assert extract_lines(output.getvalue())[-1] == "| 1 | 50µg | Δ | 10^2 |"


@pytest.mark.parametrize(
    ("inline", "expected"),
    [
        (
            make_field([" HYPER", 'LINK "https://a.test/b" '], make_run("Go")),
            "Go (https://a.test/b)",
        ),
        (
            make_field(['HYPERLINK "https://a.test" \\l "c"'], make_run("Go")),
            "Go (https://a.test#c)",
        ),
        (make_field(["HYPERLINK https://a.test"], make_run("https://a.test")), "https://a.test"),
        (
            make_field(
                ['HYPERLINK \\l "_Toc1"'],
                make_run("Go") + make_field(["PAGEREF _Toc1"], make_run("2")),
            ),
            "Go2",
        ),
        (
            make_field(['HYPERLINK "x:y"'], make_run("a") + "</w:p><w:p>" + make_run("b")),
            "a\nb (x:y)",
        ),
        (f"<w:fldSimple w:instr='HYPERLINK \"x:y\"'>{make_run('Go')}</w:fldSimple>", "Go (x:y)"),
    ],
    ids=range(6),
)
def test_hyperlink_field_includes_its_url(inline, expected):
    assert extract_paragraph(inline) == expected


def make_math(kind, *slots, **settings):
    """Build the OMML element `kind`. A slot is a (tag, content) pair or the content of an `e`."""
    properties = "".join(f'<m:{key} m:val="{value}"/>' for key, value in settings.items())
    pairs = (("e", slot) if isinstance(slot, str) else slot for slot in slots)
    inside = "".join(
        f"<m:{name}>{text if text.startswith('<') else f'<m:r><m:t>{text}</m:t></m:r>'}</m:{name}>"
        for name, text in pairs
    )
    return f"<m:{kind}><m:{kind}Pr>{properties}</m:{kind}Pr>{inside}</m:{kind}>"


ROW = "<m:e><m:t>1</m:t></m:e><m:e><m:t>2</m:t></m:e>"


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (make_math("d", "x-3", begChr="|", endChr="|"), "|x-3|"),
        (make_math("d", "0,1", begChr="["), "[0,1)"),
        (make_math("d", "A", "B"), "(A|B)"),
        (make_math("acc", "x", chr="\u0305"), "x\u0305"),
        (make_math("acc", "p"), "p\u0302"),
        (make_math("bar", "A+B", pos="top"), "(A+B)\u0305"),
        (make_math("d", make_math("f", ("num", "n"), ("den", "k"), type="noBar")), "(n choose k)"),
        (
            make_math("d", make_math("eqArr", "x+y=3", "2x-y=0"), begChr="{", endChr=""),
            "{x+y=3; 2x-y=0",
        ),
        (make_math("m", ("mr", ROW), ("mr", ROW)), "[1, 2; 1, 2]"),
        (make_math("limLow", "lim", ("lim", "n→0")), "lim_(n→0)"),
        (make_math("sPre", ("sub", "6"), ("sup", "14"), "C"), "_(6)^(14)C"),
        (make_math("func", ("fName", "sin"), "2x"), "sin(2x)"),
        (make_math("nary", ("sub", "i"), ("sup", ""), "a", chr="∑"), "∑_(i) a"),
        (
            make_math("sSup", make_math("f", ("num", "1"), ("den", "2")), ("sup", "3")),
            "((1)/(2))^(3)",
        ),
        (make_math("phant", "0", show="0") + "<m:t>1</m:t>", "1"),
        ("<w:del><m:r><m:t>3</m:t></m:r></w:del><m:t>6</m:t>", "[deleted: 3]6"),
        ("<m:t>x=1</m:t></m:oMath><m:oMath><m:t>2y=4</m:t>", "x=1\n2y=4"),
    ],
    ids=range(17),
)
def test_equation_preserves_operators_and_delimiters(formula, expected):
    assert extract_paragraph(f"<m:oMathPara><m:oMath>{formula}</m:oMath></m:oMathPara>") == expected

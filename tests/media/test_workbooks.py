import datetime
import io

import openpyxl
import pytest
import xlsxwriter
from openpyxl.utils.datetime import MAC_EPOCH

from tests.media.files import (
    edit_zip,
    extract_images,
    extract_lines,
    get_rejection,
    make_png,
    save_to_bytes,
)


def make_workbook(cells):
    book = openpyxl.Workbook()
    for reference, value in cells.items():
        book.active[reference] = value
    return book


@pytest.mark.parametrize(
    ("value", "code", "expected"),
    [
        (datetime.date(2024, 2, 1), "dd/mm/yy", "2024-02-01"),
        (datetime.datetime(2024, 2, 1, 13, 5), "m/d/yy h:mm", "2024-02-01T13:05:00"),
        (45323, "[$-F800]dddd\\,\\ mmmm\\ dd", "2024-02-01"),
        (datetime.time(9, 30), "h:mm AM/PM", "09:30:00"),
        (1.5, "[h]:mm", "36:00:00"),
        (0.07, "0%", "7%"),
        (0.12345, "0.0%", "12.345%"),
        (7, '0"%"', "7 %"),
        (0.1 + 0.2, "General", "0.3"),
        (1234.567, '"$"#,##0.00', "1234.567 $"),
        (-5, "#,##0.00\\ [$€-407];[Red]-#,##0.00\\ [$€-407]", "-5 €"),
        (5, '0.00 "Cr";0.00 "Dr"', "5 Cr"),
        (-5, '0.00 "Cr";0.00 "Dr"', "-5 Dr"),
        (0, '0.00 "Cr";0.00 "Dr"', "0 Cr"),
        (0, '"Yes";;"No"', "0 No"),
        (0, '[=1]"Yes";[=0]"No"', "0"),
        (5, '[Red][<0]0" kg";0" kg"', "5 kg"),
        (0, '_("€"* #,##0_);_("€"* \\(#,##0\\);_("€"* "-"_);_(@_)', "0 €"),
        (-3, '0" a;b"', "-3 a;b"),
        (5, '"INV-2020-"0000', "INV-2020-0005"),
        (123456, '"INV-"0000', "INV-123456"),
        (12345678, "000-00-0000", "012-34-5678"),
        (21340001, "00000\\-0000", "02134-0001"),
        (2.5, '00" h"', "2.5 h"),
        (3, '0 "days"', "3 days"),
        (2_000_000, '0.0,,"M"', "2000000"),
        (2134, "00000", "02134"),
        (4111111111111110, "General", "4111111111111110"),
        ("007", "@", "007"),
        (True, "General", "TRUE"),
        ("#DIV/0!", "General", "#DIV/0!"),
        ("a|b\nc", "General", "a\\|b<br>c"),
        ("=SUM(B1:B3)", "General", "=SUM(B1:B3) [not calculated]"),
    ],
)
def test_cell_value_is_rendered_by_its_number_format(value, code, expected):
    book = make_workbook({"A1": value})
    book.active["A1"].number_format = code
    assert extract_lines(save_to_bytes(book))[2:] == [f"| 1 | {expected} |"]


def test_dates_use_the_1904_epoch_when_set():
    book = make_workbook({"A1": datetime.date(2024, 2, 1)})
    book.epoch = MAC_EPOCH
    assert extract_lines(save_to_bytes(book))[2] == "| 1 | 2024-02-01 |"


def test_merged_hidden_and_annotated_cells_are_extracted():
    book = make_workbook({"B2": "Sales", "B4": "North", "D4": 1, "D5": 2, "D6": 3})
    sheet = book.active
    sheet.merge_cells("B4:B5")
    sheet.row_dimensions[6].hidden = sheet.column_dimensions["D"].hidden = True
    sheet["D4"].comment = openpyxl.comments.Comment("Estimate", "Finance")
    sheet["B2"].hyperlink = "https://example.com/sales"
    sheet.oddFooter.center.text = "Draft"
    rates = book.create_sheet("Rates")
    rates["A1"], rates.sheet_state = 5, "hidden"
    assert extract_lines(save_to_bytes(book)) == [
        "[Sheet: Sheet]",
        "| Row | B | D |",
        "| 2 | Sales |  |",
        "| 4 | North | 1 |",
        "| 5 | North | 2 |",
        "| 6 (hidden) |  | 3 |",
        "[Merged: B4:B5]",
        "[Hidden columns: D:D]",
        "[Link in B2: https://example.com/sales]",
        "[Page footer: Draft]",
        "[Comment on D4: Estimate]",
        "[Sheet: Rates (hidden)]",
        "| Row | A |",
        "| 1 | 5 |",
    ]


def test_sparse_sheet_output_is_proportional_to_its_cells():
    corners = extract_lines(save_to_bytes(make_workbook({"A1": 1, "XFD1048576": 2})))
    assert corners[1:] == ["| Row | A | XFD |", "| 1 | 1 |  |", "| 1048576 |  | 2 |"]
    diagonal = make_workbook({})
    for number in range(1, 2001):
        diagonal.active.cell(number, number, number)
    assert extract_lines(save_to_bytes(diagonal), budget_bytes=60_000)[-1] == "| 2000 | BXX: 2000 |"


def test_formulas_text_boxes_charts_and_images_are_extracted():
    output = io.BytesIO()
    with xlsxwriter.Workbook(output) as book:
        sheet = book.add_worksheet("S")
        sheet.write_row("A1", [2, 3])
        sheet.write_formula("C1", "=A1+B1", value=5)
        sheet.write_formula("D1", "=A1*B1")
        sheet.insert_textbox("A9", "Read me")
        chart = book.add_chart({"type": "line"})
        chart.add_series({"values": "=S!$A$1:$B$1", "name": "Growth"})
        sheet.insert_chart("A20", chart)
        sheet.embed_image("A3", "in-cell.png", {"image_data": io.BytesIO(make_png())})
    lines = extract_lines(output.getvalue())
    assert lines[2] == "| 1 | 2 | 3 | 5 | =A1*B1 [not calculated] |"
    assert {"Read me", "[Chart: line]", "Series: Growth", "| 2 | 3 |"} <= set(lines)
    assert len(extract_images(output.getvalue())) == 1
    calculated = {"xl/workbook.xml": lambda xml: xml.replace('fullCalcOnLoad="1"', "")}
    assert extract_lines(edit_zip(output.getvalue(), calculated))[2] == "| 1 | 2 | 3 | 5 | 0 |"


def test_missing_cell_references_are_inferred_and_phonetic_runs_skipped():
    cell = '<c t="inlineStr"><is><r><t>東</t></r><r><t>京</t></r><rPh><t>とう</t></rPh></is></c>'
    sheet = f"<worksheet><sheetData><row>{cell}<c/><c><v>1</v></c></row></sheetData></worksheet>"
    file = edit_zip(save_to_bytes(make_workbook({})), {"xl/worksheets/sheet1.xml": sheet})
    assert extract_lines(file)[1:] == ["| Row | A | C |", "| 1 | 東京 | 1 |"]


def test_shared_string_expansion_over_budget_is_rejected():
    book = make_workbook({f"A{row}": "x" * 30_000 for row in range(1, 300)})
    assert get_rejection(save_to_bytes(book)).startswith("413")

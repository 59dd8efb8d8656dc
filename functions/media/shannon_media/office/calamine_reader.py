"""Reads the cells of .xls, .xlsb and .ods workbooks with python-calamine."""

import datetime
import io
from collections.abc import Iterable

from openpyxl.utils.cell import get_column_letter
from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from shannon_gateway.attachments.limits import Budget
from shannon_media import symbols
from shannon_media.extracted_content import ExtractedContent
from shannon_media.office import numbers, sheets
from shannon_media.office.error_mapping import translate_library_errors
from shannon_media.office.sheets import Sheet


def read_workbook(data: bytes, extension: str, content: ExtractedContent) -> None:
    content.add_text(
        f"[Only the cells of this {extension} workbook are read, without their formats: 12% reads "
        "0.12, and a number has no currency, unit or leading zeros. Hidden rows and columns are "
        f"not marked. {symbols.SYMBOL_FONT_WARNING}]"
    )
    has_merges = extension != ".ods"
    with (
        translate_library_errors(data),
        CalamineWorkbook.from_filelike(io.BytesIO(data)) as workbook,
    ):
        for index, entry in enumerate(workbook.sheets_metadata):
            is_hidden = entry.visible != SheetVisibleEnum.Visible
            content.add_heading(sheets.format_heading(entry.name, is_hidden=is_hidden))
            if entry.typ == SheetTypeEnum.WorkSheet:
                source = workbook.get_sheet_by_index(index, load_merged_cells=has_merges)
                sheet = _read_cells(source, content.budget)
                sheet.merged_ranges = _get_merged_ranges(source) if has_merges else []
                content.add_texts(sheets.render_sheet(sheet))


def _read_cells(source: CalamineSheet, budget: Budget) -> Sheet:
    sheet = Sheet()
    if source.start is None:
        return sheet
    size_bytes = 0
    # iter_rows starts at the sheet's first row, but at the first non-empty column.
    rows: Iterable[Iterable[object]] = source.iter_rows(preserve_errors=True)
    for row_number, values in enumerate(rows, 1):
        indexed_values = enumerate(values, source.start[1] + 1)
        if row := {column: _format_value(value) for column, value in indexed_values if value != ""}:
            sheet.rows[row_number] = row
            size_bytes += sum(map(len, row.values())) + 3 * len(row)
        budget.check_limits(size_bytes)
    return sheet


def _format_value(value: object) -> str:
    match value:
        case bool():
            return str(value).upper()
        case float():
            return numbers.format_plain_number(value)
        case datetime.date() | datetime.time():
            return value.isoformat().removesuffix("T00:00:00")
        case datetime.timedelta():
            return numbers.format_duration(value / datetime.timedelta(days=1))
        case CellError():
            return value.value
    return str(value).replace("\r", "")


def _get_merged_ranges(source: CalamineSheet) -> list[str]:
    return [
        ":".join(f"{get_column_letter(column + 1)}{row + 1}" for row, column in corners)
        for corners in source.merged_cell_ranges
    ]

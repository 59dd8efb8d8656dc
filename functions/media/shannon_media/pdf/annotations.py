"""Reads a page's form values, links and comments, which its text layer does not include."""

from collections.abc import Callable, Iterator
from ctypes import create_string_buffer

import pypdfium2 as pdfium  # type: ignore[import-untyped]
import pypdfium2.raw as raw  # type: ignore[import-untyped]

_BUTTONS = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_DRAWINGS = (raw.FPDF_ANNOT_INK, raw.FPDF_ANNOT_STAMP)


def read_annotations(page: pdfium.PdfPage) -> Iterator[str]:
    form = page.pdf.formenv
    for subtype, annotation in _iter_annotations(page):
        if subtype == raw.FPDF_ANNOT_WIDGET:
            yield _read_form_field(form, annotation) if form else ""
        elif subtype == raw.FPDF_ANNOT_LINK:
            yield _read_link(page.pdf, annotation)
        elif subtype != raw.FPDF_ANNOT_POPUP and (
            note := _read_string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
        ):
            yield f"[Comment: {note}]"


def has_drawings(page: pdfium.PdfPage) -> bool:
    return any(subtype in _DRAWINGS for subtype, _ in _iter_annotations(page))


def _iter_annotations(page: pdfium.PdfPage) -> Iterator[tuple[int, object]]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            yield raw.FPDFAnnot_GetSubtype(annotation), annotation
        finally:
            raw.FPDFPage_CloseAnnot(annotation)


def _read_link(document: pdfium.PdfDocument, annotation: object) -> str:
    action = raw.FPDFLink_GetAction(raw.FPDFAnnot_GetLink(annotation))
    url_buffer = create_string_buffer(size := raw.FPDFAction_GetURIPath(document, action, None, 0))
    raw.FPDFAction_GetURIPath(document, action, url_buffer, size)
    return f"[Link: {url_buffer.value.decode(errors='replace')}]" if url_buffer.value else ""


def _read_form_field(form: object, annotation: object) -> str:
    name = _read_string(raw.FPDFAnnot_GetFormFieldAlternateName, form, annotation)
    name = name or _read_string(raw.FPDFAnnot_GetFormFieldName, form, annotation)
    if raw.FPDFAnnot_GetFormFieldType(form, annotation) not in _BUTTONS:
        value = _read_string(raw.FPDFAnnot_GetFormFieldValue, form, annotation)
        return f"[Form field {name}: {value}]" if value else ""
    if raw.FPDFAnnot_IsChecked(form, annotation):
        choice = _read_string(raw.FPDFAnnot_GetFormFieldExportValue, form, annotation)
        return f"[Form field {name}: checked ({choice})]"
    return ""


def _read_string(getter: Callable[..., int], *arguments: object) -> str:
    size = getter(*arguments, None, 0)
    buffer = (raw.FPDF_WCHAR * (size // 2))()
    getter(*arguments, buffer, size)
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0").replace("\r", "\n")

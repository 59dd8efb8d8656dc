"""Collects a page's graphics and clip boxes, and fixes zero-width text, in one traversal."""

import ctypes
from dataclasses import dataclass, field

import pypdfium2 as pdfium  # type: ignore[import-untyped]
import pypdfium2.raw as raw  # type: ignore[import-untyped]

Box = tuple[float, float, float, float]  # left, bottom, right, top

_MAX_FORM_DEPTH = 15
_CORNER_COUNT = 4
_MIN_TEXT_WIDTH = 0.01


@dataclass(slots=True)
class PageObjects:
    graphics: list[pdfium.PdfObject] = field(default_factory=list)
    clips: dict[int, Box] = field(default_factory=dict)  # clip box by text object address


def collect_page_objects(page: pdfium.PdfPage) -> PageObjects:
    page_objects = PageObjects()
    handles = [
        raw.FPDFPage_GetObject(page.raw, index) for index in range(raw.FPDFPage_CountObjects(page))
    ]
    _collect_objects(handles, page, None, page_objects)
    return page_objects


def get_pointer_address(handle: ctypes.Structure) -> int:
    return ctypes.cast(handle, ctypes.c_void_p).value or 0


def to_page_coordinates(box: Box, form: pdfium.PdfObject | None) -> Box:
    while form:
        box, form = form.get_matrix().on_rect(*box), form.container
    return box


def _collect_objects(
    handles: list[ctypes.Structure],
    page: pdfium.PdfPage,
    form: pdfium.PdfObject | None,
    page_objects: PageObjects,
) -> None:
    left, right, unused = ctypes.c_float(), ctypes.c_float(), ctypes.c_float()
    for handle in handles:
        if (kind := raw.FPDFPageObj_GetType(handle)) == raw.FPDF_PAGEOBJ_TEXT:
            raw.FPDFPageObj_GetBounds(handle, left, unused, right, unused)
            if right.value - left.value < _MIN_TEXT_WIDTH:
                _force_text_extraction(handle)
            if clip := _get_clip_box(handle):
                page_objects.clips[get_pointer_address(handle)] = to_page_coordinates(clip, form)
            continue
        item = pdfium.PdfObject(
            handle, page=page, container=form, level=form.level + 1 if form else 0
        )
        if kind != raw.FPDF_PAGEOBJ_FORM:
            page_objects.graphics.append(item)
        elif item.level < _MAX_FORM_DEPTH:
            count = raw.FPDFFormObj_CountObjects(handle)
            _collect_objects(
                [raw.FPDFFormObj_GetObject(handle, index) for index in range(count)],
                page,
                item,
                page_objects,
            )


def _force_text_extraction(text: ctypes.Structure) -> None:
    """Give the zero-width object `text` a stroke, so that PDFium does not skip it.

    A lone "≥" has zero width if the fallback font lacks it. The identity transform makes PDFium
    recompute the bounds.
    """
    if not raw.FPDFFont_GetIsEmbedded(raw.FPDFTextObj_GetFont(text)):
        raw.FPDFPageObj_SetStrokeWidth(text, 1)
        raw.FPDFTextObj_SetTextRenderMode(text, raw.FPDF_TEXTRENDERMODE_FILL_STROKE)
        raw.FPDFPageObj_Transform(text, 1, 0, 0, 1, 0, 0)


def _get_clip_box(text: ctypes.Structure) -> Box | None:
    """Return the innermost clip path of `text` if it is a rectangle, otherwise None.

    PDFium drops the clip path of most fully visible text.
    """
    clip = raw.FPDFPageObj_GetClipPath(text)
    path = raw.FPDFClipPath_CountPaths(clip) - 1
    if path < 0 or raw.FPDFClipPath_CountPathSegments(clip, path) not in (
        _CORNER_COUNT,
        _CORNER_COUNT + 1,
    ):
        return None
    x, y = ctypes.c_float(), ctypes.c_float()
    xs, ys = [], []
    for corner in (0, 2):
        raw.FPDFPathSegment_GetPoint(raw.FPDFClipPath_GetPathSegment(clip, path, corner), x, y)
        xs.append(x.value)
        ys.append(y.value)
    return min(xs), min(ys), max(xs), max(ys)

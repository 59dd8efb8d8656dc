"""Detects page graphics, such as images and charts, that text extraction would lose."""

import hashlib
import math
from collections import defaultdict
from ctypes import c_float
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import pypdfium2 as pdfium  # type: ignore[import-untyped]
import pypdfium2.raw as raw  # type: ignore[import-untyped]

from shannon_media.pdf import annotations
from shannon_media.pdf.objects import Box, to_page_coordinates

_MAX_ICON_POINTS = 24  # maximum size of a bullet or rule
_MAX_BOX_SEGMENTS = 5
_MIN_BARS = 3


@dataclass(slots=True)
class GraphicsSummary:
    is_blank: bool = True
    has_full_page_image: bool = False
    has_figure: bool = False


def classify_graphics(
    page: pdfium.PdfPage, graphics: list[pdfium.PdfObject], seen_digests: set[bytes]
) -> GraphicsSummary:
    """Classify the `graphics` of `page`, and add their digests to `seen_digests`.

    A graphic already in `seen_digests`, such as a repeated logo, does not count as a figure.
    """
    summary = GraphicsSummary(has_figure=annotations.has_drawings(page))
    image_area = 0.0
    boxes: list[Box] = []
    for item in graphics:
        summary.is_blank = False
        left, bottom, right, top = box = to_page_coordinates(item.get_bounds(), item.container)
        if not math.isfinite(sum(box)):  # the page's transforms overflowed
            continue
        if item.type == raw.FPDF_PAGEOBJ_IMAGE:
            image_area += (right - left) * (top - bottom)
            if max(right - left, top - bottom) > _MAX_ICON_POINTS:
                summary.has_figure |= _add_if_unseen(bytes(item.get_data()), seen_digests)
        elif raw.FPDFPath_CountSegments(item) <= _MAX_BOX_SEGMENTS:
            boxes.append(box)
        elif min(right - left, top - bottom) > _MAX_ICON_POINTS and _has_diagonal_segment(item):
            summary.has_figure |= _add_if_unseen(repr(box).encode(), seen_digests)
    width, height = page.get_size()
    summary.has_full_page_image = image_area > width * height / 2
    summary.has_figure |= _has_bar_chart(boxes) and _add_if_unseen(
        repr(boxes).encode(), seen_digests
    )
    return summary


def _add_if_unseen(content: bytes, seen_digests: set[bytes]) -> bool:
    """Add the digest of `content` to `seen_digests`. Return whether it was absent."""
    digest = hashlib.sha256(content).digest()
    is_new = digest not in seen_digests
    seen_digests.add(digest)
    return is_new


def _has_diagonal_segment(path: pdfium.PdfObject) -> bool:
    """Return whether `path` has a diagonal segment, which a table grid never has."""
    x, y = c_float(), c_float()
    previous_point = (0.0, 0.0)
    for index in range(raw.FPDFPath_CountSegments(path)):
        segment = raw.FPDFPath_GetPathSegment(path, index)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        is_diagonal = min(abs(x.value - previous_point[0]), abs(y.value - previous_point[1])) > 0.01
        if is_diagonal and raw.FPDFPathSegment_GetType(segment) != raw.FPDF_SEGMENT_MOVETO:
            return True
        previous_point = (x.value, y.value)
    return False


def _has_bar_chart(boxes: list[Box]) -> bool:
    """Return whether several `boxes` share a baseline and thickness but differ in length."""
    vertical_bars: defaultdict[tuple[int, int], set[int]] = defaultdict(set)
    horizontal_bars: defaultdict[tuple[int, int], dict[int, float]] = defaultdict(dict)
    for left, bottom, right, top in boxes:
        width, height = round(right - left), round(top - bottom)
        if min(width, height) > 3:
            vertical_bars[round(bottom), width].add(height)
            horizontal_bars[round(left), height][width] = bottom
    return any(len(heights) >= _MIN_BARS for heights in vertical_bars.values()) or any(
        len(bars) >= _MIN_BARS and _has_gaps_between_bars(sorted(bars.values()), thickness)
        for (_, thickness), bars in horizontal_bars.items()
    )


def _has_gaps_between_bars(bottoms: list[float], thickness: int) -> bool:
    """Return whether `bottoms` are spaced wider than `thickness`, unlike text highlighting."""
    return median(upper - lower for lower, upper in pairwise(bottoms)) > 1.3 * thickness

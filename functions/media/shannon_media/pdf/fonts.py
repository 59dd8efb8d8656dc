"""Supplies PDFium's fallback for fonts that a PDF references but does not embed.

Neither PDFium nor Lambda has CJK glyphs. PDFium gets one bundled CJK font and no system fonts, so
that extraction and rendering are identical on every machine.
"""

# ruff: noqa: N802

import ctypes
from pathlib import Path

import pypdfium2 as pdfium  # type: ignore[import-untyped]
import pypdfium2.raw as raw  # type: ignore[import-untyped]
from noto_cjk_sans_jp_regular import FONT_PATH  # type: ignore[import-untyped]

_CJK_CHARSETS = (
    raw.FXFONT_GB2312_CHARSET,
    raw.FXFONT_CHINESEBIG5_CHARSET,
    raw.FXFONT_SHIFTJIS_CHARSET,
    raw.FXFONT_HANGEUL_CHARSET,
)
_FONT_FILE = Path(FONT_PATH)
_ENTIRE_FILE_TAG = 0  # any other tag requests a single font table


class BundledFonts(pdfium.PdfSysfontBase):  # type: ignore[misc]
    """PDFium's FPDF_SYSFONTINFO callbacks. The font handle is the requested charset."""

    def EnumFonts(self, *_: object) -> None:
        pass

    def MapFont(self, _: object, weight: int, italic: int, charset: int, *__: object) -> int | None:
        return charset if charset in _CJK_CHARSETS else None

    def GetFont(self, *_: object) -> None:
        return None

    def GetFontCharset(self, _: object, font: int) -> int:
        return font

    def GetFaceName(self, _: object, font: int, buffer: ctypes.c_void_p, size: int) -> int:
        name = b"Noto Sans CJK\0"
        ctypes.memmove(buffer, name, min(size, len(name)))
        return len(name)

    def GetFontData(
        self, _: object, font: int, table: int, buffer: ctypes.c_void_p, size: int
    ) -> int:
        if table != _ENTIRE_FILE_TAG:
            return 0
        if size >= (length := _FONT_FILE.stat().st_size):
            ctypes.memmove(buffer, _FONT_FILE.read_bytes(), length)
        return length

    def DeleteFont(self, *_: object) -> None:
        pass

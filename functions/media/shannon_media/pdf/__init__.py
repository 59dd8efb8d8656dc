"""Reads PDF with PDFium: each page's text, form values and comments, and its image if needed."""

import math
import re
from contextlib import closing

import pypdfium2 as pdfium  # type: ignore[import-untyped]
import pypdfium2.raw as raw  # type: ignore[import-untyped]

from shannon_gateway.attachments import limits
from shannon_gateway.attachments.limits import TooLargeError, UnreadableError
from shannon_media import images
from shannon_media.extracted_content import ExtractedContent
from shannon_media.pdf import annotations, graphics, layout, objects, words
from shannon_media.pdf.fonts import BundledFonts

_SCAN_PIXELS = 2_200_000  # A4 at 150 dpi
_SCAN_FLOOR_BYTES = 64 * 1024  # scanned text is illegible below this size
_MAX_SCAN_CHARACTERS = 200  # a scan may have a stamp or page number as extractable text
_UNMAPPED = re.compile(r"[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")

BundledFonts().setup()


def read_pdf(data: bytes, content: ExtractedContent) -> None:
    with closing(_open_pdf(data)) as document:
        if len(document) > limits.MAX_PAGES:
            raise TooLargeError(
                f"the PDF exceeds the limit of {limits.MAX_PAGES:,} pages: it has {len(document):,}"
            )
        if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
            raise UnreadableError("the PDF is a dynamic XFA form; print it to a plain PDF")
        document.init_forms()
        seen: set[bytes] = set()
        for page_index in range(len(document)):
            content.add_heading(f"Page {page_index + 1}")
            with closing(document[page_index]) as page:
                _read_page(page, seen, content)
                content.add_texts(annotations.read_annotations(page))
        for index in range(document.count_attachments()):
            name = document.get_attachment(index).get_name()
            content.add_text(f"[Attached file not read: {name}]")


def _open_pdf(data: bytes) -> pdfium.PdfDocument:
    try:
        return pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise UnreadableError("the PDF is encrypted; save a copy without a password") from None
        raise UnreadableError("the PDF is damaged or incomplete") from None


def _read_page(page: pdfium.PdfPage, seen_digests: set[bytes], content: ExtractedContent) -> None:
    page_objects = objects.collect_page_objects(page)
    text, is_uncertain = layout.extract_page_text(words.extract_words(page, page_objects.clips))
    summary = graphics.classify_graphics(page, page_objects.graphics, seen_digests)
    unmapped_count = len(_UNMAPPED.findall(text))
    is_undecodable = unmapped_count > len(text) / 5  # the fonts have no Unicode mapping
    if is_undecodable:
        text = ""
    content.add_text(text)
    is_scan = summary.has_full_page_image and len(text) < _MAX_SCAN_CHARACTERS
    if is_undecodable or is_scan or (not text and not summary.is_blank):
        content.add_image(_render_page(page, _SCAN_PIXELS, _SCAN_FLOOR_BYTES))
        content.add_text("[This page is shown as an image]")
    elif summary.has_figure or is_uncertain or unmapped_count:
        label = content.add_figure(
            lambda: _render_page(page, images.FIGURE_PIXELS, images.MIN_IMAGE_BYTES)
        )
        reasons = {
            "This page has artwork.": summary.has_figure,
            "The layout of this page is uncertain.": is_uncertain,
            "Some characters on this page could not be read.": unmapped_count,
        }
        content.add_text(f"[{' '.join(reason for reason in reasons if reasons[reason])} {label}]")


def _render_page(page: pdfium.PdfPage, pixel_count: int, floor_bytes: int) -> images.EncodedImage:
    width, height = page.get_size()
    scale = math.sqrt(pixel_count / images.compute_padded_area(width, height))
    with closing(page.render(scale=scale)) as bitmap:
        return images.encode_image(bitmap.to_pil().convert("RGB"), floor_bytes)

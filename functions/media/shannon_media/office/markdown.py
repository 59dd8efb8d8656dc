"""Converts .rtf, .odt and .odp to Markdown with anydoc."""

import re
from typing import Literal

import anydoc

from shannon_gateway.attachments.limits import UnreadableError
from shannon_media import symbols
from shannon_media.extracted_content import ExtractedContent
from shannon_media.office.error_mapping import translate_library_errors

_DELETED_TEXT = re.compile(rb"(?<!\\)\\deleted(?![a-z0])")


def read_rtf(data: bytes, content: ExtractedContent) -> None:
    if _DELETED_TEXT.search(data):  # anydoc would render "30" changed to "60" as "3060"
        raise UnreadableError("the RTF file has tracked changes; accept them, or save it as .docx")
    read_as_markdown(data, "rtf", content)


def read_as_markdown(
    data: bytes, extension: Literal["rtf", "odt", "odp"], content: ExtractedContent
) -> None:
    with translate_library_errors(data):
        text = anydoc.to_markdown_bytes(data, extension)
        assets = anydoc.to_document(data, extension).assets
    content.add_text(
        f"[Converted from .{extension}. Page headers, footers and embedded objects are left out. "
        "Comments and hidden text are left out or run into the text. Raised digits read as plain "
        f"ones, so 10² may read 102. {symbols.SYMBOL_FONT_WARNING}]"
    )
    content.add_text(
        symbols.PRIVATE_USE.sub(symbols.UNKNOWN, text).strip("\n") or "[No text was found]"
    )
    image_files = (asset.data for asset in assets if asset.media_type.startswith("image/"))
    content.add_texts(
        f"[Also in the document: {content.add_embedded_image(file)}]" for file in image_files
    )

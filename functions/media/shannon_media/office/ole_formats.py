"""Reads Office 97 to 2003 (OLE) files. office-oxide converts .doc and .ppt to OOXML first."""

import re
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Literal

import anydoc
import office_oxide

from shannon_gateway.attachments.limits import (
    UnreadableError,
    make_encrypted_error,
    make_unsupported_error,
)
from shannon_media import symbols
from shannon_media.extracted_content import ExtractedContent
from shannon_media.office import calamine_reader, zip_formats
from shannon_media.office.error_mapping import translate_library_errors

_CONVERSION_NOTES = {
    "doc": "Tracked changes read as accepted, and hidden text and equations are left out. "
    + symbols.SYMBOL_FONT_WARNING,
    "ppt": "A table reads as its filled cells, one to a line. Comments and equations are left out",
}
_PRE_UNICODE_NOTE = (
    "[The file is from Word 95 or earlier, and was read as a Western European language. "
    "Any other, such as Russian, is garbled]"
)
_WORD = re.compile(r"[^\W\d_]+")
_ENCRYPTED_STREAMS = ("EncryptedPackage", "DRMContent")
_UNSUPPORTED_BY_STREAM = {
    "__properties_version1.0": "an Outlook message",
    "VisioDocument": "a Visio drawing",
    "Quill": "a Publisher document",
    "PP40": "a PowerPoint 4 presentation",
}


def read_ole_document(data: bytes, content: ExtractedContent) -> None:
    if any(_has_stream_name(data, stream) for stream in _ENCRYPTED_STREAMS):
        raise make_encrypted_error()
    match anydoc.format_from_bytes(data):
        case "doc" | "ppt" as extension:
            _convert_and_read(data, extension, content)
        case "xlsx":  # anydoc reports every Excel format as "xlsx"
            calamine_reader.read_workbook(data, ".xls", content)
        case _:
            for stream, name in _UNSUPPORTED_BY_STREAM.items():
                if _has_stream_name(data, stream):
                    raise make_unsupported_error(name)
            raise UnreadableError("the file is damaged, or is not from Word, PowerPoint or Excel")


def _convert_and_read(
    data: bytes, extension: Literal["doc", "ppt"], content: ExtractedContent
) -> None:
    with translate_library_errors(data), tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"converted.{extension}x")  # the library writes only to a path
        office_oxide.Document.from_bytes(data, extension).save_as(path)
        converted = path.read_bytes()
    content.add_text(f"[Converted from .{extension}. {_CONVERSION_NOTES[extension]}]")
    if extension == "doc" and not (
        _has_stream_name(data, "0Table") or _has_stream_name(data, "1Table")
    ):
        content.add_text(_PRE_UNICODE_NOTE)
    zip_formats.read_zip_document(converted, content)
    if extension == "ppt" and (dropped_lines := _find_dropped_lines(data, content.get_text())):
        content.add_heading(
            "More of the slides' text, which could not be given its slide. "
            f"{symbols.SYMBOL_FONT_WARNING}"
        )
        content.add_texts(dropped_lines)


def _find_dropped_lines(data: bytes, converted_text: str) -> list[str]:
    """Return the lines that anydoc finds in the .ppt `data` but `converted_text` lacks.

    office-oxide drops entire text boxes from some slides.
    """
    try:
        lines = anydoc.to_markdown_bytes(data, "ppt").splitlines()
    except anydoc.ConvertError:
        return []
    # anydoc ignores fonts, so its "50mg" must match the converted "50µg".
    text_variants = (converted_text, symbols.encode_as_latin(converted_text))
    known_pairs = {pair for variant in text_variants for pair in pairwise(_WORD.findall(variant))}
    return [line for line in lines if _is_mostly_new(line, known_pairs)]


def _is_mostly_new(line: str, known_pairs: set[tuple[str, str]]) -> bool:
    pairs = list(pairwise(_WORD.findall(line)))
    return sum(pair not in known_pairs for pair in pairs) >= max(len(pairs) / 2, 1)


def _has_stream_name(data: bytes, stream: str) -> bool:
    return stream.encode("utf-16-le") in data

"""Selects a document's reader by file signature, ignoring the declared type and name.

Readers are imported lazily, so a cold start loads only the one in use.
"""

import re

from shannon_gateway.attachments.limits import UnreadableError
from shannon_media import images
from shannon_media.extracted_content import ExtractedContent

_ZIP_SIGNATURE = b"PK\x03\x04"
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_RTF_SIGNATURE = b"{\\rtf"
_PDF_SIGNATURE = re.compile(rb"(?:\A|[\r\n\0\xbf])\s*%PDF-\d")


def read_document(data: bytes, filename: str | None, content: ExtractedContent) -> None:
    name = " ".join((filename or "").split())[:200]
    content.add_text(f"[Document: {name}]" if name else "[Document]")
    if data.startswith(_ZIP_SIGNATURE):
        from shannon_media.office.zip_formats import read_zip_document as read_format
    elif data.startswith(_OLE_SIGNATURE):
        from shannon_media.office.ole_formats import read_ole_document as read_format
    elif data.startswith(_RTF_SIGNATURE):
        from shannon_media.office.markdown import read_rtf as read_format
    elif _PDF_SIGNATURE.search(data[:1024]):
        from shannon_media.pdf import read_pdf as read_format
    else:
        from shannon_media.plain_text import read_plain_text as read_format
    read_format(data, content)
    content.add_text("[End of document]")


def is_plain_text(data: bytes) -> bool:
    from shannon_media.plain_text import decode_text

    if data.startswith((_ZIP_SIGNATURE, _OLE_SIGNATURE, _RTF_SIGNATURE)) or _PDF_SIGNATURE.search(
        data[:1024]
    ):
        return False
    try:
        return not images.is_image(data) and bool(decode_text(data))
    except UnreadableError:
        return False

"""Reads text, CSV, Markdown and code, detecting the encoding."""

import chardet

from shannon_gateway.attachments.limits import make_unsupported_error
from shannon_media.extracted_content import ExtractedContent

_REPLACEMENT_CHARACTER = "\N{REPLACEMENT CHARACTER}"


def read_plain_text(data: bytes, content: ExtractedContent) -> None:
    text, encoding = decode_text(data)
    if not data.isascii() and not encoding.lower().startswith("utf"):
        content.add_text(
            f"[The file does not name its encoding. The guess is {encoding}, "
            "so a letter or sign outside ASCII may be wrong, such as Ł for £]"
        )
    elif _REPLACEMENT_CHARACTER in text:
        content.add_text(
            f"[{_REPLACEMENT_CHARACTER} stands for a character that could not be read]"
        )
    content.add_text(text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n"))


def decode_text(data: bytes) -> tuple[str, str]:
    """Return the decoded `data` and its encoding name. Raise if `data` is binary."""
    detection = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data),
        prefer_superset=True,
        no_match_encoding=None,
    )
    encoding = detection["encoding"] or "utf-8"  # chardet returns None for text with ANSI escapes
    text = data.decode(encoding, errors="replace")  # a file may be truncated mid-character
    if "\0" not in text and (detection["encoding"] or _REPLACEMENT_CHARACTER not in text):
        return text, encoding
    is_known = detection["mime_type"] not in (None, "application/octet-stream", "text/plain")
    raise make_unsupported_error(
        f"of the type {detection['mime_type']}" if is_known else "of an unknown type"
    )

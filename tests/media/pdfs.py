"""Builds minimal PDFs, so that a test controls the content and the drawing order."""

from collections.abc import Sequence


def draw_text(x: float, y: float, words: str, size: float = 10) -> str:
    return f"BT /F {size} Tf {x} {y} Td ({words}) Tj ET\n"


def draw_cjk_text(x: float, y: float, words: str, font: str = "C") -> str:
    return f"BT /{font} 12 Tf {x} {y} Td <{words.encode('utf-16-be').hex()}> Tj ET\n"


def make_cjk_font(name: str, ordering: str, encoding: str) -> str:
    """Return the dictionary of a CJK font that is referenced but not embedded."""
    return (
        f"<< /Type /Font /Subtype /Type0 /BaseFont /{name} /Encoding /{encoding} /DescendantFonts"
        f" [<< /Type /Font /Subtype /CIDFontType0 /BaseFont /{name} /CIDSystemInfo"
        f" << /Registry (Adobe) /Ordering ({ordering}) /Supplement 2 >> >>] >>"
    )


def make_pdf(
    pages: Sequence[str],
    *,
    fonts: str = "",
    page_keys: str = "",
    root_keys: str = "",
    trailer: str = "",
) -> bytes:
    """Build a PDF from `pages`, one content stream each. `/I Do` draws a small grey image."""
    kids = " ".join(f"{5 + 2 * number} 0 R" for number in range(len(pages)))
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {root_keys} >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
        _make_stream(
            "@@@@", "/Subtype /Image /Width 2 /Height 2 /ColorSpace /DeviceGray /BitsPerComponent 8"
        ),
    ]
    for content in pages:
        objects.append(
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] /Contents {len(objects) + 2} 0 R"
            f" /Resources << /Font << /F 3 0 R {fonts} >> /XObject << /I 4 0 R >> >>"
            f" {page_keys} >>"
        )
        objects.append(_make_stream(content))
    body = bytearray(b"%PDF-1.7\n")
    index = [f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"]
    for number, content in enumerate(objects, 1):
        index.append(f"{len(body):010} 00000 n \n")
        body += f"{number} 0 obj\n{content}\nendobj\n".encode()
    index.append(f"trailer\n<< /Root 1 0 R /Size {len(objects) + 1} {trailer} >>\n")
    return bytes(body) + f"{''.join(index)}startxref\n{len(body)}\n%%EOF\n".encode()


def _make_stream(content: str, keys: str = "") -> str:
    return f"<< /Length {len(content)} {keys} >>\nstream\n{content}\nendstream"

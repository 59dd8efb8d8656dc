"""Maps symbol-font characters to Unicode: "m" in the Symbol font is "µ"."""

import re

UNKNOWN = "[symbol]"
SYMBOL_FONT_WARNING = (
    "A letter or sign set in the Symbol font may read as another, so µg may read mg"
)

# Adobe's Symbol encoding from 0x20 and from 0xA0.
_LOWER = (
    " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_"  # noqa: RUF001
    "‾αβχδεφγηιϕκλµνοπθρστυϖωξψζ{|}∼"  # noqa: RUF001
)
_UPPER = (
    "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓"  # noqa: RUF001
    "◊⟨®©™∑⎛⎜⎝⎡⎢⎣⎧⎨⎩⎪ ⟩∫⌠⎮⌡⎞⎟⎠⎤⎥⎦⎫⎬⎭"
)
_SYMBOL = dict(enumerate(_LOWER, 0x20)) | dict(enumerate(_UPPER, 0xA0))
_WINGDINGS = dict(
    zip(b" JLlnoq\x9f\xa7\xa8\xd8\xdf\xe0\xe8\xfb\xfc\xfd\xfe", " ☺☹●■☐☐•▪☐➢←→➔✗✓☒☒", strict=True)
)
_FONTS = {"symbol": _SYMBOL, "symbolmt": _SYMBOL, "wingdings": _WINGDINGS}
_FONTS |= {name: {0x20: " "} for name in ("wingdings 2", "wingdings 3", "webdings")}

# Windows also maps each symbol-font character to the private-use code point 0xF000 + code.
PRIVATE_USE = re.compile("[\uf020-\uf0ff]")
_MAPPABLE = re.compile("[\x20-\x7e\xa1-\xff\uf020-\uf0ff]")


def is_symbol_font(font: str) -> bool:
    return font.lower() in _FONTS


def decode_character(code: int, font: str) -> str:
    return _FONTS.get(font.lower(), {}).get(code % 0xF000, UNKNOWN)


def decode_text(text: str, font: str) -> str:
    if not is_symbol_font(font):
        return text
    return _MAPPABLE.sub(lambda match: decode_character(ord(match[0]), font), text)


def encode_as_latin(text: str) -> str:
    """Replace each Greek letter in `text` with its Latin code in the Symbol font."""
    return text.translate({ord(glyph): code for code, glyph in _SYMBOL.items() if code < 0x7F})


def decode_private_use(text: str, font: str) -> str:
    """Decode only the private-use characters of `text`, using `font`."""
    return PRIVATE_USE.sub(lambda match: decode_character(ord(match[0]), font), text)


def decode_hex_character(hexadecimal: str, font: str) -> str:
    """Decode the code `hexadecimal` of a `w:sym` element. `font` may be a non-symbol font."""
    code = int(hexadecimal or "0", 16)
    is_ordinary = not is_symbol_font(font) and 0xFF < code < 0xD800
    return chr(code) if is_ordinary else decode_character(code, font)

"""Resolves the font of a Word run, which is needed to decode symbol fonts."""

from shannon_media import symbols
from shannon_media.office.package import Element, Part, find_children, find_element, get_attribute

MAX_STYLE_DEPTH = 16


class FontResolver:
    """Resolves run fonts from direct formatting and from the document's styles."""

    def __init__(self, document: Part) -> None:
        styles = {
            get_attribute(style, "styleId"): style
            for part in document.iter_related_parts("styles")
            for style in find_children(part.xml, "style")
        }
        self._fonts_by_style = {
            key: _resolve_inherited_font(style, styles) for key, style in styles.items()
        }
        self._has_symbol_font = any(map(symbols.is_symbol_font, self._fonts_by_style.values()))

    def decode_text(self, element: Element) -> str:
        """Return the text of `element` decoded for its font.

        An unmapped private-use character becomes `symbols.UNKNOWN`, since the model cannot read it.
        """
        run = element.getparent()
        font = _get_direct_font(run) or (self._get_style_font(run) if self._has_symbol_font else "")
        text = symbols.decode_text(element.text or "", font)
        return text if text.isascii() else symbols.decode_private_use(text, font)

    def _get_style_font(self, run: Element | None) -> str:
        paragraph = None if run is None else next(run.iterancestors("{*}p"), None)
        styles = (find_element(run, "rPr", "rStyle"), find_element(paragraph, "pPr", "pStyle"))
        return next(
            filter(
                None, (self._fonts_by_style.get(get_attribute(reference)) for reference in styles)
            ),
            "",
        )


def _get_direct_font(element: Element | None) -> str:
    fonts = find_element(element, "rPr", "rFonts")
    return (
        "" if fonts is None else get_attribute(fonts, "ascii") or get_attribute(fonts, "asciiTheme")
    )


def _resolve_inherited_font(style: Element | None, styles: dict[str, Element]) -> str:
    for _ in range(MAX_STYLE_DEPTH):
        if style is None or _get_direct_font(style):
            break
        style = styles.get(get_attribute(find_element(style, "basedOn")))
    return _get_direct_font(style)

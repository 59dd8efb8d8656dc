"""Builds the logo, accent CSS and support link from the `[brand]` configuration."""

from pathlib import Path

from shannon_gateway.config import LOGO_TYPES, Brand

_DEFAULT_ACCENT = "#4f46e5"
_DEFAULT_LOGO_PATH = Path(__file__).with_name("static") / "logo.svg"


def load_logo(brand: Brand) -> tuple[str, bytes]:
    """Return the media type and content of `brand.logo`, or of the default logo."""
    if brand.logo is None:
        svg = _DEFAULT_LOGO_PATH.read_text(encoding="utf-8")
        return "image/svg+xml", svg.replace(
            _DEFAULT_ACCENT, brand.accent or _DEFAULT_ACCENT
        ).encode()
    return LOGO_TYPES[brand.logo.suffix.lower()], brand.logo.read_bytes()


def build_accent_css(brand: Brand) -> bytes:
    """Return the CSS variables for `brand.accent`, or b"" if it is unset.

    The text color keeps the accent's hue, with its lightness clamped for contrast.
    """
    if brand.accent is None:
        return b""
    on_light = "oklch(from var(--brand) min(l, 0.48) c h)"
    on_dark = "oklch(from var(--brand) max(l, 0.8) min(c, 0.12) h)"
    rule = f":root {{ --brand: {brand.accent}; --accent: light-dark({on_light}, {on_dark}); }}\n"
    return rule.encode()


def build_link_url(email_or_url: str) -> str | None:
    """Return a mailto: or web URL for `email_or_url`, or None if it is neither."""
    if " " in email_or_url or "." not in email_or_url:
        return None
    if email_or_url.startswith(("http://", "https://")):
        return email_or_url
    return (
        f"mailto:{email_or_url}"
        if "@" in email_or_url.partition("/")[0]
        else f"https://{email_or_url}"
    )

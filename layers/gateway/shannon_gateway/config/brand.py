"""The `[brand]` table: the operator's branding in the console, in email and in API keys."""

import re
import unicodedata
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from shannon_gateway.config.base import ConfigSection

LOGO_TYPES = {
    ".svg": "image/svg+xml",
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".webp": "image/webp",
}
_MAX_LOGO_BYTES = 2**20
_MAX_SLUG_CHARS = 20


def _make_pattern_validator(pattern: str, expected: str) -> AfterValidator:
    def validate_text(text: str) -> str:
        if not re.fullmatch(pattern, text := text.strip()):
            raise ValueError(f"expected {expected}")
        return text

    return AfterValidator(validate_text)


def _resolve_logo_path(name: object, info: ValidationInfo) -> Path:
    """Return the path of the logo file `name` in the configuration file's directory.

    The file is not opened, since most bundles contain the configuration without the logo.
    """
    file = Path(str(name))
    if len(file.parts) != 1 or file.suffix.lower() not in LOGO_TYPES:
        raise ValueError(
            "expected the name of an SVG, PNG, JPEG or WebP file in the same directory, "
            'such as "logo.svg"'
        )
    return Path((info.context or {}).get("directory", ""), file)


Name = Annotated[
    str, _make_pattern_validator(r"[^\x00-\x1f<>{}]{1,40}", "1 to 40 characters, without <>{}")
]
Colour = Annotated[
    str, _make_pattern_validator("#([0-9a-fA-F]{3}){1,2}", 'a colour such as "#0f766e"')
]
SupportContact = Annotated[
    str,
    _make_pattern_validator(
        r"https?://[^\s<>]+|[^\s@:<>]+@[^\s@<>]+", "an email address or an https:// address"
    ),
]
Logo = Annotated[Path, BeforeValidator(_resolve_logo_path)]


class Brand(ConfigSection):
    """`[brand]`. The logo is a local file, since the console loads no cross-origin resources."""

    name: Name = "Shannon"
    logo: Logo | None = None
    accent: Colour | None = None
    support: SupportContact | None = None

    def find_logo_errors(self) -> list[str]:
        if self.logo and not self.logo.is_file():
            return [f"brand.logo: expected a file at {self.logo}"]
        if self.logo and not 0 < self.logo.stat().st_size <= _MAX_LOGO_BYTES:
            return [f"brand.logo: expected an image of up to {_MAX_LOGO_BYTES // 2**20} MiB"]
        return []

    @property
    def slug(self) -> str:
        """Return `name` as lower-case ASCII letters and digits, for API keys and `owned_by`."""
        normalized = unicodedata.normalize("NFKD", self.name).casefold()
        return re.sub("[^a-z0-9]", "", normalized)[:_MAX_SLUG_CHARS] or "gateway"

    @property
    def api_key_variable(self) -> str:
        """Return the name of the environment variable that holds the API key in code examples."""
        return re.sub(r"^(?=\d)", "_", f"{self.slug.upper()}_API_KEY")

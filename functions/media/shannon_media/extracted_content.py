"""Collects one attachment's model input: text parts, and each image after its label."""

import hashlib
import re
from collections.abc import Callable, Iterable

import orjson

from shannon_gateway.attachments import limits
from shannon_gateway.attachments.limits import Budget, UnreadableError
from shannon_media import images
from shannon_media.images import EncodedImage

ContentPart = str | EncodedImage

_SIGN = r"[-+\u2212\u2013]"
_ONE_TERM = re.compile(rf"{_SIGN}?(?:\d+(?:[.,]\d+)*|[knx])|{_SIGN}")
_SEVERAL_TERMS = re.compile(rf"(?!.*[()\[\]]).*(?:\d|{_SIGN})")
_JSON_OVERHEAD_BYTES = 64  # JSON around a text part in the backend request


class ExtractedContent:
    def __init__(self, budget: Budget, *, supports_images: bool) -> None:
        self._supports_images = supports_images
        self.budget = budget
        self._parts: list[ContentPart] = []
        self._lines: list[str] = []
        self._pending_images: list[EncodedImage] = []
        self._labels_by_digest: dict[bytes, str] = {}
        self._figure_count = 0

    def add_text(self, text: str) -> None:
        if text.strip():
            # the two quotes account for the escaped newline
            self.budget.consume_bytes(len(orjson.dumps(text)))
            self._lines.append(text)
        if self._pending_images:
            self._flush_lines()
            self._parts += self._pending_images
            self._pending_images = []

    def add_texts(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.add_text(text)

    def add_heading(self, text: str) -> None:
        self.add_text(f"\n[{text}]")

    def add_image(self, image: EncodedImage) -> None:
        """Queue `image` to follow the next text added. Raise if the model has no image support."""
        if not self._supports_images:
            raise UnreadableError("it is an image or a scan, and this model does not accept images")
        self.budget.consume_bytes(image.min_bytes)
        self._pending_images.append(image)

    def add_figure(self, render: Callable[[], EncodedImage]) -> str:
        """Queue the optional image from `render` and return its label, or a note if omitted."""
        if not self._supports_images:
            return "Picture not shown: this model does not accept images"
        if self._figure_count == limits.MAX_FIGURES:
            return f"Picture not shown: the limit is {limits.MAX_FIGURES} for a document"
        try:
            image = render()
        except (UnreadableError, OSError, SyntaxError, ValueError):
            return "Picture not shown: its format or size cannot be read"
        self.add_image(image)
        self._figure_count += 1
        return f"Picture {self._figure_count}"

    def add_embedded_image(self, data: bytes) -> str:
        """Call `add_figure` for the image file `data`. Duplicates reuse the first label."""
        digest = hashlib.sha256(data).digest()
        if digest not in self._labels_by_digest:
            self._labels_by_digest[digest] = self.add_figure(
                lambda: images.read_image(data, images.FIGURE_PIXELS)
            )
        return self._labels_by_digest[digest]

    def get_text(self) -> str:
        return "\n".join([*(part for part in self._parts if isinstance(part, str)), *self._lines])

    def finalize_parts(self) -> list[ContentPart]:
        self._flush_lines()
        return self._parts + self._pending_images

    def _flush_lines(self) -> None:
        if self._lines:
            self.budget.consume_bytes(_JSON_OVERHEAD_BYTES)
            self._parts.append("\n".join(self._lines))
            self._lines = []


def format_table_row(cells: Iterable[str]) -> str:
    escaped_cells = (cell.strip().replace("|", "\\|").replace("\n", "<br>") for cell in cells)
    return f"| {' | '.join(escaped_cells)} |"


def format_superscript(text: str) -> str:
    """Prefix `text` with "^" if it is an exponent, so that 10² does not become 102.

    Ordinal suffixes ("1st") and citations ("10[4]") are returned unchanged.
    """
    exponent = text.strip()
    if _ONE_TERM.fullmatch(exponent):
        return text.replace(exponent, f"^{exponent}")
    return text.replace(exponent, f"^({exponent})") if _SEVERAL_TERMS.match(exponent) else text

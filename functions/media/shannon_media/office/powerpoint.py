"""Reads .pptx: each slide's title, shapes, speaker notes and comments."""

from collections.abc import Iterator

from shannon_gateway.attachments import limits
from shannon_gateway.attachments.limits import TooLargeError
from shannon_media.extracted_content import ExtractedContent
from shannon_media.office.drawing import DrawingReader
from shannon_media.office.package import (
    Element,
    Part,
    find_children,
    find_descendants,
    find_element,
    get_attribute,
    get_relationship_id,
)

_TITLE_PLACEHOLDERS = ("title", "ctrTitle")
_BOILERPLATE_PLACEHOLDERS = ("sldImg", "sldNum", "hdr", "ftr", "dt")
_LINE_EMU = 150_000  # about 4 mm; shapes within one such band are sorted left to right


def read_presentation(presentation: Part, content: ExtractedContent) -> None:
    slides = find_children(find_element(presentation.xml, "sldIdLst"), "sldId")
    if len(slides) > limits.MAX_PAGES:
        raise TooLargeError(
            f"the presentation exceeds the limit of {limits.MAX_PAGES:,} slides: "
            f"it has {len(slides):,}"
        )
    for slide_number, entry in enumerate(slides, 1):
        slide = presentation.require_related_part(get_relationship_id(entry))
        hidden = " (hidden)" if slide.xml.get("show") in ("0", "false") else ""
        content.add_heading(f"Slide {slide_number}{hidden}")
        drawing_reader = DrawingReader(slide, content)
        for shape in [
            *_sort_in_reading_order(_find_shapes(slide)),
            *find_descendants(slide.xml, "bg"),
        ]:
            content.add_texts(drawing_reader.read_lines(shape))
        content.add_texts(_read_speaker_notes(slide, content))
        content.add_texts(_read_comments(slide))


def _find_shapes(part: Part) -> list[Element]:
    return find_children(find_element(part.xml, "cSld", "spTree"), "*")


def _get_placeholder_type(shape: Element) -> str:
    return get_attribute(find_element(shape, "nvSpPr", "nvPr", "ph"), "type")


def _sort_in_reading_order(shapes: list[Element]) -> list[Element]:
    """Sort `shapes`: the title, shapes positioned by the layout, then the rest top-down.

    A group is sorted as one shape.
    """

    def get_sort_key(shape: Element) -> tuple[int, float, float]:
        if _get_placeholder_type(shape) in _TITLE_PLACEHOLDERS:
            return 0, 0, 0
        offsets = [offset for offset in find_descendants(shape, "off") if offset.get("y")]
        if not offsets:
            return (3 if _get_placeholder_type(shape) in _BOILERPLATE_PLACEHOLDERS else 1), 0, 0
        return (
            2,
            _parse_coordinate(offsets[0], "y") // _LINE_EMU,
            _parse_coordinate(offsets[0], "x"),
        )

    return sorted(shapes, key=get_sort_key)


def _parse_coordinate(offset: Element, axis: str) -> float:
    value = offset.get(axis, "")
    return float(value) if value.lstrip("-").isdecimal() else 0


def _read_speaker_notes(slide: Part, content: ExtractedContent) -> Iterator[str]:
    for notes in slide.iter_related_parts("notesSlide"):
        drawing_reader = DrawingReader(notes, content)
        shapes = [
            element
            for element in _find_shapes(notes)
            if _get_placeholder_type(element) not in _BOILERPLATE_PLACEHOLDERS
        ]
        text = "\n".join(
            line for shape in shapes for line in drawing_reader.read_lines(shape)
        ).strip()
        yield f"[Speaker notes]\n{text}" if text else ""


def _read_comments(slide: Part) -> Iterator[str]:
    for part in slide.iter_related_parts("comments"):
        for comment in find_descendants(part.xml, "cm"):
            words = (element.text or "" for element in find_descendants(comment, "text", "t"))
            yield f"[Comment: {' '.join(words)}]"

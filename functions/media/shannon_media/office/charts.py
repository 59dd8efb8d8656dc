"""Renders a chart as a table of the data values cached in the file."""

from collections.abc import Iterator

from shannon_media.extracted_content import format_table_row
from shannon_media.office import numbers
from shannon_media.office.package import (
    Element,
    find_children,
    find_descendants,
    find_element,
    get_local_name,
)

_AXES = ("cat", "val", "xVal", "yVal", "bubbleSize")


def render_chart(chart: Element) -> Iterator[str]:
    plot_tags = [
        get_local_name(plot) for area in find_descendants(chart, "plotArea") for plot in area
    ]
    chart_type = ", ".join(tag.removesuffix("Chart") for tag in plot_tags if tag.endswith("Chart"))
    titles = [_read_text(title) for title in find_descendants(chart, "title")]
    yield f"[Chart: {'; '.join(filter(None, [chart_type, *titles]))}]"
    for series in find_descendants(chart, "ser"):
        yield f"Series: {_read_text(find_element(series, 'tx'))}".strip()
        yield from _render_table([part for part in series if get_local_name(part) in _AXES])
    for data in find_descendants(chart, "data"):  # waterfall, treemap and other chartex types
        yield from _render_table(find_children(data, "strDim") + find_children(data, "numDim"))


def _render_table(axes: list[Element]) -> Iterator[str]:
    points = [_read_points(axis) for axis in axes]
    indexes = sorted({index for axis_points in points for index in axis_points})
    for axis, values in zip(axes, points, strict=True):
        if values:
            yield format_table_row(values.get(index, "") for index in indexes)
        else:
            yield f"[Values in {' '.join(node.text or '' for node in find_descendants(axis, 'f'))}]"


def _read_points(axis: Element) -> dict[int, str]:
    codes = [node.text or "" for node in find_descendants(axis, "formatCode")]
    format_value = numbers.make_formatter(codes[0], date1904=False) if codes else str
    points: dict[int, str] = {}
    for point in find_descendants(axis, "pt"):  # a multi-level category has one point per level
        index, text = int(point.get("idx", 0)), format_value("".join(point.itertext()).strip())
        points[index] = f"{text} {points.get(index, '')}".strip()
    return points


def _read_text(element: Element | None) -> str:
    return "".join(node.text or "" for node in find_descendants(element, "t", "v"))

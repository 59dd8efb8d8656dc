"""Finds the `[n]` markers in a finished answer."""

import re
from collections.abc import Sequence

from shannon_gateway.events import Citation, Source

# Code spans are matched only to skip them: `rows[1]` is not a citation.
_CODE_OR_MARKER = re.compile(
    r"```.*?(?:```|\Z)|`[^`\n]*`"
    r"|[\[\u3010\uff3b]\^?(?P<numbers>\d{1,2}(?: ?[,\uff0c\u3001\u2013-] ?\d{1,2}){0,9})"
    r"[\]\u3011\uff3d]",
    re.DOTALL,
)
_NUMBER_OR_RANGE = re.compile(r"(\d+)(?: ?[\u2013-] ?(\d+))?")


def find_citations(text: str, sources: Sequence[Source]) -> list[Citation]:
    """Return a citation for each of `sources` that `text` cites, at its first marker.

    A marker may be a list such as `[1, 2]` or a range such as `[1-3]`.
    """
    uncited = {source.index: source for source in sources}
    citations = []
    for marker in _CODE_OR_MARKER.finditer(text):
        for first, last in _NUMBER_OR_RANGE.findall(marker["numbers"] or ""):
            for index in range(int(first), int(last or first) + 1):
                if source := uncited.pop(index, None):
                    citations.append(Citation(source, *marker.span()))
    return citations

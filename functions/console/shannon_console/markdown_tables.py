"""A markdown-it plugin for table cells that contain `<br>`, or `|` inside math or code.

The default parser splits the row at every pipe and drops the excess cells.
"""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token

_UNESCAPED_PIPE = re.compile(r"(?<!\\)\|")
_CELL = re.compile(r"\|((?:`[^`]*+`|\$[^\s$][^$]*+(?<=\S)\$(?!\d)|\\.|[^|])*+)")
_CODE_OR_BREAK = re.compile(r"(`[^`]*+`)|<br ?/?>")


def register_plugin(markdown: MarkdownIt) -> None:
    markdown.core.ruler.after("block", "tables", _repair_rows)


def _repair_rows(state: StateCore) -> None:
    lines = state.src.split("\n")
    for line_index, cells in _iter_rows(state.tokens):
        line = lines[line_index].lstrip(" \t>").rstrip().removesuffix("|")
        line = "|" + line.removeprefix("|")
        if len(_UNESCAPED_PIPE.findall(line)) > len(cells):
            texts, last_index = _CELL.findall(line), len(cells) - 1
            cell_texts = [*texts[:last_index], "|".join(texts[last_index:])]
            for cell, text in zip(cells, cell_texts + [""] * last_index, strict=False):
                cell.content = text.strip()
        for cell in cells:
            cell.content = _CODE_OR_BREAK.sub(lambda match: match[1] or "\n", cell.content)


def _iter_rows(tokens: list[Token]) -> Iterator[tuple[int, list[Token]]]:
    """Yield the source line index and the cell tokens of each table row in `tokens`."""
    line_index, cells = 0, list[Token]()
    for token in tokens:
        if token.type == "tr_open" and token.map:
            line_index, cells = token.map[0], []
        elif token.type == "inline":
            cells.append(token)
        elif token.type == "tr_close":
            yield line_index, cells

"""A markdown-it plugin that detects TeX in model output and converts it to MathML.

No pattern matches past the next opening delimiter, so parse time is linear in the input length.
"""

import re
from collections.abc import Sequence

import nh3
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markupsafe import escape
from math_core import LatexError, LatexToMathML

_MAX_TEX_CHARS = 4000
_MAX_EXPANSION_RATIO = 100  # macros defined in the input could expand a few lines to megabytes
_DISPLAY_MATH = re.compile(
    r"\$\$(?P<dollars>(?:[^$`\\]|\\.)++)\$\$(?![$\d])"
    r"|\\\[(?![\d, ]+\\\])(?P<brackets>(?:[^\\]|\\[^\[\]])++)\\\]",  # but not `\[1\]`, a citation
    re.DOTALL,
)
_INLINE_PARENTHESES = re.compile(r"\\\(((?:[^\\]|\\[^()])++)\\\)")
_INLINE_DOLLARS = re.compile(
    r"(?<![0-9A-Za-z$])\$((?:[^$`\\\n]|\\.)++)\$(?!\$|(?!th\b)[0-9A-Za-z])"
)
_AMOUNT_THEN_WORDS = re.compile(r"\s*\d[\d.,]*+[^\\^_={]*?[ /][A-Za-z]{2,} ")
_TEX_SYNTAX = re.compile(r"[\\^_=<>]|[A-Za-z]\(|^\s+[A-Za-z](\s*[-+*/]\s*\w+)*\s+$")
# Commands common in model output that the converter lacks, each with its closest equivalent.
_REWRITES = [
    (re.compile(r"\\label\s*\{[^{}]*\}"), ""),
    (re.compile(r"\\\\\[[-\d.]+[a-z]{2}\]"), r"\\\\"),
    (re.compile(r"\\(begin|end)\{split\}"), r"\\\1{aligned}"),
    (re.compile(r"\\mbox\b"), r"\\text"),
    (re.compile(r"\\substack\{([^{}]*)\}"), r"\\begin{subarray}{c}\1\\end{subarray}"),
]
# The converter does not escape all of its input, as in `^\operatorname{<b>}`.
_MATHML_SANITIZER = nh3.Cleaner(
    tags={
        *(
            "math",
            "mrow",
            "mi",
            "mn",
            "mo",
            "mtext",
            "mspace",
            "mfrac",
            "msqrt",
            "mroot",
            "mpadded",
        ),
        *("msub", "msup", "msubsup", "munder", "mover", "munderover", "mmultiscripts", "mphantom"),
        *("mprescripts", "mtable", "mtr", "mtd", "menclose", "b", "i", "code"),
    },
    attributes={
        "*": {
            *("display", "displaystyle", "scriptlevel", "mathvariant", "notation", "style"),
            *("lspace", "rspace", "width", "minsize", "maxsize", "linethickness", "form"),
            *("stretchy", "symmetric", "largeop", "movablelimits", "accent", "accentunder"),
        }
    },
    filter_style_properties={
        *("color", "text-align", "justify-items", "width", "border-top", "border-right"),
        *("padding-top", "padding-right", "padding-bottom", "padding-left"),
    },
)
_TEX_CONVERTER = LatexToMathML(
    max_expansions=100, fancy_error=False, allow_unreliable_rendering=True
)


def register_plugin(markdown: MarkdownIt) -> None:
    interrupts = ["paragraph", "blockquote", "list"]
    markdown.block.ruler.before("fence", "math", _parse_block_math, {"alt": interrupts})
    markdown.inline.ruler.before("escape", "math", _parse_inline_math)
    markdown.add_render_rule("math", _render_math_token)


def _parse_block_math(state: StateBlock, start_line: int, end_line: int, silent: bool) -> bool:
    """Parse display math that starts at `start_line`, and return whether it matched.

    A block rule is needed because its lines could otherwise parse as a list or a setext heading.
    """
    start = state.bMarks[start_line] + state.tShift[start_line]
    if state.is_code_block(start_line) or not (match := _DISPLAY_MATH.match(state.src, start)):
        return False
    last_line = start_line + match[0].count("\n")
    if last_line >= end_line or state.src[match.end() : state.eMarks[last_line]].strip():
        return False
    if not silent:
        lines = state.getLines(start_line, last_line + 1, state.blkIndent, False).strip()
        _populate_token(state.push("math", "math", 0), lines, lines[2:-2], is_display=True)
        state.line = last_line + 1
    return True


def _parse_inline_math(state: StateInline, silent: bool) -> bool:
    match_arguments = state.src, state.pos, state.posMax
    display_match = _DISPLAY_MATH.match(*match_arguments)
    match = (
        display_match
        or _INLINE_PARENTHESES.match(*match_arguments)
        or _reject_currency_match(_INLINE_DOLLARS.match(*match_arguments))
    )
    if not match:
        return False
    if not silent:
        tex = match[match.lastindex or 0]
        _populate_token(
            state.push("math", "math", 0), match[0], tex, is_display=bool(display_match)
        )
    state.pos = match.end()
    return True


def _reject_currency_match(match: re.Match[str] | None) -> re.Match[str] | None:
    if match is None or _AMOUNT_THEN_WORDS.match(text := match[1]):
        return None
    if text[0].isspace() != text[-1].isspace() or text.rstrip().endswith(("(", "=", "/", "**")):
        return None
    return match if not text[0].isspace() or _TEX_SYNTAX.search(text) else None


def _populate_token(token: Token, source: str, tex: str, *, is_display: bool) -> None:
    token.content, token.meta = source, {"tex": tex, "is_display": is_display}


def _render_math_token(_renderer: object, tokens: Sequence[Token], index: int, *_: object) -> str:
    token = tokens[index]
    mathml = _convert_to_mathml(token.meta["tex"], token.meta["is_display"])
    return mathml or f"<code>{escape(token.content)}</code>"


def _convert_to_mathml(tex: str, is_display: bool) -> str | None:
    if len(tex) > _MAX_TEX_CHARS:
        return None
    for pattern, equivalent in _REWRITES:
        tex = pattern.sub(equivalent, tex)
    if r"\tag" in tex and not tex.lstrip().startswith(r"\begin{align"):
        # A tag is valid only inside an environment.
        tex = rf"\begin{{equation}}{tex}\end{{equation}}"
    try:
        mathml = _TEX_CONVERTER.convert_with_local_state(tex, displaystyle=is_display)
    except LatexError:
        return None
    if len(mathml) > _MAX_EXPANSION_RATIO * len(tex):
        return None
    # The CSP forbids `style` attributes, so markdown.js applies `data-style` through the DOM.
    return re.sub(r'(<[^<>]*) style="', r'\1 data-style="', _MATHML_SANITIZER.clean(mathml))

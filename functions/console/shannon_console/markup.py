"""Renders Markdown and code as HTML. The input is untrusted, so raw HTML and images are off."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from shannon_console import markdown_math, markdown_tables

_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_MAX_HIGHLIGHTED_CHARS = 10_000  # some lexers take quadratic time on unclosed strings
_LANGUAGES = re.compile(
    r"bash|c|cpp|csharp|css|diff|go|html|java|javascript|js|json|kotlin|php|py|python|ruby|rust"
    r"|sh|shell|sql|swift|toml|ts|typescript|yaml"
)


def highlight_code(code: str, language: str) -> Markup:
    if len(code) > _MAX_HIGHLIGHTED_CHARS or not _LANGUAGES.fullmatch(language.lower()):
        return escape(code)
    lexer = get_lexer_by_name(language, stripnl=False)
    return Markup(highlight(code, lexer, HtmlFormatter(nowrap=True)))


def render_markdown(text: str) -> str:
    html: str = _MARKDOWN.render(text)
    return html


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:  # noqa: N802
        return bool(_SAFE_LINK.match(url))


def _rewrite_attributes(state: StateCore) -> None:
    for block in state.tokens:
        # Column alignment; the CSP forbids inline styles.
        if style := block.attrs.pop("style", None):
            block.attrs["class"] = str(style).replace("text-align:", "align-")
        for token in block.children or ():
            if token.type == "link_open":
                token.attrs |= {"target": "_blank", "rel": "noopener noreferrer nofollow"}


# Reference links are disabled: `[1]` is a citation here, and repeating a reference to a long URL
# would amplify the output.
_MARKDOWN = _Markdown(
    "js-default",
    {
        "html": False,
        "breaks": True,
        "maxNesting": 32,  # parse time for consecutive open brackets is proportional to this
        "highlight": lambda code, language, _: str(highlight_code(code, language)),
    },
).disable(["image", "reference"])
_MARKDOWN.use(markdown_math.register_plugin).use(markdown_tables.register_plugin)
_MARKDOWN.core.ruler.push("rewrite_attributes", _rewrite_attributes)

"""Math delimiter detection and table parsing in rendered Markdown."""

import random
import re

import pytest

from shannon_console.markup import render_markdown


def extract_formulas(text):
    matches = re.findall(r"<math([^>]*)>(.*?)</math>", render_markdown(text))
    return [
        ("block" in attributes, re.sub("<[^>]+>", "", content)) for attributes, content in matches
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$a*b*c$", [(False, "a\u2217b\u2217c")]),
        (r"So \(x_1\) and \( y_2 \).", [(False, "x1"), (False, "y2")]),
        ("the $n$th of $2x$, with $ y = 3 $", [(False, "n"), (False, "2x"), (False, "y=3")]),
        ("It costs $5, so $x$ is $10.", [(False, "x")]),
        (r"$5 ($\pi$)", [(False, "π")]),
        ("设$x$为", [(False, "x")]),
        ("**$x$** | $y$", [(False, "x"), (False, "y")]),
        ("Then $$x^2$$ follows.", [(True, "x2")]),
        ("Thus:\n$$\na\n=\nb\n+ c\n$$\nDone.", [(True, "a=b+c")]),
        ("1. Step:\n   \\[\n   a\n\n   + b\n   \\]\n2. Next", [(True, "a+b")]),
        ("> $$\n> a\n> $$", [(True, "a")]),
        (r"\[\begin{aligned}a&=b\\[2pt]c&=d\end{aligned}\]", [(True, "a=bc=d")]),
        (r"$$\boxed{\text{\$5}} \tag{3}$$", [(True, "$5(3)")]),
        (r"$a \implies b \iff c \pmod 2 \dots$", None),
        (r"$$\begin{split}\sum_{\substack{i\\j}} &= \mbox{all}\label{message}\end{split}$$", None),
    ],
)
def test_tex_is_converted_to_mathml(text, expected):
    assert extract_formulas(text) == expected if expected else len(extract_formulas(text)) == 1


@pytest.mark.parametrize(
    "text",
    [
        "$5 and $10",
        "from $5-$10, or $1,000.50/$2",
        "5$ or 10$, 5 $ or 10 $",
        "US$5 and CA$7",
        "$ 5 and $ 10",
        "$20/month for the plan, in US$.",
        "$HOME/$USER and $PATH:$PWD",
        "rated $$ or $$$",
        "$5\nand 10$",
    ],
)
def test_prices_and_shell_variables_are_not_parsed_as_math(text):
    assert render_markdown(text) == f"<p>{text}</p>\n".replace("\nand", "<br>\nand")


def test_code_and_invalid_tex_are_rendered_as_text():
    assert extract_formulas("`$a$` costs $5 or `b$`\n\n```\n$$a$$\n```\n\n\\$a\\$ \\[1\\]") == []
    assert render_markdown(r"$\nope{*a*<b>}$") == "<p><code>$\\nope{*a*&lt;b&gt;}$</code></p>\n"
    assert len(render_markdown(r"$\def\a{" + "x" * 1000 + "}" + r"\a" * 90 + "$")) < 3000


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("| $|x|$ | $3 |", ["|x|", "$3"]),
        ("$P(A|B)$ | `a || b`", ["P(A|B)", "a || b"]),
        ("|$5|$10|$20|", ["$5", "$10|$20"]),
        ("| one<br>two | `<br>` |", ["one\ntwo", "&lt;br&gt;"]),
        ("| a \\| b | c |", ["a | b", "c"]),
    ],
)
def test_table_cells_preserve_pipes_and_line_breaks(row, expected):
    cells = re.findall("<td>(.*?)</td>", render_markdown(f"|a|b|\n|-|-|\n{row}"), re.DOTALL)
    assert [re.sub("<[^>]+>", "", cell) for cell in cells] == expected


def test_math_output_contains_only_safe_mathml():
    fragments = ["<img src=x>", '"', "&", "x", "^", " style=", "{", "}", r"\\"]
    fragments += [
        rf"\{name}{{" for name in ("text", "color", "operatorname", "label", "tag", "eqref")
    ]
    rng, mathml_count = random.Random(1), 0
    for _ in range(5000):
        tex = "".join(rng.choices(fragments, k=4))
        page = render_markdown(f"$${tex}{'}' * (tex.count('{') - tex.count('}'))}$$")
        mathml_count += "<math" in page
        for tag in re.findall("<(.*?)>", page):
            assert re.fullmatch(r'/?(p|code|m[a-z]+)( (?!on|style|href|id)[a-z-]+="[^"]*")*/?', tag)
    assert mathml_count > 500
    assert "<img" not in render_markdown(r"$x^\operatorname{<img/src=x>}$")

"""Renders Office Math (OMML) as linear text, preserving operators and delimiters."""

from collections import defaultdict

from shannon_media import symbols
from shannon_media.office.package import (
    Element,
    find_children,
    find_element,
    get_attribute,
    get_local_name,
    is_true,
)

# Each placeholder is replaced by the child element of that name.
_TEMPLATES = {
    "f": "({num})/({den})",
    "sSup": "{e}^({sup})",
    "sSub": "{e}_({sub})",
    "sSubSup": "{e}_({sub})^({sup})",
    "sPre": "_({sub})^({sup}){e}",
    "limLow": "{e}_({lim})",
    "limUpp": "{e}^({lim})",
    "rad": "root{deg}({e})",
    "func": "{fName}{e}",
}
_SCRIPTED = ("sSup", "sSub", "sSubSup")
_OVERLINE, _UNDERLINE, _HAT = "\u0305", "\u0332", "\u0302"


def render_equation(element: Element) -> str:
    return _render_element(element).strip()


def _render_element(element: Element) -> str:
    match tag := get_local_name(element):
        case "t" | "delText":
            return element.text or ""
        case "sym":
            return symbols.decode_hex_character(
                get_attribute(element, "char"), get_attribute(element, "font")
            )
        case "del":
            return f"[deleted: {text}]" if (text := _join_children(element, "*", "")) else ""
        case "oMathPara":
            return "\n".join(map(render_equation, find_children(element, "oMath")))
        case "eqArr":
            return _join_children(element, "e", "; ")
        case "m":
            rows = (_join_children(row, "e", ", ") for row in find_children(element, "mr"))
            return f"[{'; '.join(rows)}]"
        case "d":
            inside = _join_children(element, "e", _get_property(element, "sepChr", "|"))
            return (
                _get_property(element, "begChr", "(")
                + inside
                + _get_property(element, "endChr", ")")
            )
        case "phant" if not is_true(
            _get_property(element, "show", "1") or "1"
        ):  # invisible spacing
            return ""
    return _fill_template(element) if tag in _TEMPLATES else _render_decorated_element(element)


def _fill_template(element: Element) -> str:
    tag = get_local_name(element)
    slots = defaultdict(str, {get_local_name(child): render_equation(child) for child in element})
    if tag == "f" and _get_property(element, "type", "") == "noBar":
        is_binomial = any(
            get_local_name(ancestor) == "d" for ancestor in list(element.iterancestors())[1:2]
        )
        return f"{slots['num']} {'choose' if is_binomial else 'above'} {slots['den']}"
    if tag in _SCRIPTED and find_element(element, "e", "f") is not None:
        slots["e"] = f"({slots['e']})"
    if tag == "func" and find_element(element, "e", "d") is None:
        slots["e"] = f"({slots['e']})"
    return _TEMPLATES[tag].format_map(slots)


def _render_decorated_element(element: Element) -> str:
    """Render an accent, bar, group character or n-ary operator; otherwise join the children."""
    match get_local_name(element):
        case "acc":
            return _add_accent(element, _get_property(element, "chr", _HAT))
        case "bar":
            return _add_accent(
                element, _OVERLINE if _get_property(element, "pos", "") == "top" else _UNDERLINE
            )
        case "groupChr":
            return f"{_get_property(element, 'chr', '⏟')}({_join_children(element, 'e', '')})"
        case "nary":
            limits = {
                "_": _join_children(element, "sub", ""),
                "^": _join_children(element, "sup", ""),
            }
            scripts = "".join(f"{sign}({limit})" for sign, limit in limits.items() if limit)
            operator = _get_property(element, "chr", "") or "∫"
            return f"{operator}{scripts} {_join_children(element, 'e', '')}"
    return "".join(map(_render_element, element))


def _add_accent(element: Element, accent: str) -> str:
    base = _join_children(element, "e", "")
    return (base if len(base) == 1 else f"({base})") + accent


def _join_children(element: Element, tag: str, separator: str) -> str:
    return separator.join(map(render_equation, find_children(element, tag)))


def _get_property(element: Element, property_name: str, default: str) -> str:
    """Return `property_name` of `element`, or `default` if it is absent.

    An empty value is returned as is: it means no character, as for a one-sided brace.
    """
    property_element = find_element(element, f"{get_local_name(element)}Pr", property_name)
    return default if property_element is None else get_attribute(property_element)

"""Applies a number format's units, dates and padding to a cell value, without rounding it."""

import datetime
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

Formatter = Callable[[str], str]

_EAST_ASIAN_DATES = (*range(27, 37), *range(50, 59))
_LOCAL_CURRENCY = (5, 6, 7, 8, 42, 44)  # locale-dependent currency, not stored in the file
_LITERAL = re.compile(r'"([^"]*)"|\[\$([^\]-]*)[^\]]*\]|\\(.)|\[[^\]]*\]|[_*].|([$€£¥₹₩])')
_LITERAL_OR_DIGIT = re.compile(f"{_LITERAL.pattern}|0")
_SECTION = re.compile(r'(?:\A|;)((?:"[^"]*"|[\\_*].|[^;])*)')
_CONDITION = re.compile(r"\[[<>=]")
_DIGITS_ONLY = re.compile(r"(?:[-() ]*0){2,20}")
_SCALED = re.compile(r"[0#],+(?![,0#?])")


def get_builtin_format_code(format_id: int) -> str:
    if format_id in _EAST_ASIAN_DATES:
        return "yyyy-mm-dd"
    return "General" if format_id in _LOCAL_CURRENCY else BUILTIN_FORMATS.get(format_id, "General")


def make_formatter(code: str, *, date1904: bool) -> Formatter:
    """Return a formatter for the format `code`. It returns non-numeric input unchanged."""
    format_value = _select_formatter(code, MAC_EPOCH if date1904 else WINDOWS_EPOCH)

    def format_raw_value(raw_value: str) -> str:
        with suppress(ValueError, OverflowError):
            return format_value(float(raw_value))
        return raw_value

    return format_raw_value


def _select_formatter(code: str, epoch: datetime.datetime) -> Callable[[float], str]:
    if is_timedelta_format(code):
        return format_duration
    if is_date_format(code):
        return partial(_format_datetime, epoch=epoch)
    sections = _SECTION.findall(code)[:3]  # the fourth section applies to text
    if _CONDITION.search(code):  # section conditions are not evaluated
        return (
            _make_section_formatter(sections[0])
            if len(set(map(_extract_unit, sections))) == 1
            else format_plain_number
        )
    if len(sections) == 1:
        return _make_section_formatter(code)
    positive, negative, zero = map(_make_section_formatter, [*sections, sections[0]][:3])
    return lambda value: (positive if value > 0 else negative if value else zero)(value)


def _make_section_formatter(section: str) -> Callable[[float], str]:
    digits, unit = _LITERAL.sub("", section), _extract_unit(section)
    if "%" in digits:
        return lambda value: f"{format_plain_number(value * 100)}%"
    if _DIGITS_ONLY.fullmatch(digits.strip()):
        return partial(_format_identifier, section=section, digit_count=digits.count("0"))
    if unit and not _SCALED.search(digits):  # the "k" or "M" scaling is not applied
        return lambda value: f"{format_plain_number(value)} {unit}"
    return format_plain_number


def _extract_unit(section: str) -> str:
    return "".join(map("".join, _LITERAL.findall(section))).strip(" ()-+\u2013\u2014")


def _format_identifier(value: float, section: str, digit_count: int) -> str:
    """Format `value` as a postcode or invoice number, with the zeros and literals of `section`."""
    text = format_plain_number(value).zfill(digit_count)
    if not text.isdigit():
        return f"{format_plain_number(value)} {_extract_unit(section)}".strip()
    leading_length = len(text) - digit_count + 1  # the first placeholder takes any excess digits
    digits = iter([text[:leading_length], *text[leading_length:]])
    return _LITERAL_OR_DIGIT.sub(
        lambda match: next(digits) if match[0] == "0" else "".join(match.groups("")), section
    ).strip()


def format_plain_number(value: float) -> str:
    """Format `value` with Excel's 15 significant digits, which hides floating-point error."""
    return str(int(value)) if value.is_integer() and abs(value) < 1e16 else f"{value:.15g}"


def _format_datetime(value: float, epoch: datetime.datetime) -> str:
    date_time = from_excel(value, epoch)
    return str(date_time.isoformat()).removesuffix("T00:00:00")


def format_duration(days: float) -> str:
    minutes, seconds = divmod(round(abs(days) * 86_400), 60)
    return f"{'-' * (days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"

"""Jinja filters that format numbers, prices and timestamps."""

from datetime import UTC, date, datetime
from decimal import Decimal

from markupsafe import Markup

from shannon_console.context import get_context
from shannon_gateway.reports import convert_to_usd, format_usd


def format_count(number: int) -> str:
    return f"{number:,}"


def format_compact(number: int) -> str:
    rounded = float(f"{number:.3g}")
    for magnitude, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")):
        if rounded >= magnitude:
            return f"{rounded / magnitude:g}{suffix}"
    return str(number)


def format_price(dollars: Decimal | float) -> str:
    """Format `dollars` with two to six decimal places."""
    whole, _, fraction = f"{dollars:,.6f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def format_tokens_as_usd(tokens: int) -> str:
    """Format the exact USD value of `tokens` balance tokens."""
    dollars = convert_to_usd(abs(tokens), get_context().config.billing)
    whole, _, fraction = format_usd(dollars).partition(".")
    return f"{'-' if tokens < 0 else ''}${int(whole):,}.{fraction}"


def format_label(name: str) -> str:
    return name.replace("_", " ").capitalize()


def format_day(value: date) -> str:
    return f"{value:%b} {value.day}"


def format_timestamp(epoch_seconds: int, *, show_seconds: bool = False) -> Markup:
    """Return a <time> element for `epoch_seconds` in UTC, which page.js converts to local time."""
    utc_time = datetime.fromtimestamp(epoch_seconds, UTC)
    text = f"{format_day(utc_time)}, {utc_time:{'%H:%M:%S' if show_seconds else '%H:%M'}} UTC"
    precision = Markup(" data-seconds" if show_seconds else "")
    return Markup('<time datetime="{}"{}>{}</time>').format(utc_time.isoformat(), precision, text)


FILTERS = {
    function.__name__: function
    for function in (
        format_count,
        format_compact,
        format_price,
        format_tokens_as_usd,
        format_label,
        format_day,
        format_timestamp,
    )
}

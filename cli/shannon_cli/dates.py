"""Parsers for the date arguments of commands. All dates are in UTC."""

import calendar
from datetime import UTC, date, datetime, timedelta

import click

_DAYS_AGO = {"today": 0, "yesterday": 1}

DateRange = tuple[date, date]  # the first and the last day, inclusive


def parse_day(text: str) -> date:
    if (days_ago := _DAYS_AGO.get(text.strip().lower())) is not None:
        return _get_utc_today() - timedelta(days=days_ago)
    try:
        return datetime.strptime(text.strip(), "%Y-%m-%d").date()
    except ValueError:
        raise click.BadParameter(f"expected YYYY-MM-DD, today or yesterday; got {text!r}") from None


def parse_day_or_datetime(text: str) -> date:
    """Parse `text` as a day, or as a `datetime` if it has a time. The default time zone is UTC."""
    if ":" not in text:
        return parse_day(text)
    try:
        parsed = datetime.fromisoformat(text.strip())
    except ValueError:
        raise click.BadParameter(
            f"expected a time such as 2030-01-31T17:00Z; got {text!r}"
        ) from None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC)


def parse_month(text: str) -> DateRange:
    match text.strip().lower():
        case "this":
            day_in_month = _get_utc_today()
        case "last":
            day_in_month = _get_utc_today().replace(day=1) - timedelta(days=1)
        case year_month:
            try:
                day_in_month = datetime.strptime(year_month, "%Y-%m").date()
            except ValueError:
                raise click.BadParameter(f"expected YYYY-MM, this or last; got {text!r}") from None
    _, day_count = calendar.monthrange(day_in_month.year, day_in_month.month)
    return day_in_month.replace(day=1), day_in_month.replace(day=day_count)


def _get_utc_today() -> date:
    return datetime.now(UTC).date()

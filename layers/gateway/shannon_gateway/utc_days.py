"""UTC days, numbered from 1970-01-01."""

DAY_SECONDS = 86_400


def get_utc_day(seconds: float) -> int:
    """Return the number of the UTC day that contains the Unix time `seconds`."""
    return int(seconds // DAY_SECONDS)

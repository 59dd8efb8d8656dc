"""`warm_hours`: the weekly schedule during which a scale-to-zero backend keeps one replica."""

import re
from datetime import time
from typing import Annotated, Self

from pydantic import BeforeValidator, model_validator

from shannon_gateway.config.base import ConfigSection

DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAY_MINUTES = 24 * 60
WEEK_MINUTES = 7 * DAY_MINUTES


def _parse_day(name: str) -> int:
    for number, day in enumerate(DAY_NAMES):
        if len(name) >= 3 and day.startswith(name):
            return number
    raise ValueError('expected days such as "Mon-Fri" or "Mon, Wed, Sat-Sun"')


def _parse_days(value: object) -> frozenset[int]:
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    days: set[int] = set()
    for part in text.lower().split(","):
        first, _, last = (name.strip() for name in part.partition("-"))
        start, end = _parse_day(first), _parse_day(last or first)
        days.update((start + step) % 7 for step in range((end - start) % 7 + 1))
    return frozenset(days)


def _parse_minute_of_day(value: object) -> int:
    text = f"{value:%H:%M}" if isinstance(value, time) else str(value)
    if not re.fullmatch(r"([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00", text):
        raise ValueError('expected a time on the 24-hour clock, such as "08:30"')
    hours, minutes = text.split(":")
    return int(hours) * 60 + int(minutes)


class WarmHours(ConfigSection):
    """From minute `start` of each of `days` (Monday is 0) to `end`, which may be the next day."""

    days: Annotated[frozenset[int], BeforeValidator(_parse_days)]
    start: Annotated[int, BeforeValidator(_parse_minute_of_day)]
    end: Annotated[int, BeforeValidator(_parse_minute_of_day)]
    time_zone: str

    def compute_intervals(self, lead_minutes: int) -> list[tuple[int, int]]:
        """Return the merged warm intervals, each starting `lead_minutes` early.

        Each is a half-open (start, end) pair, in minutes since Monday 00:00.
        """
        length = (self.end - self.start) % DAY_MINUTES or DAY_MINUTES
        warm_minutes = {
            (day * DAY_MINUTES + self.start + minute) % WEEK_MINUTES
            for day in self.days
            for minute in range(-lead_minutes, length)
        }
        if len(warm_minutes) == WEEK_MINUTES:
            return [(0, WEEK_MINUTES)]
        starts = sorted(
            minute for minute in warm_minutes if (minute - 1) % WEEK_MINUTES not in warm_minutes
        )
        ends = [
            minute + 1 for minute in warm_minutes if (minute + 1) % WEEK_MINUTES not in warm_minutes
        ]
        return [
            (start, start + min((end - start) % WEEK_MINUTES for end in ends)) for start in starts
        ]

    @model_validator(mode="after")
    def _validate_duration(self) -> Self:
        if self.start == self.end:
            raise ValueError('expected end to differ from start; a whole day is "00:00" to "24:00"')
        return self

"""Sizes, durations and counts as people read and write them."""

import re
import time
from collections.abc import Iterable
from datetime import date, datetime

from modelctl.errors import BadInput

_PART = re.compile(r"(\d{1,15}(?:\.\d+)?) *([a-z]+) *")
_UNITS = {"seconds": 1, "secs": 1, "minutes": 60, "mins": 60, "hours": 3600, "hrs": 3600}
_UNITS |= {"days": 86_400, "weeks": 604_800}


def size(count: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(count) >= scale:
            return f"{count / scale:.{2 if unit == 'GiB' else 0}f} {unit}"
    return f"{count:.0f} B"


def duration(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}d {hour}h"
    if hours:
        return f"{hour}h {minute}m"
    return f"{minute}m {second}s" if minutes else f"{second}s"


def parse_duration(text: str) -> float | None:
    """The seconds in text such as 90s, 1h30m or 2 days. None if it is no duration."""
    phrase = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART.pattern})+", phrase):
        return None
    seconds = 0.0
    for count, short in _PART.findall(phrase):
        unit = next((unit for unit in _UNITS if unit.startswith(short)), None)
        if unit is None:
            return None
        seconds += float(count) * _UNITS[unit]
    return seconds


def seconds_in(span: str, setting: str) -> float:
    """The seconds in a setting that must be a duration above zero."""
    if seconds := parse_duration(span):
        return seconds
    hint = "Give a time with its unit, such as 10s, 15m or 1h30m."
    raise BadInput(f"{setting} cannot be {span!r}.", hint)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    close = get_close_matches(word, list(known), n=1)
    return f"Did you mean {close[0]}?" if close else None


def midnight(day: date) -> int:
    """Find when a day begins in local time, in seconds since the epoch."""
    return int(datetime(day.year, day.month, day.day).timestamp())


def utc_time(when: float) -> str:
    """Write a time as JSON output gives it, such as 2027-06-30T18:00:00Z."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(when))

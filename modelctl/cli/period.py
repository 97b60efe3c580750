"""The options that choose a stretch of a server's record."""

import re
import time
from datetime import date, datetime, timedelta
from typing import Annotated

import typer

from modelctl.errors import BadInput

Since = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Read the record from then on: 90m, 2d, 14:30, 2026-03-01."),
]
AllSettings = Annotated[
    bool, typer.Option("--all-settings", help="Include requests served under earlier settings.")
]

_UNITS = {"seconds": 1, "secs": 1, "minutes": 60, "mins": 60, "hours": 3600, "hrs": 3600}
_UNITS |= {"days": 86_400, "weeks": 604_800}
_AGO = re.compile(r"-?(\d+(?:\.\d+)?) *([a-z]+)(?: ago)?")


def parse_time(word: str | None) -> float:
    """Seconds since the epoch. A time with no zone is local."""
    if word is None:
        return 0.0
    phrase = word.strip().lower()
    if ago := _AGO.fullmatch(phrase):
        for unit, seconds in _UNITS.items():
            if unit.startswith(ago[2]):
                return max(0.0, time.time() - float(ago[1]) * seconds)
    today = date.today()
    if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", phrase):
        phrase = f"{today} {phrase if phrase[2] == ':' else f'0{phrase}'}"
    phrase = {"today": f"{today}", "yesterday": f"{today - timedelta(days=1)}"}.get(phrase, phrase)
    try:
        return datetime.fromisoformat(phrase.upper()).timestamp()
    except (ValueError, OverflowError):
        hint = "Use a span such as 90m or 2d, or a time such as 14:30 or '2026-03-01 14:30'."
        raise BadInput(f"--since cannot read {word!r} as a time.", hint) from None

"""The options that choose a stretch of a server's record."""

import re
import time
from datetime import date, datetime, timedelta
from typing import Annotated

import typer

from modelctl.errors import BadInput
from modelctl.wording import parse_duration

Since = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Read the record from then on: 90m, 2d, 14:30, 2026-03-01."),
]
AllSettings = Annotated[
    bool, typer.Option("--all-settings", help="Include requests served under earlier settings.")
]


def parse_time(word: str | None) -> float:
    """Read --since as seconds since the epoch. A time with no zone is local."""
    if word is None:
        return 0.0
    phrase = word.strip().lower()
    if (ago := parse_duration(phrase.removeprefix("-").removesuffix(" ago"))) is not None:
        return max(0.0, time.time() - ago)
    today = date.today()
    if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", phrase):
        phrase = f"{today} {phrase if phrase[2] == ':' else f'0{phrase}'}"
    phrase = {"today": f"{today}", "yesterday": f"{today - timedelta(days=1)}"}.get(phrase, phrase)
    try:
        return datetime.fromisoformat(phrase.upper()).timestamp()
    except (ValueError, OverflowError):
        hint = "Use a span such as 90m or 2d, or a time such as 14:30 or '2026-03-01 14:30'."
        raise BadInput(f"--since cannot read {word!r} as a time.", hint) from None

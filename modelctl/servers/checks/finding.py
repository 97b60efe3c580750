"""One line of `doctor`'s report."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    check: str
    level: Literal["ok", "warning", "problem"]
    detail: str
    fix: str | None = None

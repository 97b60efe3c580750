"""Lay out plain columns, for the screens that must appear sooner than Rich can be imported."""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import typer

_STYLE = re.compile(r"\x1b\[[0-9;]*m")
_GAP = "  "


def styled(text: str, colour: str | None = None, *, bold: bool = False) -> str:
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return typer.style(text, fg=colour, bold=bold or None) if coloured else text


def paragraph(text: str) -> str:
    return "\n".join(wrapped(text, shutil.get_terminal_size().columns))


def rows(labelled: Iterable[tuple[str, str]], label_width: int = 0) -> str:
    """Put each text beside its label, wrapped under itself."""
    pairs = list(labelled)
    indent = 2 * len(_GAP) + max([label_width, *(_length(label) for label, _ in pairs)])
    room = max(20, shutil.get_terminal_size().columns - indent)
    return "\n".join(
        _padded(_GAP + label, indent) + ("\n" + " " * indent).join(wrapped(text, room))
        for label, text in pairs
    )


def table(headings: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    """Align the rows in columns. On a terminal that is too narrow, the last column gives way."""
    lines = [[styled(heading, bold=True) for heading in headings], *body]
    widths = [max(map(_length, column)) + len(_GAP) for column in zip(*lines, strict=True)][:-1]
    room = shutil.get_terminal_size().columns - sum(widths) if sys.stdout.isatty() else sys.maxsize
    return "\n".join(
        "".join(map(_padded, line, widths)) + _shortened(line[-1], max(room, len(headings[-1])))
        for line in lines
    )


def figures(
    headings: Sequence[str], body: Sequence[Sequence[str]], spare: Sequence[int] = ()
) -> str:
    """Align figures to the right, without empty columns, or the `spare` ones that do not fit."""
    columns = enumerate(zip(headings, *body, strict=True))
    widths = {n: max(map(len, cells)) for n, cells in columns if any(cells[1:])}
    for n in spare:
        if sum(widths.values()) + len(_GAP) * (len(widths) - 1) > shutil.get_terminal_size()[0]:
            widths.pop(n, None)
    heading, *lines = (
        _GAP.join(line[n].rjust(width) for n, width in widths.items()) for line in (headings, *body)
    )
    return "\n".join([styled(heading, bold=True), *lines])


def wrapped(text: str, room: int) -> list[str]:
    return textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False)


def _shortened(text: str, room: int) -> str:
    return text if _length(text) <= room else f"…{text[1 - room :]}"


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _length(text))


def _length(text: str) -> int:
    return len(_STYLE.sub("", text))

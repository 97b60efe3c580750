"""A runtime's flags: their values as data, and the table of those that a release has."""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, time
from functools import cached_property
from typing import Any, NamedTuple

from modelctl.errors import BadInput
from modelctl.wording import did_you_mean

Flags = dict[str, Any]
"""Long names, with hyphens and no dashes in front, and their typed values."""

HEADING = "name\tkind\taliases\tnegations\tchoices"


def merged(base: Flags, changes: Flags) -> Flags:
    """Lay `changes` over `base`. JSON flags merge key by key, as their dotted spelling suggests."""
    result = dict(base)
    for name, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(name), dict)
        result[name] = merged(base[name], value) if both_tables else value
    return result


def as_word(value: Any) -> str:
    """A value as it is typed on a command line. YAML and TOML read a bare 2025-01-09 as a date."""
    return str(value) if isinstance(value, str | date | time) else json.dumps(value, default=str)


class Flag(NamedTuple):
    name: str
    kind: str
    aliases: Sequence[str] = ()
    negations: Sequence[str] = ()
    choices: Sequence[str] = ()

    def number(self, word: str) -> int | float:
        """Read the value of a flag of the kind `int` or `float`."""
        with suppress(ValueError, OverflowError):
            if math.isfinite(number := float(word) if self.kind == "float" else int(word)):
                return number
        raise self.refusal(
            word, "a number, such as 0.9" if self.kind == "float" else "a whole number"
        )

    def refusal(self, word: str, expected: str) -> BadInput:
        return BadInput(f"--{self.name} takes {expected}, not {word[:80]!r}.")


class KnownFlags:
    """The flags of one release, read on first use from a table that a script writes."""

    def __init__(self, read_table: Callable[[], str]) -> None:
        self._read_table = read_table

    @cached_property
    def by_name(self) -> dict[str, Flag]:
        flags = {}
        for line in self._read_table().splitlines()[1:]:
            name, kind, *lists = line.split("\t")
            flags[name] = Flag(name, kind, *([] if text == "-" else text.split() for text in lists))
        return flags

    @cached_property
    def _spellings(self) -> dict[str, Flag]:
        flags = self.by_name.values()
        return {text: f for f in flags for text in (f"--{f.name}", *f.aliases, *f.negations)}

    def choices_of(self, name: str) -> Sequence[str]:
        return self.by_name[name].choices if name in self.by_name else ()

    def closest(self, name: str) -> str | None:
        """Suggest the current flag that a mistyped name is most like."""
        current = (f"--{flag.name}" for flag in self.by_name.values() if flag.kind != "removed")
        return did_you_mean(f"--{name.lstrip('-')}", current)

    def look_up(self, spelling: str) -> tuple[Flag, bool]:
        """The flag meant, and whether it is negated. Another release's has the kind `unknown`."""
        if spelling not in self._spellings and spelling.startswith("--"):
            # Like argparse, accept a prefix of exactly one flag.
            longer = [text for text in self._spellings if text.startswith(spelling)]
            spelling = longer[0] if len(longer) == 1 else spelling
        flag = self._spellings.get(spelling) or Flag(spelling.removeprefix("--"), "unknown")
        return flag, spelling in flag.negations

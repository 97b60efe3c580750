"""A runtime's flags: their values as data, and the table of those that a release has."""

import json
from collections.abc import Callable, Sequence
from datetime import date, time
from functools import cached_property
from typing import Any, NamedTuple

Flags = dict[str, Any]

HEADING = "name\tkind\taliases\tnegations\tchoices"


def merged(base: Flags, changes: Flags) -> Flags:
    """`changes` over `base`. JSON flags merge key by key, as their dotted spelling suggests."""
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


class KnownFlags:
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

    def look_up(self, spelling: str) -> tuple[Flag, bool]:
        """The flag meant, and whether it is negated. Another release's has the kind `unknown`."""
        if spelling not in self._spellings and spelling.startswith("--"):
            # Like argparse, accept a prefix of exactly one flag.
            longer = [text for text in self._spellings if text.startswith(spelling)]
            spelling = longer[0] if len(longer) == 1 else spelling
        flag = self._spellings.get(spelling) or Flag(spelling.removeprefix("--"), "unknown")
        return flag, spelling in flag.negations

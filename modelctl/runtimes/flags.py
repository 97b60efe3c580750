"""A runtime's flags as data: long names with hyphens and no dashes in front, to typed values."""

import json
from datetime import date, time
from typing import Any

Flags = dict[str, Any]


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

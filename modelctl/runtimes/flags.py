"""A runtime's flags as data: long names with hyphens and no dashes in front, to typed values."""

import json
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
    return value if isinstance(value, str) else json.dumps(value, default=str)

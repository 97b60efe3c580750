"""An alias's request fields, to and from the FIELD=VALUE of a command line."""

import json
import re
from collections.abc import Iterator
from typing import Any

from modelctl.errors import BadInput

_PART = re.compile(r"[\w-]+")


def typed(fields: dict[str, Any], within: str = "") -> Iterator[str]:
    """Spell fields so that `parsed` gives them back."""
    for name, value in fields.items():
        if isinstance(value, dict) and value and all(map(_PART.fullmatch, value)):
            yield from typed(value, f"{within}{name}.")
        else:
            is_word = isinstance(value, str) and value.isidentifier() and _value(value) == value
            yield f"{within}{name}={value if is_word else json.dumps(value)}"


def parsed(given: list[str] | None) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for text in given or ():
        path, equals, value = text.partition("=")
        *parents, name = names = path.strip().split(".")
        if not (equals and all(each and each.isprintable() for each in names)):
            raise BadInput(f"{text!r} is not FIELD=VALUE.", "As in: --set reasoning_effort=low")
        table: Any = fields
        for parent in parents:
            table = table.setdefault(parent, {}) if isinstance(table, dict) else None
        if not isinstance(table, dict) or name in table:
            raise BadInput(f"{path} is given twice, and one would be lost.")
        table[name] = _value(value)
    return fields


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        if text.lstrip().startswith(("{", "[")):
            hint = """Put JSON in single quotes, as in: --set 'stop=["END"]'"""
            raise BadInput(f"{text[:80]} is not valid JSON.", hint) from None
        return {"True": True, "False": False}.get(text, text)  # as text, False would be true

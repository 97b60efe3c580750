"""Typed values out of JSON that anyone may have written."""

from typing import Any

Json = dict[str, Any]


class Unrecognised(ValueError):
    """Valid JSON, but not what was expected. The message says what is wrong."""


class NotAResponse(Unrecognised):
    """Something else altogether, such as the scores that a harness saves beside its samples."""


def integer(value: Any) -> int | None:
    if value is None or type(value) is int:
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)  # A column with gaps comes back from a data frame as floats.
    if isinstance(value, str) and value.isdecimal() and len(value) < 20:
        return int(value)
    return None


def text(value: Any) -> str:
    """Read a string, or join the text of a list of content parts."""
    if value is None or isinstance(value, str):
        return value or ""
    return "".join([text(part.get("text")) for part in objects(value)])


def mapping(value: Any) -> Json:
    if value is None or isinstance(value, dict):
        return value or {}
    raise Unrecognised(f"expected an object, found {quoted(value)}")


def array(value: Any) -> list[Any]:
    if value is None or isinstance(value, list):
        return value or []
    raise Unrecognised(f"expected a list, found {quoted(value)}")


def objects(value: Any) -> list[Json]:
    items = array(value)
    for item in items:
        if not isinstance(item, dict):
            return list(map(mapping, items))
    return items


def quoted(value: Any, limit: int = 60) -> str:
    """Quote a value briefly, on one line and with nothing that a terminal would act on."""
    shown = repr(value)
    return shown if len(shown) <= limit else f"{shown[: limit - 1]}…"

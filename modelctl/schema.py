"""Checking data from files against the annotations of the class that it becomes.

Settings are checked strictly, since an unknown key there is a typing mistake. Stored state may
have keys that a later release added. Servers load this file, so it must run on Python 3.10.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from modelctl.errors import BadInput
from modelctl.wording import did_you_mean

Table = dict[str, Any]

Duration = Annotated[str, 'a time in quotes, such as "15m"']
"""The text of an `Annotated` type ends the sentence "KEY must be ...", if the type is wrong."""

_Record = TypeVar("_Record")
_WORDING = {
    str: "text in quotes",
    int: "a whole number without quotes",
    float: "a number without quotes",
    bool: "true or false",
    list: "a list of texts in quotes",
    dict: "a table, headed [{key}]",
}


@contextmanager
def blaming(file: Path, code: str, hint: str | None = None) -> Iterator[None]:
    """Name the file in any refusal raised inside. `hint` is for one that has none."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{file}: {error.message}", error.hint or hint, code=code) from None


def parse_toml(text: str) -> Table:
    import tomllib  # Python 3.10 lacks it, and a server is handed its settings already read.

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        why = str(error)
    except (RecursionError, ValueError):
        why = "it is nested too deeply, or has a number that is too long"
    hint = 'Text needs straight quotes, as in name = "text", and a key may appear once.'
    raise BadInput(f"It is not valid TOML: {why}.", hint)


def types_of(kind: type, *, without: Collection[str] = ()) -> dict[str, Any]:
    """The annotation of each field of a dataclass or a named tuple."""
    return {name: each for name, each in _annotations(kind).items() if name not in without}


def check(
    table: Mapping[str, Any],
    types: Mapping[str, Any],
    *,
    noun: str = "setting",
    unknown_hint: str | None = None,
) -> None:
    """Refuse settings that have an unknown key, or a value of the wrong type."""
    for key, value in table.items():
        if key not in types:
            hint = did_you_mean(key.lower(), types) or unknown_hint or f"Use: {', '.join(types)}"
            raise BadInput(f"There is no {noun} {key!r}.", hint)
        if not _fits(value, types[key]):
            raise BadInput(f"{key} must be {_wording(types[key]).replace('{key}', key)}.")


def restore(kind: type[_Record], stored: object) -> _Record:
    """Rebuild a dataclass or a named tuple from its JSON. Raises ValueError if that is damaged."""
    types = types_of(kind)
    if isinstance(stored, list) and issubclass(kind, tuple):  # JSON holds a tuple by position
        stored = dict(zip(types, stored, strict=False))
    if not isinstance(stored, dict):
        raise ValueError(f"{kind.__name__} is not an object")
    values = {key: _restored(stored[key], types[key], key) for key in types if key in stored}
    try:
        return kind(**values)
    except (TypeError, BadInput) as error:  # a key is missing, or the class refuses a value
        raise ValueError(str(error)) from None


def _restored(value: object, annotation: Any, key: str) -> Any:
    if type(value) in _options(annotation):  # as most are, and a store may hold thousands
        return value
    for option in _options(annotation):
        if value is not None and _is_record(option):
            return restore(option, value)
        if _fits(value, option):
            return value
    raise ValueError(f"{key} has the wrong type")


def _fits(value: Any, annotation: Any) -> bool:
    return any(_is_a(value, option) for option in _options(annotation))


def _is_a(value: Any, option: Any) -> bool:
    origin, parts = get_origin(option), get_args(option)
    if origin is Literal:  # a later release may have more words for it
        return type(value) is type(parts[0])
    if origin is list:
        return type(value) is list and all(_fits(item, parts[0]) for item in value)
    if origin in (dict, Mapping):
        return type(value) is dict and all(_fits(item, parts[1]) for item in value.values())
    # Not isinstance, for which true is a number.
    return option is Any or type(value) is option or (option is float and type(value) is int)


@cache
def _options(annotation: Any) -> list[Any]:
    """The plain types that an annotation allows."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _options(parts[0])
    if origin in (Union, UnionType):
        return [option for part in parts for option in _options(part)]
    return [annotation]


def _wording(annotation: Any) -> str:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return str(parts[1])
    if origin in (Union, UnionType):
        return " or ".join(_wording(part) for part in parts if part is not NoneType)
    return _WORDING[origin or annotation]


@cache
def _is_record(option: Any) -> bool:
    return hasattr(option, "__dataclass_fields__") or hasattr(option, "_fields")


@cache
def _annotations(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)

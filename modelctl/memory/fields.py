"""Read a config or flags with checks, so that a bad value is named where it is read."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

from modelctl.checkpoint import BadCheckpoint
from modelctl.errors import BadInput

T = TypeVar("T")

LARGEST_DIMENSION = 2**24


class Unsizable(Exception):
    """The input is sound, but its memory follows rules that modelctl does not know."""


class Fields:
    """Reads checked values from a config. Of a field's spellings, the first that is set wins."""

    def __init__(self, values: Mapping[str, Any], origin: str, prefix: str = "") -> None:
        self.values = values
        self.origin = origin
        self.prefix = prefix

    def has(self, *keys: str) -> bool:
        return self._find(keys) is not None

    def count(self, *keys: str, default: int = 0, most: int = LARGEST_DIMENSION) -> int:
        """Read a positive whole number, which is required unless it has a default."""
        key = self._find(keys)
        if key is not None:
            return self._whole(key, 1, most)
        if not default:
            raise self.invalid(keys[0], "is missing")
        return default

    def count_or_zero(self, *keys: str, most: int = LARGEST_DIMENSION) -> int:
        key = self._find(keys)
        return 0 if key is None else self._whole(key, 0, most)

    def number(self, *keys: str, default: float, most: float = LARGEST_DIMENSION) -> float:
        key = self._find(keys)
        if key is None:
            return default
        value = self.values[key]
        if type(value) not in (int, float) or not 0 <= value <= most:
            raise self.unexpected(key, f"a number from 0 to {most:,}")
        return float(value)

    def switch(self, *keys: str, default: bool = False) -> bool:
        return self._typed(keys, bool, "true or false", default)

    def text(self, *keys: str, default: str = "") -> str:
        return self._typed(keys, str, "text", default)

    def items(self, *keys: str, of: type[T]) -> list[T]:
        items: list[T] = self._typed(keys, list, "a list", [])
        if not all(isinstance(item, of) for item in items):
            noun = {str: "names", int: "whole numbers"}.get(of, "objects")
            raise self.unexpected(self._find(keys) or "", f"a list of {noun}")
        return items

    def section(self, *keys: str) -> "Fields":
        values: dict[str, Any] = self._typed(keys, dict, "an object", {})
        return type(self)(values, self.origin, f"{self.prefix}{self._find(keys) or keys[0]}.")

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Fields":
        return type(self)({**defaults, **self.values}, self.origin, self.prefix)

    def without_repeats(self, *keys: str) -> "Fields":
        """Replace a list that repeats one size, for each layer or side, with that size."""
        lists = {key: value for key in keys if isinstance(value := self.values.get(key), list)}
        alike = {key: own[0] for key, own in lists.items() if own and own[1:] == own[:-1]}
        return type(self)({**self.values, **alike}, self.origin, self.prefix)

    def unexpected(self, key: str, wanted: str) -> BadInput:
        shown = json.dumps(self.values[key], default=str)
        return self.invalid(key, f"must be {wanted}, not {shown[:40]}{'...' * (len(shown) > 40)}")

    def invalid(self, key: str, problem: str) -> BadInput:
        return BadCheckpoint(
            f"In {self.origin}, {self.prefix}{key} {problem}.",
            "Correct the file, or download it again.",
        )

    def _find(self, keys: tuple[str, ...]) -> str | None:
        for key in keys:
            if self.values.get(key) is not None:
                return key
        return None

    def _whole(self, key: str, least: int, most: int) -> int:
        value = self.values[key]
        if type(value) not in (int, float) or not least <= value <= most or value % 1:
            raise self.unexpected(key, f"a whole number from {least} to {most:,}")
        return int(value)

    def _typed(self, keys: tuple[str, ...], kind: type[T], wanted: str, default: T) -> T:
        key = self._find(keys)
        if key is None:
            return default
        value = self.values[key]
        if not isinstance(value, kind):
            raise self.unexpected(key, wanted)
        return value


class FlagFields(Fields):
    """Reads flags in the same way, with errors that speak of flags."""

    def __init__(self, values: Mapping[str, Any], origin: str = "", prefix: str = "--") -> None:
        super().__init__(values, origin, prefix)

    def invalid(self, key: str, problem: str) -> BadInput:
        return BadInput(f"{self.prefix}{key} {problem}.", "See Engine Arguments in vLLM's manual.")

"""The files and folders that a launch's flags name, which the runtime will read."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from modelctl.runtimes.flags import Flags

TLS_FILES = ("ssl-certfile", "ssl-keyfile", "ssl-ca-certs")


class Input(NamedTuple):
    setting: str
    path: str


def always_paths(flags: Flags, *names: str) -> Iterator[Input]:
    return (Input(f"--{name}", str(flags[name])) for name in names if _is_set(flags.get(name)))


def maybe_paths(flags: Flags, *names: str) -> Iterator[Input]:
    """For flags that also take a Hub id, a module, a built-in's name or a template's text."""
    for name in names:
        for text in _locations(flags.get(name)):
            is_file = text.endswith((".py", ".jinja", ".json")) or text.count("/") > 1
            is_text = "{" in text or "\n" in text or "://" in text
            if (text.startswith(("/", "./", "../", "~")) or is_file) and not is_text:
                yield Input(f"--{name}", text)


def _is_set(value: Any) -> bool:
    return value not in (None, "", "None")


def _locations(value: Any) -> Iterator[str]:
    """Where a value says to look: itself, each adapter's NAME=PATH, or the path in its JSON."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _locations(value.get("path") or value.get("lora_path") or value.get("model"))
    elif isinstance(value, list):
        for adapter in map(str, value):
            described = adapter.partition("=")[2] or adapter
            with suppress(ValueError, RecursionError):
                described = json.loads(adapter)
            yield from _locations(described)

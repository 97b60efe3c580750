"""Aliases: names and patterns that stand for servers, and the file that keeps them."""

import fcntl
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from modelctl import paths, schema
from modelctl.budget.policy import EFFORTS, is_budget
from modelctl.errors import BadInput
from modelctl.files import private_dir, read_settings, write_atomically
from modelctl.router import discovery
from modelctl.servers.definition import store
from modelctl.wording import did_you_mean

_NAME = re.compile(r"[^\s\x00-\x1f\x7f-\x9f\ud800-\udfff-][^\s\x00-\x1f\x7f-\x9f\ud800-\udfff]*")
_LONGEST_NAME, _DEEPEST = 200, 32
_WILDCARD = re.compile(r"[*?]|\[[^]]+]")
_NOT_PRESET = {
    "model": "the alias's servers decide it",
    "priority": "the router decides whose turn it is",
    "stream": "the client could not read the reply",
    **dict.fromkeys(("messages", "prompt", "input"), "it is what the client asks"),
}


@dataclass(frozen=True)
class Alias:
    name: str
    servers: list[str]
    """Several make a pool."""
    set: schema.Table = field(default_factory=dict)
    """Request fields that replace the client's."""
    default: schema.Table = field(default_factory=dict)
    """Request fields for a client that gives none."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "servers", list(dict.fromkeys(self.servers)))
        if len(self.name) > _LONGEST_NAME or not _NAME.fullmatch(self.name):
            hint = f"Use up to {_LONGEST_NAME} characters with no spaces, and no hyphen first."
            raise BadInput(f"{self.name[:80]!r} cannot name an alias.", hint, code="bad-name")
        if not self.servers:
            raise BadInput(f"The alias {self.name} names no server.")
        for fields in (self.set, self.default):
            _check_fields(fields)


def matching(model: str, aliases: Mapping[str, Alias]) -> Alias | None:
    """Find the pattern that fits a name. Of several, it is the one that spells out most."""
    if len(model) > _LONGEST_NAME:
        return None
    fitting = (each for each in aliases.values() if fnmatchcase(model, each.name))
    return max(fitting, key=lambda each: len(_WILDCARD.sub("", each.name)), default=None)


def members_of(aliases: Mapping[str, Alias]) -> dict[str, list[str]]:
    return {name: alias.servers for name, alias in aliases.items()}


def path() -> Path:
    return paths.aliases_file()


def load() -> dict[str, Alias]:
    types, found = schema.types_of(Alias, without=("name",)), {}
    text = _text()
    with schema.blaming(path(), "bad-alias-file"):
        for name, table in schema.parse_toml(text).items():
            if not isinstance(table, dict):
                raise BadInput(f"{name} must be a table, headed [{json.dumps(name)}].")
            hint = f'A name with a dot needs quotes, as in ["{name}.5"].'
            schema.check(table, types, unknown_hint=hint)
            found[name] = Alias(name, table.pop("servers", []), **table)
    return found


@contextmanager
def editing() -> Iterator[dict[str, Alias]]:
    """Yield the aliases to change, and save those that did, keeping the file's comments."""
    import tomlkit

    with (private_dir(discovery.folder()) / "aliases").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        before = load()
        after = dict(before)
        yield after
        document = tomlkit.parse(_text())
        for name in before.keys() - after.keys():
            del document[name]
        changed = [each for name, each in after.items() if repr(each) != repr(before.get(name))]
        for alias in changed:  # by repr, since 0 == False
            document[alias.name] = {k: v for k, v in asdict(alias).items() if v and k != "name"}
        if changed or before.keys() != after.keys():
            write_atomically(path(), tomlkit.dumps(document))


def refuse_as_server(name: str) -> None:
    """Refuse a new server whose name would hide an alias."""
    try:
        is_taken = name in load() and name not in (*store.names(), *store.remote_names())
    except BadInput:  # which is no obstacle to a server
        return
    if is_taken:
        hint = f"Choose another --name, or: modelctl alias remove {name}"
        raise BadInput(f"{name} is an alias, which a server would hide.", hint, code="name-taken")


def forget_server(server: str) -> dict[str, list[str]]:
    """Take a server out of its aliases, and give what each has left. One with none is removed."""
    left: dict[str, list[str]] = {}
    if not path().exists():
        return left
    with editing() as aliases:
        for alias in [each for each in aliases.values() if server in each.servers]:
            if rest := [each for each in alias.servers if each != server]:
                aliases[alias.name] = Alias(alias.name, rest, alias.set, alias.default)
            else:
                del aliases[alias.name]
            left[alias.name] = rest
    return left


def _check_fields(fields: schema.Table) -> None:
    for name, value in fields.items():
        if "-" in name:  # as in a flag. A server would ignore it.
            raise BadInput(f"No request has the field {name}.", f"Write {name.replace('-', '_')}")
        if re.fullmatch(r"max_(\w+_)?tokens", name) and not (type(value) is int and value > 0):
            raise BadInput(f"{name} must be a whole number of tokens.")
        if name in _NOT_PRESET:
            raise BadInput(f"An alias cannot give {name}, since {_NOT_PRESET[name]}.")
    if (effort := fields.get("reasoning_effort", EFFORTS[0])) not in EFFORTS:
        message = f"reasoning_effort must be one of {', '.join(EFFORTS)}."
        raise BadInput(message, did_you_mean(str(effort), EFFORTS))
    if not is_budget(fields.get("thinking_token_budget", 0)):
        raise BadInput("thinking_token_budget must be a whole number of tokens, or -1.")
    if not _is_sound(fields):
        raise BadInput("A field's value must suit both JSON and TOML: no null, date, nan or inf.")


def _is_sound(value: object, depth: int = 0) -> bool:
    if isinstance(value, dict | list):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < _DEEPEST and all(_is_sound(item, depth + 1) for item in items)
    if isinstance(value, str):
        return not re.search("[\ud800-\udfff]", value)
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def _text() -> str:
    return read_settings(path()) if path().exists() else ""

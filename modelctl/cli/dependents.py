"""What becomes of the aliases and personal keys that lead to a server, when it goes."""

import shlex
import time
from collections.abc import Iterator
from contextlib import suppress

from modelctl.cli.alias_fields import typed
from modelctl.errors import BadInput
from modelctl.router import aliases
from modelctl.router.aliases import Alias
from modelctl.servers.definition import personal_keys, store
from modelctl.servers.definition.personal_keys import PersonalKey


def members() -> dict[str, list[str]]:
    """Read the servers that each alias opens to a key, which are none if the file is broken."""
    with suppress(BadInput):
        return aliases.members_of(aliases.load())
    return {}


def followers(alias: str) -> str | None:
    """Say which keys follow an alias, if any do."""
    with suppress(BadInput):  # then no key opens anything
        return _following(alias, _live_keys())
    return None


def left_behind(old: str, new: str, *, dry_run: bool) -> Iterator[str]:
    """Name what leads only to a replaced server, each with the command that moves it."""
    saved: dict[str, Alias] = {}
    keys: list[PersonalKey] = []
    try:
        saved = aliases.load()
    except BadInput as error:
        yield f"An alias may still name {old}. {error.message}"
    try:
        keys = _live_keys()
    except BadInput as error:
        yield f"A key may still name {old}. {error.message}"
    servers, opened = {*store.names(), *store.remote_names(), new}, aliases.members_of(saved)
    leads = f"{'would still lead' if dry_run else 'still leads'} only to {old}."
    stranded = [name for name in saved if opened[name] == [old] and name not in servers]
    for name in stranded:
        said = filter(None, [f"The alias {name} {leads}", _following(name, keys)])
        yield f"{' '.join(said)} To move it: {_moving(saved[name], new)}"
    for key in keys:
        if key.servers is None or {each for each in servers if key.opens(each, opened)} != {old}:
            continue
        kept = [name for name in key.aliases or () if name in stranded]
        if old in key.servers or not kept:  # else it moves with its alias
            options = " ".join(f"--servers {shlex.quote(name)}" for name in (new, *kept))
            moving = f"modelctl keys set {key.name} {options}"
            yield f"The key of {key.name} {leads} To move it: {moving}"


def forget_server(server: str) -> list[str]:
    """Take a removed server out of the aliases and keys, and say what that did to them."""
    try:
        left = aliases.forget_server(server)
    except BadInput as error:
        return [f"An alias may still name {server}. {error.message}", *_narrow([server], [])]
    said = [
        f"The alias {name} now stands for {', '.join(rest)}."
        if rest
        else f"The alias {name} stood for {server} alone, and is removed."
        for name, rest in left.items()
    ]
    return said + _narrow([server], [name for name, rest in left.items() if not rest])


def forget_alias(alias: str) -> list[str]:
    """Take a removed alias out of the keys, and name those left with nothing."""
    return _narrow([], [alias])


def _narrow(servers: list[str], gone_aliases: list[str]) -> list[str]:
    try:
        changed = personal_keys.forget(servers, gone_aliases)
    except BadInput as error:
        return [f"A key may still name {', '.join([*servers, *gone_aliases])}. {error.message}"]
    others, opened, now = [*store.names(), *store.remote_names()], members(), time.time()
    return [
        f"The key of {key.name} now opens nothing. "
        f"Revoke it, or: modelctl keys set {key.name} --servers NAMES"
        for key in changed
        if not (key.has_expired(now) or any(key.opens(each, opened) for each in others))
    ]


def _live_keys() -> list[PersonalKey]:
    now = time.time()
    return [key for key in personal_keys.load() or () if not key.has_expired(now)]


def _following(alias: str, keys: list[PersonalKey]) -> str | None:
    names = [key.name for key in keys if alias in (key.aliases or ())]
    if len(names) > 1:
        return f"The keys of {', '.join(names)} follow it."
    return f"The key of {names[0]} follows it." if names else None


def _moving(alias: Alias, server: str) -> str:
    """Write the command that points an alias at a server. It replaces all, so repeat the fields."""
    words = ["modelctl", "alias", "add", alias.name, server]
    for option, fields in (("--set", alias.set), ("--default", alias.default)):
        words += [word for each in typed(fields) for word in (option, each)]
    return shlex.join(words)

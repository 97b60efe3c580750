"""Personal keys, which each open the router to one person, and the owner's key.

keys.json holds their hashes and limits. The owner's key is kept among the secrets, and a copy in
each server's gate folder closes that server's own port. Either file puts keys in force, so the loss
of one opens nothing.
"""

import fcntl
import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from modelctl import paths, schema
from modelctl.errors import BadInput
from modelctl.files import private_dir, write_atomically
from modelctl.plugin.gate_files import OWNER_KEY
from modelctl.servers.definition import store
from modelctl.servers.definition.keys import new_key
from modelctl.supervisors.processes import running_names

FORMAT = 1


class PersonalKey(NamedTuple):
    """What is kept of a key. None is no limit, and times are seconds since the epoch."""

    name: str
    sha256: str
    created: float
    servers: list[str] | None = None
    max_concurrent: int | None = None
    tokens_per_day: int | None = None
    expires: float | None = None
    aliases: list[str] | None = None
    """Those whose servers it opens too. Kept apart, so that no server inherits an alias's keys."""

    def opens(self, server: str, members: Mapping[str, Collection[str]]) -> bool:
        """Tell whether it opens a server. `members` has the servers of each alias."""
        if self.servers is None or server in self.servers:
            return True
        return any(server in members.get(alias, ()) for alias in self.aliases or ())

    def has_expired(self, now: float) -> bool:
        return self.expires is not None and now >= self.expires


def digest(key: str) -> str:
    """Hash a key. It is 192 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()


def path() -> Path:
    return paths.servers_dir().with_name("keys.json")


def owner_key_path() -> Path:
    return paths.secrets_dir() / "_owner.key"


def owner_key(gate: str | None = None) -> str | None:
    """Read the owner's key. With `gate`, the copy which that server goes by comes first."""
    copies = [Path(gate, OWNER_KEY)] if gate else []
    for file in [*copies, owner_key_path()]:
        with suppress(OSError, ValueError):
            if (key := file.read_text("ascii").strip()) and key.isprintable():
                return key
    return None


def in_force() -> bool:
    """Tell whether everyone needs a key."""
    try:
        return load() is not None
    except BadInput:
        return True


def load() -> list[PersonalKey] | None:
    """Read the keys. None means that nobody needs one, and an empty list that nobody has one."""
    try:
        stored = json.loads(path().read_bytes())
        if stored["format"] > FORMAT:
            raise BadInput(f"A newer modelctl wrote {path()}.", "Upgrade this one.")
        if stored["keys"] is None and not owner_key():
            return None
        return [schema.restore(PersonalKey, each) for each in stored["keys"] or ()]
    except (FileNotFoundError, NotADirectoryError):
        return [] if owner_key() else None
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is damaged"
        raise BadInput(
            f"Cannot read {path()}: {why}. Until it can be read, no personal key works.",
            "Put back a copy. Or delete it, and add the keys again: modelctl keys add NAME",
            code="bad-keys-file",
        ) from None


@contextmanager
def editing() -> Iterator[dict[str, PersonalKey]]:
    """Yield the keys by name, then save them and close every server's own port."""
    with _one_writer():
        keys = {key.name: key for key in load() or ()}
        yield keys
        _write(keys.values())
        _give_to_servers(_owner_key_or_new())


def forget(servers: Collection[str], aliases: Collection[str]) -> list[PersonalKey]:
    """Take these names out of every key, lest it open a later namesake. Give the changed keys."""
    with _one_writer():
        keys, changed = {key.name: key for key in load() or ()}, {}
        for key in keys.values():
            narrowed = key._replace(
                servers=key.servers and [each for each in key.servers if each not in servers],
                aliases=key.aliases and [each for each in key.aliases if each not in aliases],
            )
            if narrowed != key:
                changed[key.name] = narrowed
        if changed:
            _write((keys | changed).values())
    return list(changed.values())


def reset() -> None:
    """Forget every key, and ask for none. The files say so, since mere absence may be a loss."""
    with _one_writer():
        _write(None)
        owner_key_path().unlink(missing_ok=True)
        _give_to_servers("")


def key_for_servers() -> str | None:
    """Give the key that closes a server's own port, or None if no keys are in force."""
    if not in_force():
        return None
    if key := owner_key():
        return key
    with _one_writer():
        _give_to_servers(key := _owner_key_or_new())
    return key


def _owner_key_or_new() -> str:
    if not (key := owner_key()):
        key = new_key()
        store.make_secrets_dir()
        write_atomically(owner_key_path(), f"{key}\n")
    return key


def _give_to_servers(key: str) -> None:
    """Write the copies, also for other hosts that share this home."""
    own = map(paths.gate_dir, running_names())
    for gate in {*own, *paths.host_state_dir().parent.glob("*/gates/*")}:
        with suppress(OSError):  # `keys add` finds a port that stays open by asking it
            give_to(gate, key)


def give_to(gate: Path, key: str) -> None:
    """Have the server with this gate folder ask for `key`, or for none if that is empty."""
    copy = gate / OWNER_KEY
    if key != (copy.read_text(errors="replace") if copy.exists() else ""):
        private_dir(gate)
        write_atomically(copy, key)


def _write(keys: Iterable[PersonalKey] | None) -> None:
    listed = None if keys is None else [key._asdict() for key in keys]
    write_atomically(path(), json.dumps({"format": FORMAT, "keys": listed}, indent=2) + "\n")


@contextmanager
def _one_writer() -> Iterator[None]:
    with (private_dir(paths.host_state_dir() / "locks") / "keys").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield

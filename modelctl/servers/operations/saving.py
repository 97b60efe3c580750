"""Writing a command's changes to a server's file, which its owner may be editing meanwhile."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from modelctl.servers.definition import store
from modelctl.servers.definition.server import Server


@dataclass(frozen=True)
class Saved:
    """A write to a server's files, with what it takes to undo it."""

    before: Server | None
    after: Server
    files_before: dict[Path, bytes | None]
    files_after: dict[Path, bytes | None]

    def undo(self) -> None:
        if store.snapshot(self.after.name) == self.files_after:
            store.restore(self.files_before)
        elif self.before:
            save_changes(self.after, self.before)


def save_changes(read: Server | None, wanted: Server) -> Saved:
    """Make the changes that lead from `read` to `wanted`. An edit made since `read` wins."""
    name, files = wanted.name, store.snapshot(wanted.name)
    current = store.load(name) if store.path_of(name).exists() else None
    if current and current != read:
        base = read or Server(name, current.model, current.runtime)
        wanted = Server(**_merged(asdict(base), asdict(wanted), asdict(current)))
    if wanted != current:
        store.save(wanted)
    else:
        store.mark_key(name)
    return Saved(current, wanted, files, store.snapshot(name))


def _merged(base: dict[str, Any], ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    merged = dict(theirs)
    for key in base | ours:
        sides: list[Any] = [side.get(key) for side in (base, ours, theirs)]
        if all(isinstance(value, dict) for value in sides):
            merged[key] = _merged(*sides)
        elif theirs.get(key) == base.get(key):
            merged.pop(key, None)
            merged |= {key: ours[key]} if key in ours else {}
    return merged

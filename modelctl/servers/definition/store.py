"""Server files. Secrets are kept beside them, so that the files themselves can be shared."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from modelctl import paths
from modelctl.errors import BadInput
from modelctl.files import private_dir, read_settings, write_atomically
from modelctl.servers.definition import keys, server_file
from modelctl.servers.definition.server import NAME, Server, check_name
from modelctl.supervisors.processes import running_names
from modelctl.wording import did_you_mean

BACKUPS = 20
_IGNORE_ALL = "# Written by modelctl, to keep secrets out of git. Empty it to commit them.\n*\n"


def path_of(name: str) -> Path:
    return paths.servers_dir() / f"{check_name(name)}.toml"


def remote_path(name: str) -> Path:
    return paths.remotes_dir() / f"{check_name(name)}.toml"


def secrets_path(name: str) -> Path:
    return paths.secrets_dir() / f"{name}.toml"


def names() -> list[str]:
    """Every server of this machine with a file, a launch record or a process."""
    defined = {path.stem for path in paths.servers_dir().glob("[A-Za-z0-9]*.toml")}
    launched = {path.parent.name for path in paths.host_state_dir().glob("servers/*/launch.json")}
    return sorted(filter(NAME.fullmatch, defined | launched | running_names()))


def remote_names() -> list[str]:
    """Every server on another machine. One here that has the same name hides it."""
    defined = {path.stem for path in paths.remotes_dir().glob("*.toml")}
    return sorted(filter(NAME.fullmatch, defined.difference(names() if defined else ())))


def refuse_remote(name: str | None) -> None:
    if name in remote_names():
        raise BadInput(
            f"{name} is a remote server, and this command acts only on those of this machine.",
            f"Run it on that machine. To forget the server here: modelctl remove {name}",
            code="remote-server",
        )


def resolve_name(name: str | None, *, or_remote: bool = False) -> str:
    known = names()
    if name is None and len(known) == 1:
        return known[0]
    known += remote_names() if or_remote else []
    if name in known or (name is None and len(known) == 1):
        return name or known[0]
    refuse_remote(name)
    listing = f"Servers: {', '.join(known)}" if known else "Create one: modelctl start MODEL"
    if name is None:
        message = "There are several servers, so name one." if known else "There are no servers."
        raise BadInput(message, listing, code="unknown-server")
    hint = did_you_mean(name, known) or listing
    raise BadInput(f"There is no server named {check_name(name)}.", hint, code="unknown-server")


def load(name: str) -> Server:
    return server_file.read(name, path_of(name), secrets_path(name))


def save(server: Server) -> None:
    import tomlkit

    public, secret = server_file.tables(server)
    if secret:
        make_secrets_dir()
    _put(secrets_path(server.name), tomlkit.dumps(secret).encode() or None)
    path = path_of(server.name)
    typed = read_settings(path) if path.exists() else ""
    write_atomically(path, server_file.rewritten(typed, public, server))


@dataclass(frozen=True)
class Saved:
    """A write to a server's files, with what it takes to undo it."""

    before: Server | None
    after: Server
    files_before: dict[Path, bytes | None]
    files_after: dict[Path, bytes | None]

    def undo(self) -> None:
        if snapshot(self.after.name) == self.files_after:
            for path, content in self.files_before.items():
                _put(path, content)
        elif self.before:
            save_changes(self.after, self.before)


def save_changes(read: Server | None, wanted: Server) -> Saved:
    """Make the changes that lead from `read` to `wanted`. An edit made since `read` wins."""
    name, files = wanted.name, snapshot(wanted.name)
    current = load(name) if path_of(name).exists() else None
    if current and current != read:
        base = read or Server(name, current.model, current.runtime)
        wanted = Server(**_merged(asdict(base), asdict(wanted), asdict(current)))
    if wanted != current:
        save(wanted)
    else:
        mark_key(name)
    return Saved(current, wanted, files, snapshot(name))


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


def mark_key(name: str) -> None:
    """Mark a file whose key was saved by hand or by an earlier release, if it can be written."""
    with suppress(BadInput, OSError):
        text = read_settings(path_of(name))
        if not keys.is_marked(text) and keys.saved(load(name)):
            mode = path_of(name).stat().st_mode & 0o777
            write_atomically(path_of(name), keys.marked(text, has_key=True), mode=mode)


def make_secrets_dir() -> None:
    """Make the folder private, and have git pass it over: people keep ~/.config in a repository."""
    private_dir(paths.secrets_dir())
    if not paths.secrets_gitignore().exists():
        write_atomically(paths.secrets_gitignore(), _IGNORE_ALL)


def snapshot(name: str) -> dict[Path, bytes | None]:
    """Copy a server's files as they were typed. Saving its settings again would lose comments."""
    files = (secrets_path(name), path_of(name))
    return {path: path.read_bytes() if path.exists() else None for path in files}


def keep_copy(name: str) -> Path:
    """Back up a server's file and its secrets as a pair, and move the earlier pairs one down."""
    mark_key(name)
    for path, content in snapshot(name).items():
        copies = _backups_of(path)
        copies[-1].unlink(missing_ok=True)
        for older, newer in pairwise(reversed(copies)):
            if newer.exists():
                newer.replace(older)
        _put(copies[0], content)
    return _backups_of(path_of(name))[0]


def delete(name: str) -> None:
    for path in (secrets_path(name), path_of(name)):
        for file in (*_backups_of(path), path):
            file.unlink(missing_ok=True)


def _backups_of(path: Path) -> list[Path]:
    """List a file's backups, newest first: NAME.toml.bak, NAME.toml.bak.1 and so on."""
    suffixes = [".bak", *(f".bak.{age}" for age in range(1, BACKUPS))]
    return [path.with_name(path.name + suffix) for suffix in suffixes]


def _put(path: Path, content: bytes | None) -> None:
    if content is None:
        path.unlink(missing_ok=True)
    else:
        write_atomically(path, content.decode())

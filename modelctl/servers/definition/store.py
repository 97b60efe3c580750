"""Server files. Secrets are kept beside them, so that the files themselves can be shared."""

from pathlib import Path
from typing import Any

from modelctl import paths
from modelctl.errors import BadInput
from modelctl.files import private_dir, read_settings, write_atomically
from modelctl.servers.definition import server_file
from modelctl.servers.definition.server import NAME, Server, check_name
from modelctl.supervisors.processes import running_names
from modelctl.wording import did_you_mean


def path_of(name: str) -> Path:
    return paths.servers_dir() / f"{check_name(name)}.toml"


def names() -> list[str]:
    """Every server with a file, a launch record or a process."""
    defined = {path.stem for path in paths.servers_dir().glob("[A-Za-z0-9]*.toml")}
    launched = {path.parent.name for path in paths.host_state_dir().glob("servers/*/launch.json")}
    return sorted(filter(NAME.fullmatch, defined | launched | running_names()))


def resolve_name(name: str | None) -> str:
    known = names()
    if name in known or (name is None and len(known) == 1):
        return name or known[0]
    listing = f"Servers: {', '.join(known)}" if known else "Create one: modelctl start MODEL"
    if name is None:
        message = "There are several servers, so name one." if known else "There are no servers."
        raise BadInput(message, listing, code="unknown-server")
    hint = did_you_mean(name, known) or listing
    raise BadInput(f"There is no server named {check_name(name)}.", hint, code="unknown-server")


def load(name: str) -> Server:
    return server_file.read(name, path_of(name), _secrets_path(name))


def save(server: Server) -> None:
    public, secret = server_file.tables(server)
    _save_secrets(server.name, secret)
    path = path_of(server.name)
    typed = read_settings(path) if path.exists() else ""
    write_atomically(path, server_file.rewritten(typed, public, server))


def snapshot(name: str) -> dict[Path, bytes | None]:
    """A server's files as they were typed. Saving its settings again would lose comments."""
    files = (_secrets_path(name), path_of(name))
    return {path: path.read_bytes() if path.exists() else None for path in files}


def restore(files: dict[Path, bytes | None]) -> None:
    for path, content in files.items():
        if content is None:
            path.unlink(missing_ok=True)
        else:
            write_atomically(path, content.decode())


def keep_copy(name: str) -> Path:
    copy = path_of(name).with_suffix(".toml.bak")
    write_atomically(copy, read_settings(path_of(name)))
    return copy


def delete(name: str) -> None:
    for path in (_secrets_path(name), path_of(name).with_suffix(".toml.bak"), path_of(name)):
        path.unlink(missing_ok=True)


def _save_secrets(name: str, secret: dict[str, Any]) -> None:
    import tomlkit

    if secret:
        private_dir(paths.secrets_dir())
        write_atomically(_secrets_path(name), tomlkit.dumps(secret))
    else:
        _secrets_path(name).unlink(missing_ok=True)


def _secrets_path(name: str) -> Path:
    return paths.secrets_dir() / f"{name}.toml"

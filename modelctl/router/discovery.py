"""How other commands find the running router, and ask what it is doing. It loads no HTTP server."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from modelctl import paths
from modelctl.client import Client, Endpoint, ProbeError
from modelctl.files import open_deleted, private_dir, write_atomically
from modelctl.plugin.gate_files import TOKEN_HEADER
from modelctl.supervisors import proc
from modelctl.supervisors.proc import Process

STATUS_PATH = "/modelctl/status"
_ANSWER_SECONDS = 2.0
_COPY_PREFIX = "router-presence-"


class RouterProcess(NamedTuple):
    """A router as its process.json describes it. Routers of earlier releases wrote the same."""

    process: Process
    supervisor: str
    settings: dict[str, Any]
    """As it was started with them, key included."""

    token: str
    """Opens `STATUS_PATH`."""

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.settings["host"], self.settings["port"])

    def report(self) -> dict[str, Any] | None:
        """Ask what it holds, by server. None means no answer, as while it drains."""
        client = Client(self.endpoint).within(_ANSWER_SECONDS)
        try:
            return dict(json.loads(client.get(STATUS_PATH, {TOKEN_HEADER: self.token}))["servers"])
        except (ProbeError, ValueError, LookupError):
            return None


def folder() -> Path:
    return paths.host_state_dir() / "router"


def log_file() -> Path:
    return folder() / "router.log"


def running() -> RouterProcess | None:
    found = last()
    return found if found and found.process.alive else None


def last() -> RouterProcess | None:
    """Find the running router, whatever has become of its file, or else the one that ran last."""
    noted = _read(_file())
    return noted if noted and noted.process.alive else _held_copy() or noted


def client() -> Client | None:
    """Return a client of the running router, with its key."""
    found = running()
    return Client(found.endpoint, found.settings["api_key"]) if found else None


def announce(router: RouterProcess) -> None:
    """Write the file, and keep open a copy that has no name to delete."""
    text = json.dumps(router._asdict())
    open_deleted(text, _COPY_PREFIX, private_dir(folder()))
    write_atomically(_file(), text)


def _held_copy() -> RouterProcess | None:
    """Read the copy that a router of this state home holds, whatever the host was called then."""
    home = paths.host_state_dir().parent.resolve()
    for pid in proc.all_pids():
        if b"\0router\0" in proc.read(pid, "cmdline") and proc.is_own(pid):
            copy = proc.open_file([pid], f"/{_COPY_PREFIX}")
            with suppress(OSError):
                if copy and copy.readlink().is_relative_to(home):
                    return _read(copy)
    return None


def _read(file: Path) -> RouterProcess | None:
    """Read a router's file, ignoring keys that a later release added."""
    try:
        stored = json.loads(file.read_bytes())
        process = Process(*stored["process"])
        return RouterProcess(process, stored["supervisor"], stored["settings"], stored["token"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _file() -> Path:
    return folder() / "process.json"

"""How other commands find the running router, and ask what it is doing. It loads no HTTP server."""

import json
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from modelctl import paths
from modelctl.client import Client, Endpoint
from modelctl.files import open_deleted, private_dir, write_atomically
from modelctl.plugin.gate_files import TOKEN_HEADER
from modelctl.supervisors import proc
from modelctl.supervisors.proc import Process

if TYPE_CHECKING:
    from modelctl.router.settings import Settings

STATUS_PATH = "/modelctl/status"
_ANSWER_SECONDS = 2.0
_COPY_PREFIX = "router-presence-"


class Presence(NamedTuple):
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
        """What it holds, by server. None if it does not answer, as while it drains."""
        from http.client import HTTPConnection, HTTPException

        connection = HTTPConnection(self.endpoint.local_host, self.endpoint.port, _ANSWER_SECONDS)
        try:
            with closing(connection):
                connection.request("GET", STATUS_PATH, headers={TOKEN_HEADER: self.token})
                return dict(json.load(connection.getresponse())["servers"])
        except (OSError, HTTPException, ValueError, LookupError):
            return None


def folder() -> Path:
    return paths.host_state_dir() / "router"


def log_file() -> Path:
    return folder() / "router.log"


def running() -> Presence | None:
    found = last()
    return found if found and found.process.alive else None


def last() -> Presence | None:
    """The running router, whatever has become of its file, or else the one that ran last."""
    noted = _read(_file())
    return noted if noted and noted.process.alive else _held_copy() or noted


def client() -> Client | None:
    """Return a client of the running router, with its key."""
    found = running()
    return Client(found.endpoint, found.settings["api_key"]) if found else None


def announce(process: Process, supervisor: str, settings: "Settings", token: str) -> None:
    """Write the file, and keep open a copy that has no name to delete."""
    text = json.dumps(Presence(process, supervisor, asdict(settings), token)._asdict())
    open_deleted(text, _COPY_PREFIX, private_dir(folder()))
    write_atomically(_file(), text)


def _held_copy() -> Presence | None:
    """From a router of this state home, under any name that the host had then."""
    home = paths.host_state_dir().parent.resolve()
    for pid in proc.all_pids():
        if b"\0router\0" in proc.read(pid, "cmdline") and proc.is_own(pid):
            copy = proc.open_file([pid], f"/{_COPY_PREFIX}")
            with suppress(OSError):
                if copy and copy.readlink().is_relative_to(home):
                    return _read(copy)
    return None


def _read(file: Path) -> Presence | None:
    """Keys that a later release added are ignored."""
    try:
        stored = json.loads(file.read_bytes())
        process = Process(*stored["process"])
        return Presence(process, stored["supervisor"], stored["settings"], stored["token"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _file() -> Path:
    return folder() / "process.json"

"""How other commands find the running router, and ask what it is doing. It loads no HTTP server."""

import json
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from modelctl import paths
from modelctl.files import private_dir, write_atomically
from modelctl.plugin.gate_files import TOKEN_HEADER
from modelctl.servers.definition.endpoint import Endpoint
from modelctl.supervisors.proc import Process

if TYPE_CHECKING:
    from modelctl.router.settings import Settings

STATUS_PATH = "/modelctl/status"
_ANSWER_SECONDS = 2.0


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
    try:
        stored = json.loads(_file().read_bytes())
        found = Presence(**stored | {"process": Process(*stored["process"])})
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None
    return found if found.process.alive else None


def address() -> tuple[str, str | None] | None:
    """The running router's URL and key."""
    found = running()
    return (found.endpoint.url, found.settings["api_key"]) if found else None


def announce(process: Process, supervisor: str, settings: "Settings", token: str) -> None:
    private_dir(folder())
    presence = Presence(process, supervisor, asdict(settings), token)
    write_atomically(_file(), json.dumps(presence._asdict()))


def _file() -> Path:
    return folder() / "process.json"

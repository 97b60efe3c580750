"""How other commands find the running router, and ask what it is doing. It loads no HTTP server."""

import json
import os
import sys
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from modelctl import paths
from modelctl.client import Client, Endpoint, ProbeError
from modelctl.files import open_in_memory, private_dir, write_atomically
from modelctl.plugin.gate_files import TOKEN_HEADER
from modelctl.servers.definition.personal_keys import owner_key
from modelctl.supervisors import proc
from modelctl.supervisors.proc import Process
from modelctl.wording import counted

STATUS_PATH = "/modelctl/status"
_ANSWER_SECONDS = 2.0
_NAMED_CALLERS = 5
_COPY_PREFIX = "router-presence-"


class RouterProcess(NamedTuple):
    """A router as its process.json describes it. Routers of earlier releases wrote the same."""

    process: Process
    supervisor: str
    settings: dict[str, Any]
    """As it was started with them, key included."""

    token: str
    """Opens `STATUS_PATH`."""

    code: str | None = None
    """The `code_id` of the modelctl that it runs."""

    @property
    def endpoint(self) -> Endpoint:
        tls = bool(self.settings.get("tls_cert"))
        return Endpoint(self.settings["host"], self.settings["port"], tls)

    def report(self) -> dict[str, Any] | None:
        """Ask what it holds, by server. None means no answer, as while it drains."""
        client = Client(self.endpoint).within(_ANSWER_SECONDS)
        try:
            return dict(json.loads(client.get(STATUS_PATH, {TOKEN_HEADER: self.token}))["servers"])
        except (ProbeError, ValueError, LookupError):
            return None


def whose(requests_by_key: Mapping[str, int]) -> str:
    """Say who has requests at a server, the busiest callers first."""
    named = Counter(requests_by_key).most_common(_NAMED_CALLERS)
    parts = [f"{counted(count, 'request')} from {caller}" for caller, count in named]
    others = sum(requests_by_key.values()) - sum(count for _, count in named)
    return ", ".join(parts + [f"{others:,} from others"] * bool(others))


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
    return noted if noted and noted.process.alive else next(iter(all_running()), noted)


def all_running() -> list[RouterProcess]:
    """List this state home's routers, newest first. All but that one are draining."""
    found = {each.process: each for each in [_read(_file()), *_held_copies()] if each}
    alive = [each for process, each in found.items() if process.alive]
    return sorted(alive, key=lambda each: each.process.start_ticks, reverse=True)


def code_id() -> str:
    """Digest where this modelctl is and when it was written, which any upgrade or move changes."""
    files = sorted(Path(paths.__file__).parent.rglob("*.py"))
    stamps = [(str(file), file.stat().st_mtime_ns) for file in files]
    return _digest(repr([str(Path(sys.prefix).resolve()), stamps]))


def client() -> Client | None:
    """Return a client of the running router, with the owner's key or else the router's."""
    if (found := running()) is None:
        return None
    return Client(found.endpoint, owner_key() or found.settings["api_key"], later_key=owner_key)


def announce(router: RouterProcess) -> None:
    """Write the file, and keep a copy in memory, which outlasts a deletion and needs no disk."""
    text = json.dumps(router._asdict())
    open_in_memory(text, _copy_name())
    try:
        private_dir(folder())
        write_atomically(_file(), text)
    except OSError:
        with suppress(OSError):
            _file().unlink()  # it names the router before this one


def _held_copies() -> Iterator[RouterProcess | None]:
    """Read the copies that this state home's routers hold, whatever the host was called then."""
    home = paths.host_state_dir().parent.resolve()
    for pid in proc.all_pids():
        if b"\0router\0" in proc.read(pid, "cmdline") and proc.is_own(pid):
            copy = proc.open_file([pid], _COPY_PREFIX)
            with suppress(OSError):
                # An earlier release kept its copy in a deleted file.
                link = copy.readlink() if copy else Path()
                if copy and (_copy_name() in link.name or link.is_relative_to(home)):
                    yield _read(copy)


def _copy_name() -> str:
    return f"{_COPY_PREFIX}{_digest(str(paths.host_state_dir().parent.resolve()))}"


def _digest(text: str) -> str:
    return f"{zlib.crc32(os.fsencode(text)):08x}"


def _read(file: Path) -> RouterProcess | None:
    """Read a router's file, ignoring keys that a later release added."""
    try:
        stored = json.loads(file.read_bytes())
        process = Process(*stored["process"])
        supervisor, settings, token = stored["supervisor"], stored["settings"], stored["token"]
        return RouterProcess(process, supervisor, settings, token, stored.get("code"))
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _file() -> Path:
    return folder() / "process.json"

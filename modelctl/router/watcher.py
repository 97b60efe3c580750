"""Keeping the catalog and each server's state current: often while requests wait, else slowly."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from modelctl import paths
from modelctl.router import catalog
from modelctl.router.backend import Backend
from modelctl.router.catalog import Entry
from modelctl.router.state import DOWN, BackendState, State
from modelctl.runtimes.metrics import Load
from modelctl.servers.definition import store

QUICK_SECONDS = 0.02
SLOW_SECONDS = 1.0
ASLEEP_SECONDS = 120.0
"""How often a stopped server is looked at while none of its files change."""

log = logging.getLogger(__name__)


@dataclass
class _Watch:
    backend: Backend
    load: Load | None = None
    adapters: list[str] = field(default_factory=list)
    looking: asyncio.Lock = field(default_factory=asyncio.Lock)
    hurry: asyncio.Event = field(default_factory=asyncio.Event)
    task: "asyncio.Task[None] | None" = None


class Watcher:
    def __init__(
        self,
        states: dict[str, BackendState],
        backend_for: Callable[[Entry], Backend],
        changed: Callable[[], None],
    ) -> None:
        self.entries: dict[str, Entry] = {}
        self._states, self._backend_for, self._changed = states, backend_for, changed
        self._watches: dict[str, _Watch] = {}
        self._stamps: dict[str, int] = {}
        self._read: set[str] = set()
        """The servers that have been read, those with no entry too."""
        self._folder, self._read_version = str(paths.servers_dir()), 0

    def backend(self, name: str) -> Backend:
        return self._watches[name].backend

    def hurry(self, name: str) -> None:
        self._watches[name].hurry.set()

    async def run(self) -> None:
        while True:
            if catalog.stamps() != self._stamps:
                self.read_catalog()
            await asyncio.sleep(SLOW_SECONDS)

    def is_current(self) -> bool:
        """Tell whether the catalog was read after the last command that changed a server."""
        return self._read_version == _version(self._folder)

    def read_catalog(self) -> None:
        """Read again the servers whose files have changed, and have them looked at."""
        self._read_version = _version(self._folder)
        try:
            stamps = catalog.stamps()
            names = store.names()
            changed = [
                n for n in names if n not in self._read or stamps.get(n) != self._stamps.get(n)
            ]
        except OSError:
            log.exception("Cannot list the servers")
            return
        gone = self._read - set(names)
        self._stamps, self._read = stamps, set(names)
        for name in [*gone, *changed]:
            self._read_entry(name)
            if name in self._watches:
                self.hurry(name)
        self.entries = {name: self.entries[name] for name in names if name in self.entries}
        self._changed()

    async def look(self, name: str) -> None:
        watch = self._watches[name]
        backend = watch.backend
        async with watch.looking:
            began, served, hung = time.monotonic(), backend.serving, backend.hang
            seen, cause = await backend.look()
            if backend.serving is not served:
                watch.load, watch.adapters = None, []
            before = self._states[name]
            self._states[name] = before.seen(seen, began, cause)
            if seen is not before.state or backend.serving is not served:
                # Before anything is decided: the command that stopped it may have edited it too.
                self._read_entry(name)
        if backend.hang and not hung:
            log.warning("%s", backend.hang)
        if seen not in (before.state, State.RESERVED):
            log.info("%s is %s", name, seen.name.lower())
        self._changed()

    def _read_entry(self, name: str) -> None:
        earlier = self.entries.get(name)
        try:
            entry = catalog.read(name) if name in self._read else None
        except Exception:  # one bad reading must not end the watch
            log.exception("Cannot read the files of %s", name)
            return
        if entry:
            self.entries[name] = entry
        else:
            self.entries.pop(name, None)
            if name not in self._states:
                return
        state = self._states.get(name) or self._begin_watching(name)
        saved = entry.saved if entry else None
        if earlier and earlier.saved != saved:
            state = state.reset_backoff()  # the edit may have mended it
        on_demand, idle_stop = (saved.on_demand, saved.idle_seconds) if saved else (False, None)
        keeps = bool(on_demand and entry and entry.stores_responses)
        if keeps and not state.keeps_responses:
            log.info("%s", why_kept(name))
        self._states[name] = state._replace(
            on_demand=on_demand, idle_stop=idle_stop, keeps_responses=keeps
        )
        if entry:
            entry.models.extend(self._watches[name].adapters)

    def _begin_watching(self, name: str) -> BackendState:
        watch = self._watches[name] = _Watch(self._backend_for(self.entries[name]))
        watch.task = asyncio.create_task(self._keep_watching(name, watch))
        return BackendState(name)

    async def _keep_watching(self, name: str, watch: _Watch) -> None:
        while name in self.entries or self._states[name].in_use:
            watch.hurry.clear()
            try:
                await self.look(name)
                if self._states[name].waiting_since is None:
                    await self._measure(name, watch)
            except Exception:
                log.exception("Cannot look at %s", name)
                await asyncio.sleep(SLOW_SECONDS)
            await asyncio.sleep(QUICK_SECONDS)
            if (state := self._states[name]).waiting_since is None:
                asleep = state.state in DOWN and not state.in_use and name in self.entries
                pause = ASLEEP_SECONDS if asleep else SLOW_SECONDS
                timer = asyncio.get_running_loop().call_later(pause, watch.hurry.set)
                await watch.hurry.wait()
                timer.cancel()
        del self._states[name], self._watches[name]

    async def _measure(self, name: str, watch: _Watch) -> None:
        """Ask the server itself, which alone knows of the requests that go straight to it."""
        if self._states[name].state is not State.READY:
            return
        earlier_adapters, watch.adapters = watch.adapters, await watch.backend.adapters()
        if watch.adapters != earlier_adapters:
            self._read_entry(name)
        if self._states[name].may_be_stopped:
            began = time.monotonic()
            earlier, load = watch.load, await watch.backend.load()
            watch.load = load
            idle = (
                load is not None and load == (earlier or load) and not load.running + load.waiting
            )
            now = began if idle else time.monotonic()
            self._states[name] = self._states[name].measured(idle=idle, now=now)
            self._changed()


def why_kept(name: str) -> str:
    return (
        f"{name} keeps stored responses in memory, so the router never stops it. "
        f"To lose them and free its room: modelctl stop {name}"
    )


def _version(folder: str) -> int:
    try:
        return os.stat(folder).st_mtime_ns  # noqa: PTH116 (on every request)
    except OSError:
        return 0

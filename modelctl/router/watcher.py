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
from modelctl.router.state import BackendState, State
from modelctl.runtimes.metrics import Load

QUICK_SECONDS = 0.02
SLOW_SECONDS = 1.0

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
        self._folder, self._read_version = str(paths.servers_dir()), 0

    def backend(self, name: str) -> Backend:
        return self._watches[name].backend

    def hurry(self, name: str) -> None:
        self._watches[name].hurry.set()

    async def run(self) -> None:
        while True:
            self.read_catalog()
            await asyncio.sleep(SLOW_SECONDS)

    def is_current(self) -> bool:
        """Tell whether the catalog was read after the last command that changed a server."""
        return self._read_version == _version(self._folder)

    def read_catalog(self) -> None:
        self._read_version = _version(self._folder)
        try:
            earlier, self.entries = self.entries, catalog.read_all()
        except Exception:  # one bad reading must not end the watch
            log.exception("Cannot read the servers' files")
            return
        for name in {*self._states, *self.entries}:
            saved = self.entries[name].saved if name in self.entries else None
            state = self._states.get(name) or self._begin_watching(name)
            if name in earlier and earlier[name].saved != saved:
                state = state.reset_backoff()  # the edit may have mended it
            on_demand, idle_stop = (saved.on_demand, saved.idle_seconds) if saved else (False, None)
            self._states[name] = state._replace(on_demand=on_demand, idle_stop=idle_stop)
            if name in self.entries:
                self.entries[name].models.extend(self._watches[name].adapters)
        self._changed()

    async def look(self, name: str) -> None:
        watch = self._watches[name]
        async with watch.looking:
            began = time.monotonic()
            served = watch.backend.serving
            seen, cause = await watch.backend.look()
            if watch.backend.serving is not served:
                watch.load, watch.adapters = None, []
            before = self._states[name]
            self._states[name] = before.seen(seen, began, cause)
        if seen not in (before.state, State.RESERVED):
            log.info("%s is %s", name, seen.name.lower())
        self._changed()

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
            if self._states[name].waiting_since is None:
                timer = asyncio.get_running_loop().call_later(SLOW_SECONDS, watch.hurry.set)
                await watch.hurry.wait()
                timer.cancel()
        del self._states[name], self._watches[name]

    async def _measure(self, name: str, watch: _Watch) -> None:
        """Ask the server itself, which alone knows of the requests that go straight to it."""
        if self._states[name].state is not State.READY:
            return
        watch.adapters = await watch.backend.adapters()
        if self._states[name].on_demand:
            began = time.monotonic()
            earlier, load = watch.load, await watch.backend.load()
            watch.load = load
            idle = (
                load is not None and load == (earlier or load) and not load.running + load.waiting
            )
            now = began if idle else time.monotonic()
            self._states[name] = self._states[name].measured(idle=idle, now=now)
            self._changed()


def _version(folder: str) -> int:
    try:
        return os.stat(folder).st_mtime_ns  # noqa: PTH116 (on every request)
    except OSError:
        return 0

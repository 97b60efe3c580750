"""Keeping the catalog and each server's state current: often while requests wait, else slowly."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from modelctl import paths
from modelctl.router import catalog, looking
from modelctl.router.backend import Backend, State
from modelctl.router.catalog import Entry
from modelctl.router.target import Target
from modelctl.runtimes.metrics import Load

QUICK_SECONDS = 0.02
SLOW_SECONDS = 1.0

log = logging.getLogger(__name__)


@dataclass
class _Watch:
    target: Target | None = None
    load: Load | None = None
    adapters: list[str] = field(default_factory=list)
    looking: asyncio.Lock = field(default_factory=asyncio.Lock)
    hurry: asyncio.Event = field(default_factory=asyncio.Event)
    task: "asyncio.Task[None] | None" = None


class Watcher:
    def __init__(self, backends: dict[str, Backend], changed: Callable[[], None]) -> None:
        self.entries: dict[str, Entry] = {}
        self._backends, self._changed = backends, changed
        self._watches: dict[str, _Watch] = {}
        self._folder, self._read_version = str(paths.servers_dir()), 0

    def target(self, name: str) -> Target | None:
        return self._watches[name].target if name in self._watches else None

    def hurry(self, name: str) -> None:
        self._watches[name].hurry.set()

    async def run(self) -> None:
        while True:
            self.read_catalog()
            await asyncio.sleep(SLOW_SECONDS)

    def is_current(self) -> bool:
        """Whether no command has added, changed or removed a server since the catalog was read."""
        return self._read_version == _version(self._folder)

    def read_catalog(self) -> None:
        self._read_version = _version(self._folder)
        try:
            earlier, self.entries = self.entries, catalog.read_all()
        except Exception:  # one bad reading must not end the watch
            log.exception("Cannot read the servers' files")
            return
        for name in {*self._backends, *self.entries}:
            saved = self.entries[name].saved if name in self.entries else None
            backend = self._backends.get(name) or self._begin_watching(name)
            if name in earlier and earlier[name].saved != saved:
                backend = backend.forgiven()  # the edit may have mended it
            on_demand, idle_stop = (saved.on_demand, saved.idle_seconds) if saved else (False, None)
            self._backends[name] = backend._replace(on_demand=on_demand, idle_stop=idle_stop)
            if name in self.entries:
                self.entries[name].models.extend(self._watches[name].adapters)
        self._changed()

    async def look(self, name: str) -> None:
        watch = self._watches[name]
        async with watch.looking:
            began = time.monotonic()
            known = watch.target.instance if watch.target else None
            seen = await asyncio.to_thread(looking.look, name, known)
            before = self._backends[name]
            if seen.instance is not known:
                watch.target = Target(seen.instance) if seen.instance else None
                watch.load, watch.adapters = None, []
            self._backends[name] = before.seen(seen.state, began, seen.cause)
        if seen.state not in (before.state, State.RESERVED):
            log.info("%s is %s", name, seen.state.name.lower())
        self._changed()

    def _begin_watching(self, name: str) -> Backend:
        watch = self._watches[name] = _Watch()
        watch.task = asyncio.create_task(self._keep_watching(name, watch))
        return Backend(name)

    async def _keep_watching(self, name: str, watch: _Watch) -> None:
        while name in self.entries or self._backends[name].in_use:
            watch.hurry.clear()
            try:
                await self.look(name)
                if self._backends[name].waiting_since is None:
                    await self._measure(name, watch)
            except Exception:
                log.exception("Cannot look at %s", name)
                await asyncio.sleep(SLOW_SECONDS)
            await asyncio.sleep(QUICK_SECONDS)
            if self._backends[name].waiting_since is None:
                timer = asyncio.get_running_loop().call_later(SLOW_SECONDS, watch.hurry.set)
                await watch.hurry.wait()
                timer.cancel()
        del self._backends[name], self._watches[name]

    async def _measure(self, name: str, watch: _Watch) -> None:
        """Only the server's own metrics show the requests that go straight to it."""
        backend = self._backends[name]
        if watch.target is None or backend.state is not State.READY:
            return
        instance = watch.target.instance
        if instance.launch.flags.get("enable-lora"):
            watch.adapters = await asyncio.to_thread(looking.listed_models, instance)
        if backend.on_demand:
            began = time.monotonic()
            earlier, load = watch.load, await asyncio.to_thread(looking.load_of, instance)
            watch.load = load
            idle = (
                load is not None and load == (earlier or load) and not load.running + load.waiting
            )
            now = began if idle else time.monotonic()
            self._backends[name] = self._backends[name].measured(idle=idle, now=now)
            self._changed()


def _version(folder: str) -> int:
    try:
        return os.stat(folder).st_mtime_ns  # noqa: PTH116 (on every request)
    except OSError:
        return 0

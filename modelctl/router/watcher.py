"""Keeping the catalog and each server's state current: often while requests wait, else slowly."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import cast

from modelctl import paths
from modelctl.errors import ModelctlError
from modelctl.router import aliases, catalog
from modelctl.router.aliases import Alias
from modelctl.router.backend import Backend, ManagedBackend
from modelctl.router.catalog import Entry
from modelctl.router.state import DOWN, BackendState, State
from modelctl.runtimes.metrics import Load
from modelctl.servers.definition.remote import Remote

QUICK_SECONDS = 0.02
SLOW_SECONDS = 1.0
ASLEEP_SECONDS = 120.0
"""How often a stopped server is looked at while none of its files change."""
UNWANTED_SECONDS = 10.0
"""How often a server's load is read while nothing could make the router stop it."""

log = logging.getLogger(__name__)


@dataclass
class _Watch:
    backend: Backend
    remote: Remote | None
    """The address that the backend was made for."""
    changed_at: float = field(default_factory=time.monotonic)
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
        self.aliases: dict[str, Alias] = {}
        self.members: dict[str, list[str]] = {}
        """What each alias opens to a key. Empty while their file cannot be read."""
        self._states, self._backend_for, self._changed = states, backend_for, changed
        self._watches: dict[str, _Watch] = {}
        self._stamps: dict[str, int] = {}
        self._read: set[str] = set()
        """The servers that have been read, those with no entry too."""
        self._files = [*map(str, (aliases.path(), paths.servers_dir(), paths.remotes_dir()))]
        self._read_versions: list[int] = []

    def backend(self, name: str) -> Backend:
        return self._watches[name].backend

    def managed(self, name: str) -> ManagedBackend:
        """Give the backend of an on-demand server, which is never a remote one."""
        return cast(ManagedBackend, self.backend(name))

    def hurry(self, name: str) -> None:
        self._watches[name].hurry.set()

    async def run(self) -> None:
        while True:
            if catalog.stamps() != self._stamps or not self.is_current():
                self.read_catalog()
            await asyncio.sleep(SLOW_SECONDS)

    def is_current(self) -> bool:
        """Tell whether the catalog was read after the last command that changed a name."""
        return self._read_versions == [*map(_version, self._files)]

    async def catch_up(self, names: Collection[str]) -> None:
        """Wait a moment for a look at those of these servers whose files have just changed."""
        deadline = time.monotonic() + SLOW_SECONDS
        while time.monotonic() < deadline and any(map(self._is_behind, names)):
            await asyncio.sleep(QUICK_SECONDS / 4)

    def read_catalog(self) -> None:
        """Read again the servers whose files have changed, and have them looked at."""
        versions, self._read_versions = self._read_versions, [*map(_version, self._files)]
        if versions[:1] != self._read_versions[:1]:
            self._read_aliases()
        try:
            stamps = catalog.stamps()
            names = catalog.names()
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
                self._watches[name].changed_at = time.monotonic()
                self.hurry(name)
        self.entries = {name: self.entries[name] for name in names if name in self.entries}
        self._changed()

    async def look(self, name: str) -> None:
        watch = self._watches[name]
        async with watch.looking:
            backend = watch.backend
            began, served, hung = time.monotonic(), backend.serving, backend.hang
            seen, cause = await backend.look()
            if backend is not watch.backend:  # its address changed meanwhile
                return
            if backend.serving is not served:
                watch.load, watch.adapters = None, []
            before = self._states[name]
            self._states[name] = before.seen(seen, began, cause)._replace(reported=backend.reported)
            if seen is not before.state or backend.serving is not served:
                # Before anything is decided: the command that stopped it may have edited it too.
                self._read_entry(name)
        if backend.hang and not hung:
            log.warning("%s", backend.hang)
        if seen not in (before.state, State.RESERVED):
            log.info("%s is %s", name, backend.reported if watch.remote else seen.name.lower())
        self._changed()

    def _is_behind(self, name: str) -> bool:
        return name in self._watches and self._states[name].seen_at < self._watches[name].changed_at

    def _read_aliases(self) -> None:
        try:
            self.aliases = aliases.load()
        except ModelctlError as error:
            self.members = {}  # the edit that broke it may have been meant to shut someone out
            log.warning("Aliases stay as they were, but no key follows one. %s", error.message)
        else:
            self.members = aliases.members_of(self.aliases)

    def _read_entry(self, name: str) -> None:
        earlier = self.entries.get(name)
        try:
            entry = catalog.read(name) if name in self._read else None
        except ModelctlError as error:
            log.warning("%s stays as it was. %s", name, error.message)
            return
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
        if entry and (watch := self._watches[name]).remote != entry.remote:
            watch.backend, watch.remote = self._backend_for(entry), entry.remote
            state = state.turned_away()  # until the new address has been looked at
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
        entry = self.entries[name]
        watch = self._watches[name] = _Watch(self._backend_for(entry), entry.remote)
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
                pause = ASLEEP_SECONDS if asleep and not watch.remote else SLOW_SECONDS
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
        if self._is_load_due(self._states[name]):
            began = time.monotonic()
            earlier, load = watch.load, await watch.backend.load()
            watch.load = load
            idle = load is not None and load == earlier and not load.running + load.waiting
            now = began if idle else time.monotonic()
            self._states[name] = self._states[name].measured(idle=idle, now=now)
            self._changed()

    def _is_load_due(self, state: BackendState) -> bool:
        if not state.may_be_stopped or state.in_flight:
            return False
        has_rival = any(other.on_demand and not other.present for other in self._states.values())
        is_old = time.monotonic() - state.measured_at >= UNWANTED_SECONDS
        return bool(state.idle_stop) or has_rival or is_old


def why_kept(name: str) -> str:
    return (
        f"{name} keeps stored responses in memory, so the router never stops it. "
        f"To lose them and free its room: modelctl stop {name}"
    )


def _version(path: str) -> int:
    try:
        stat = os.stat(path)  # noqa: PTH116 (on every request)
        return stat.st_ctime_ns + stat.st_ino + stat.st_size
    except OSError:
        return 0

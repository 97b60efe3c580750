"""`add`: checking a server and saving it, for a later start."""

from dataclasses import replace
from typing import NamedTuple

from modelctl.servers import locks
from modelctl.servers.definition import store
from modelctl.servers.definition.server import (
    LIVE_SETTINGS,
    Change,
    Server,
    differences,
    pending_changes,
)
from modelctl.servers.launch.keying import keyed
from modelctl.servers.launch.preflight import LaunchOptions
from modelctl.servers.live import neighbours
from modelctl.servers.live.status import process_status
from modelctl.servers.operations.outcome import Observer
from modelctl.servers.operations.starting import StartRequest, approve, save
from modelctl.supervisors import available_supervisor


class Added(NamedTuple):
    server: Server
    changes: list[Change]
    changed: bool


def add(request: StartRequest, observer: Observer, *, force: bool, dry_run: bool) -> Added:
    name, progress = request.name, observer.progress
    with locks.server(name, locks.LONG_WAIT_SECONDS, progress), locks.placement(progress):
        saved, server = request.definition()
        with_key = keyed(server, available_supervisor().name).server
        if saved is None or pending_changes(saved, with_key):
            server = _checked(saved, server, observer, force=force)
        if not dry_run:
            save(saved, server, request, observer)
    status = process_status(name)
    if status.active and status.server and pending_changes(status.server, server):
        observer.warn(f"It is running, so the changes wait for: modelctl restart {name}")
    return Added(
        server, differences(saved, server) if saved else [], saved != server and not dry_run
    )


def save_live_settings(request: StartRequest, observer: Observer) -> None:
    """For a `start` that found the server running: these take effect from its file."""
    given, unset = request.edits.scalars, [key.replace("-", "_") for key in request.edits.unset]
    if not any(key in given or key in unset for key in LIVE_SETTINGS):
        return
    with locks.server(request.name, locks.LONG_WAIT_SECONDS, observer.progress):
        wanted = request.definition()[1]
        live = {key: getattr(wanted, key) for key in LIVE_SETTINGS}
        store.save(replace(store.load(request.name), **live))


def _checked(saved: Server | None, server: Server, observer: Observer, *, force: bool) -> Server:
    """What runs now may have gone by the start, so its port, GPUs and memory do not count."""
    running = tuple(other.name for other in neighbours.present(besides=[server.name]))
    options = LaunchOptions(available_supervisor().name, force=force, dry_run=True, evicted=running)
    before = saved and replace(saved, port=None)
    pinned = approve(before, replace(server, port=None), options, observer).launch.server
    return replace(pinned, port=server.port or pinned.port, gpus=server.gpus)

"""`stop` and `remove`."""

import shutil
from contextlib import nullcontext

from modelctl import paths
from modelctl.errors import BadInput, Busy
from modelctl.servers import locks
from modelctl.servers.definition import store
from modelctl.servers.live.record import Launch
from modelctl.servers.live.status import Status, process_status
from modelctl.servers.operations import lifecycle
from modelctl.servers.operations.guard import DrainOptions, Guard
from modelctl.servers.operations.outcome import Observer
from modelctl.supervisors import available_supervisor
from modelctl.supervisors.detached import Foreground


def stop(name: str, drain: DrainOptions, observer: Observer) -> Status:
    """Returns how the server was found."""
    with locks.server(name, drain.lock_timeout, observer.progress):
        found = process_status(name)
        guard = Guard(found.launch, drain, observer) if found.launch and found.active else None
        if guard:
            guard.check_load()
        if not drain.dry_run:
            with guard.emptied(stopping=True) if guard else nullcontext():
                lifecycle.halt(name, observer.progress)
        return found


def remove(name: str, observer: Observer) -> None:
    with locks.server(name, DrainOptions().lock_timeout, observer.progress):
        found = process_status(name)
        if found.active:
            raise Busy(
                f"{name} is running.", f"Stop it first: modelctl stop {name}", code="running"
            )
        lifecycle.halt(name, observer.progress)
        store.delete(name)
        available_supervisor().forget(name)
        for folder in (paths.gate_dir(name), paths.compile_cache_dir(name), paths.state_dir(name)):
            shutil.rmtree(folder, ignore_errors=True)


def require_restartable(launch: Launch) -> None:
    if launch.supervisor == Foreground.name:
        raise BadInput(
            f"{launch.name} runs in the foreground of a `modelctl run`, which this would end.",
            f"Use `modelctl stop {launch.name} --wait`, then run it there again.",
            code="foreground",
        )

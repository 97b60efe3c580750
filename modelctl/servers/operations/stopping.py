"""`stop` and `remove`."""

import shutil
from contextlib import suppress
from pathlib import Path

from modelctl import paths
from modelctl.errors import BadInput, Busy
from modelctl.servers import locks
from modelctl.servers.definition import store
from modelctl.servers.definition.launch import Launch
from modelctl.servers.live import compiled, served
from modelctl.servers.live.instance import Unrecorded
from modelctl.servers.live.status import Status, observe
from modelctl.servers.operations import lifecycle, rollback
from modelctl.servers.operations.guard import DrainOptions, Guard
from modelctl.servers.operations.reporter import Reporter
from modelctl.servers.responses import ledgers
from modelctl.supervisors import ServerService, available_supervisor
from modelctl.supervisors.base import Foreground


def stop(name: str, drain: DrainOptions, reporter: Reporter) -> Status:
    """Stop a server under the guard, and return how it was found."""
    with locks.server(name, drain.lock_timeout, reporter.progress):
        found = observe(name)
        guard = Guard(name, drain, reporter)
        guard.check_load()
        if not drain.dry_run:
            if found.launch and found.state == "ready":
                served.remember(found.launch)
            with guard.emptied(stopping=True):
                rollback.call_off(name)
                lifecycle.halt(name, reporter.progress)
        return found


def remove(name: str, reporter: Reporter) -> None:
    """Delete a stopped server's file, state, unit and compiled kernels. Its usage is kept."""
    with locks.server(name, DrainOptions().lock_timeout, reporter.progress):
        found = observe(name)
        if found.active:
            raise Busy(
                f"{name} is running.", f"Stop it first: modelctl stop {name}", code="running"
            )
        lifecycle.halt(name, reporter.progress)
        ledgers.keep(name)
        store.delete(name)
        available_supervisor().forget(ServerService(name))
        compiled.clear(name)
        for folder in compiled.folders(name):
            with suppress(OSError):  # what is left in it is someone else's
                folder.rmdir()
        for folder in (paths.gate_dir(name), paths.state_dir(name)):
            _delete(folder)


def require_restartable(running: Status) -> Launch:
    """Return the launch of a running server, unless nothing could bring it back."""
    name, launch = running.name, running.launch
    if launch is None:
        raise Unrecorded(name, running.pid or 0)
    if launch.supervisor == Foreground.name:
        raise BadInput(
            f"{name} runs in the foreground of a `modelctl run`, which this would end.",
            f"Use `modelctl stop {name} --wait`, then run it there again.",
            code="foreground",
        )
    return launch


def _delete(folder: Path) -> None:
    """Delete a state folder. A link is followed only to this host's state under an earlier name."""
    if folder.resolve().is_relative_to(paths.host_state_dir().parent.resolve()):
        shutil.rmtree(folder.resolve(), ignore_errors=True)
    if folder.is_symlink():
        folder.unlink()
    else:
        shutil.rmtree(folder, ignore_errors=True)

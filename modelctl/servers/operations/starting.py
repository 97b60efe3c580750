"""The commands that launch a server, or save one for later: start, add, restart and run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

from modelctl.client import PROBE_SECONDS
from modelctl.errors import BadInput, NotReady
from modelctl.servers import locks
from modelctl.servers.definition import keys, store
from modelctl.servers.definition.edits import Edits, edited, redefined
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import (
    LIVE_SETTINGS,
    Change,
    Server,
    differences,
    pending_changes,
    settings,
)
from modelctl.servers.launch.keying import keyed, taking_over
from modelctl.servers.launch.prepare import LaunchOptions, Prepared, prepare
from modelctl.servers.live import neighbours
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.status import Depth, Status, observe
from modelctl.servers.operations import container, lifecycle, runner
from modelctl.servers.operations.apply import relaunch
from modelctl.servers.operations.guard import DrainOptions, Guard
from modelctl.servers.operations.lifecycle import StartFailed
from modelctl.servers.operations.reporter import Outcome, Reporter
from modelctl.servers.operations.saving import Saved, save_changes
from modelctl.servers.operations.stopping import require_restartable
from modelctl.supervisors import ServerService, available_supervisor, supervisor_named
from modelctl.supervisors.base import Foreground


@dataclass(frozen=True)
class StartRequest:
    """A server as a command line names it. With a model, the line describes it afresh."""

    name: str
    edits: Edits

    def definition(self) -> tuple[Server | None, Server]:
        """As it is saved, and as it is to be."""
        model = self.edits.scalars.get("model")
        if model and not store.path_of(self.name).exists():
            return None, edited(Server(self.name, model, self.edits.scalars["runtime"]), self.edits)
        saved = store.load(self.name)
        if model is None:
            return saved, edited(saved, self.edits)
        if model != saved.model:
            raise BadInput(
                f"The server {self.name} already exists, and serves {saved.model}.",
                f"Choose another --name, or: modelctl restart {self.name} --model {model}",
                code="name-taken",
            )
        return saved, redefined(saved, self.edits)


def start(
    request: StartRequest, reporter: Reporter, *, force: bool, dry_run: bool, wait: bool
) -> Outcome:
    name, progress = request.name, reporter.progress
    with locks.server(name, locks.LONG_WAIT_SECONDS, progress):
        lifecycle.await_interrupted_stop(name, progress)
        if instance := Instance.of(name):
            launch, changed = instance.launch, False
            if _is_ready_as_requested(launch, request, reporter) or dry_run:
                return Outcome(launch, changed, ready=not dry_run, pid=instance.pid)
        else:
            changed = True
            saved, server = request.definition()
            options = LaunchOptions(available_supervisor().name, force=force, dry_run=dry_run)
            if server.image and not dry_run:
                keyed(server, options.supervisor)  # a refusal should not wait for a long pull
                container.fetch_image(server, progress)
            with locks.placement(progress):
                prepared = approve(saved, server, options, reporter)
                launch = prepared.launch
                if dry_run:
                    return Outcome(launch, changed=False)
                install(prepared, reporter)
                save(saved, launch.server, request, reporter)
                instance = lifecycle.spawn(launch, progress)
    if instance and not wait:
        return Outcome(launch, changed, pid=instance.pid)
    return replace(_await_unlocked(launch, instance, progress), changed=changed)


def run_in_foreground(name: str, reporter: Reporter, *, force: bool) -> NoReturn:
    """Become the server. Its file is not written: it may be read-only, and a job's GPUs vary."""
    progress = reporter.progress
    with locks.server(name, locks.LONG_WAIT_SECONDS, progress), locks.placement(progress):
        runner.require_stopped(name)
        options = LaunchOptions(Foreground.name, force=force)
        prepared = approve(None, store.load(name), options, reporter)
        install(prepared, reporter)
        lifecycle.halt(name, progress)
        prepared.launch.save()
        runner.claim(prepared.launch)
    runner.exec_runtime(prepared.launch, echo=True)


def approve(
    before: Server | None, server: Server, options: LaunchOptions, reporter: Reporter
) -> Prepared:
    """Make every check that can be made before a launch, and show what will change."""
    prepared = prepare(server, options, reporter.progress)
    reporter.prepared(prepared, differences(before, server) if before else [])
    if prepared.refusal and not options.force:
        raise prepared.refusal
    return prepared


def install(prepared: Prepared, reporter: Reporter) -> None:
    """Put in place the files that a launch needs. A running server is not disturbed."""
    supervisor = supervisor_named(prepared.launch.supervisor)
    if prepared.bundle:
        prepared.bundle.install()
    supervisor.prepare(ServerService(prepared.launch.name))
    for caveat in supervisor.caveats():
        reporter.warn(caveat)


def save(
    saved: Server | None, server: Server, request: StartRequest | None, reporter: Reporter
) -> Saved:
    """Write to the server's file what has changed since it was read as `saved`."""
    if saved and request and "model" in request.edits.scalars:
        _back_up(saved, server, reporter)
    written = save_changes(saved, server)
    _warn_of_pending(server.name, pending_changes(server, written.after), reporter)
    return written


def _back_up(saved: Server, server: Server, reporter: Reporter) -> None:
    """Keep the files of a server that a pasted line describes afresh, if any setting is lost."""
    old, new, blank = map(settings, (saved, server, Server(saved.name, saved.model, saved.runtime)))
    lost = [key for key, value in old.items() if value not in (new.get(key), blank.get(key))]
    if not lost:
        return
    copy = store.keep_copy(server.name)
    if left_out := [key for key in lost if new.get(key) == blank.get(key)]:
        reporter.warn(f"This line leaves out {', '.join(left_out)}. The old file is at {copy}")


def _is_ready_as_requested(launch: Launch, request: StartRequest, reporter: Reporter) -> bool:
    name = launch.name
    if changes := pending_changes(launch.server, edited(launch.server, request.edits)):
        raise BadInput(
            f"{name} is already running, with another {_listed(changes)}.",
            f"To change it, give the same flags to: modelctl restart {name}",
            code="already-running",
        )
    status = observe(name, Depth.ENGINE, timeout=PROBE_SECONDS)
    if status.state == "unhealthy" and status.problem:
        raise NotReady(
            f"{name} is running, but unhealthy. {status.problem.message}", status.problem.hint
        )
    _warn_of_pending(name, status.pending, reporter)
    return status.state == "ready"


def _await_unlocked(launch: Launch, instance: Instance | None, progress: locks.Progress) -> Outcome:
    """Wait for a load without the lock, so that `stop` can end it."""
    try:
        return lifecycle.await_ready(launch, instance, progress)
    except StartFailed:
        with locks.server(launch.name, locks.LONG_WAIT_SECONDS, progress):
            if Instance.last(launch.name) == instance:
                lifecycle.give_up(launch.name, progress)
        raise


def _warn_of_pending(name: str, changes: list[Change], reporter: Reporter) -> None:
    if changes:
        reporter.warn(f"Edits to {_listed(changes)} wait for: modelctl restart {name}")


def _listed(changes: list[Change]) -> str:
    return ", ".join(change.setting for change in changes)


def restart(name: str, edits: Edits, drain: DrainOptions, reporter: Reporter) -> Outcome:
    with locks.server(name, drain.lock_timeout, reporter.progress):
        old, saved = observe(name), store.load(name)
        before = old.launch.server if old.launch and old.active else saved
        earlier_env = old.launch.shell_env if old.launch else {}
        options = replace(_launch_options(old, drain), earlier_env=earlier_env)
        prepared = approve(before, edited(saved, edits), options, reporter)
        return _replace(
            old, prepared, lambda new: save(saved, new, None, reporter), drain, reporter
        )


def swap(request: StartRequest, old_name: str, drain: DrainOptions, reporter: Reporter) -> Outcome:
    if request.name == old_name:
        hint = f"Give the new server a --name of its own, or: modelctl restart {old_name}"
        raise BadInput(f"{old_name} cannot replace itself.", hint)
    with locks.servers([request.name, old_name], drain.lock_timeout, reporter.progress):
        old = observe(old_name)
        options = _launch_options(old, drain)
        if options.leaving is None:
            raise NotReady(f"{old_name} is not running.", "Leave out --replace.")
        if observe(request.name).active:
            raise BadInput(f"{request.name} is already running.", f"modelctl stop {old_name}")
        saved, server = request.definition()
        server = replace(server, port=server.port or options.leaving.server.port)
        if not any(keys.is_named(setting, server) for setting in request.edits.unset):
            server = taking_over(server, options.leaving, reporter.warn)
        prepared = approve(saved, server, options, reporter)
        return _replace(
            old, prepared, lambda new: save(saved, new, request, reporter), drain, reporter
        )


def _launch_options(old: Status, drain: DrainOptions) -> LaunchOptions:
    leaving = require_restartable(old) if old.active else None
    return LaunchOptions(available_supervisor().name, leaving, drain.force, drain.dry_run)


def _replace(
    old: Status,
    prepared: Prepared,
    keep: Callable[[Server], Saved],
    drain: DrainOptions,
    reporter: Reporter,
) -> Outcome:
    new, guard = prepared.launch, Guard(old.name, drain, reporter)
    guard.check_load()
    if drain.dry_run:
        return Outcome(new, changed=False, pid=old.pid)
    install(prepared, reporter)
    return relaunch(old, new, guard, reporter, save=lambda: keep(new.server))


class Added(NamedTuple):
    server: Server
    changes: list[Change]
    changed: bool


def add(request: StartRequest, reporter: Reporter, *, force: bool, dry_run: bool) -> Added:
    name, progress = request.name, reporter.progress
    with locks.server(name, locks.LONG_WAIT_SECONDS, progress), locks.placement(progress):
        saved, server = request.definition()
        with_key = keyed(server, available_supervisor().name).server
        if saved is None or pending_changes(saved, with_key):
            server = _checked(saved, server, reporter, force=force)
        if not dry_run:
            save(saved, server, request, reporter)
    status = observe(name)
    if status.active and status.server and pending_changes(status.server, server):
        reporter.warn(f"It is running, so the changes wait for: modelctl restart {name}")
    return Added(
        server, differences(saved, server) if saved else [], saved != server and not dry_run
    )


def save_live_settings(request: StartRequest, reporter: Reporter) -> None:
    """For a `start` that found the server running: these take effect from its file."""
    given, unset = request.edits.scalars, [key.replace("-", "_") for key in request.edits.unset]
    if not any(key in given or key in unset for key in LIVE_SETTINGS):
        return
    with locks.server(request.name, locks.LONG_WAIT_SECONDS, reporter.progress):
        wanted = request.definition()[1]
        live = {key: getattr(wanted, key) for key in LIVE_SETTINGS}
        store.save(replace(store.load(request.name), **live))


def _checked(saved: Server | None, server: Server, reporter: Reporter, *, force: bool) -> Server:
    """What runs now may have gone by the start, so its port, GPUs and memory do not count."""
    running = tuple(other.name for other in neighbours.present(besides=[server.name]))
    options = LaunchOptions(available_supervisor().name, force=force, dry_run=True, evicted=running)
    before = saved and replace(saved, port=None)
    pinned = approve(before, replace(server, port=None), options, reporter).launch.server
    return replace(pinned, port=server.port or pinned.port, gpus=server.gpus)

"""`start` and the foreground `run`: launching a server that is not running."""

from dataclasses import dataclass, replace
from typing import NoReturn

from modelctl.errors import BadInput, NotReady
from modelctl.servers import locks
from modelctl.servers.definition import store
from modelctl.servers.definition.edits import Edits, edited, redefined
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import (
    Change,
    Server,
    differences,
    pending_changes,
    settings,
)
from modelctl.servers.launch.keying import keyed
from modelctl.servers.launch.preflight import LaunchOptions, Prepared, prepare
from modelctl.servers.live.client import PROBE_SECONDS
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.status import probed_status
from modelctl.servers.operations import container, lifecycle, runner
from modelctl.servers.operations.lifecycle import StartFailed
from modelctl.servers.operations.outcome import Observer, Outcome
from modelctl.servers.operations.saving import Saved, save_changes
from modelctl.supervisors import available_supervisor, supervisor_named
from modelctl.supervisors.detached import Foreground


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
    request: StartRequest, observer: Observer, *, force: bool, dry_run: bool, wait: bool
) -> Outcome:
    name, progress = request.name, observer.progress
    with locks.server(name, locks.LONG_WAIT_SECONDS, progress):
        lifecycle.await_interrupted_stop(name, progress)
        if instance := Instance.of(name):
            launch, changed = instance.launch, False
            if _is_ready_as_requested(launch, request, observer) or dry_run:
                return Outcome(launch, changed, ready=not dry_run, pid=instance.pid)
        else:
            changed = True
            saved, server = request.definition()
            options = LaunchOptions(available_supervisor().name, force=force, dry_run=dry_run)
            if server.image and not dry_run:
                keyed(server, options.supervisor)  # a refusal should not wait for a long pull
                container.fetch_image(server, progress)
            with locks.placement(progress):
                prepared = approve(saved, server, options, observer)
                launch = prepared.launch
                if dry_run:
                    return Outcome(launch, changed=False)
                install(prepared, observer)
                save(saved, launch.server, request, observer)
                instance = lifecycle.spawn(launch, progress)
    if instance and not wait:
        return Outcome(launch, changed, pid=instance.pid)
    return replace(_await_unlocked(launch, instance, progress), changed=changed)


def run_in_foreground(name: str, observer: Observer, *, force: bool) -> NoReturn:
    """Become the server. Its file is not written: it may be read-only, and a job's GPUs vary."""
    progress = observer.progress
    with locks.server(name, locks.LONG_WAIT_SECONDS, progress), locks.placement(progress):
        runner.require_stopped(name)
        options = LaunchOptions(Foreground.name, force=force)
        prepared = approve(None, store.load(name), options, observer)
        install(prepared, observer)
        lifecycle.halt(name, progress)
        prepared.launch.save()
        runner.claim(prepared.launch)
    runner.exec_runtime(prepared.launch, echo=True)


def approve(
    before: Server | None, server: Server, options: LaunchOptions, observer: Observer
) -> Prepared:
    """Make every check that can be made before a launch, and show what will change."""
    prepared = prepare(server, options, observer.progress)
    observer.prepared(prepared, differences(before, server) if before else [])
    if prepared.refusal and not options.force:
        raise prepared.refusal
    return prepared


def install(prepared: Prepared, observer: Observer) -> None:
    """Put in place the files that a launch needs. A running server is not disturbed."""
    supervisor = supervisor_named(prepared.launch.supervisor)
    if prepared.bundle:
        prepared.bundle.install()
    supervisor.prepare(prepared.launch.name)
    for caveat in supervisor.caveats():
        observer.warn(caveat)


def save(
    saved: Server | None, server: Server, request: StartRequest | None, observer: Observer
) -> Saved:
    """Write to the server's file what has changed since it was read as `saved`."""
    if saved and request and "model" in request.edits.scalars:
        _back_up(saved, server, observer)
    written = save_changes(saved, server)
    _warn_of_pending(server.name, pending_changes(server, written.after), observer)
    return written


def _back_up(saved: Server, server: Server, observer: Observer) -> None:
    """Keep the files of a server that a pasted line describes afresh, if any setting is lost."""
    old, new, blank = map(settings, (saved, server, Server(saved.name, saved.model, saved.runtime)))
    lost = [key for key, value in old.items() if value not in (new.get(key), blank.get(key))]
    if not lost:
        return
    copy = store.keep_copy(server.name)
    if left_out := [key for key in lost if new.get(key) == blank.get(key)]:
        observer.warn(f"This line leaves out {', '.join(left_out)}. The old file is at {copy}")


def _is_ready_as_requested(launch: Launch, request: StartRequest, observer: Observer) -> bool:
    name = launch.name
    if changes := pending_changes(launch.server, edited(launch.server, request.edits)):
        raise BadInput(
            f"{name} is already running, with another {_listed(changes)}.",
            f"To change it, give the same flags to: modelctl restart {name}",
            code="already-running",
        )
    status = probed_status(name, PROBE_SECONDS)
    if status.state == "unhealthy" and status.problem:
        raise NotReady(
            f"{name} is running, but unhealthy. {status.problem.message}", status.problem.hint
        )
    _warn_of_pending(name, status.pending, observer)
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


def _warn_of_pending(name: str, changes: list[Change], observer: Observer) -> None:
    if changes:
        observer.warn(f"Edits to {_listed(changes)} wait for: modelctl restart {name}")


def _listed(changes: list[Change]) -> str:
    return ", ".join(change.setting for change in changes)

"""`start` and the foreground `run`: launching a server that is not running."""

from dataclasses import dataclass, replace
from typing import NoReturn

from modelctl.errors import BadInput, NotReady
from modelctl.servers import locks
from modelctl.servers.definition import store
from modelctl.servers.definition.edits import Edits, edited, redefined
from modelctl.servers.definition.server import Change, Server, differences, pending_changes
from modelctl.servers.launch.preflight import LaunchOptions, Prepared, prepare
from modelctl.servers.live import record
from modelctl.servers.live.client import PROBE_SECONDS
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.record import Launch
from modelctl.servers.live.status import probed_status
from modelctl.servers.operations import container, keys, lifecycle, runner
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
            runtime = self.edits.scalars["runtime"]
            new = Server(self.name, model, runtime)
            return None, edited(new, keys.for_file(self.edits, new))
        saved = store.load(self.name)
        edits = keys.for_file(self.edits, saved)
        if model is None:
            return saved, edited(saved, edits)
        if model != saved.model:
            raise BadInput(
                f"The server {self.name} already exists, and serves {saved.model}.",
                f"Choose another --name, or: modelctl restart {self.name} --model {model}",
                code="name-taken",
            )
        return saved, redefined(saved, edits)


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
            if server.image and not dry_run:
                container.fetch_image(server, progress)
            with locks.placement(progress):
                options = LaunchOptions(available_supervisor().name, force=force, dry_run=dry_run)
                server, options = keys.kept(server, request.edits, options, observer)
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
        server = store.load(name)
        options = LaunchOptions(Foreground.name, force=force)
        server, options = keys.kept(server, Edits(), options, observer)
        prepared = approve(None, server, options, observer)
        install(prepared, observer)
        lifecycle.halt(name, progress)
        record.write(prepared.launch)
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
    redefines = request and "model" in request.edits.scalars
    if saved and redefines and saved.flags.keys() - server.flags.keys():
        copy = store.keep_copy(server.name)
        observer.warn(f"This line leaves out flags that were saved. The old file is at {copy}")
    written = save_changes(saved, server)
    if request:
        keys.note_removal(server, request.edits)
    _warn_of_pending(server.name, pending_changes(server, written.after), observer)
    return written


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
            f"{name} is running, but unhealthy. {status.problem.cause}", status.problem.fix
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

"""The commands that launch a server, or save one for later: start, restart and their kin."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, wraps
from typing import Concatenate, NamedTuple, NoReturn, ParamSpec, TypeVar

from modelctl.client import PROBE_SECONDS
from modelctl.errors import BadInput, NotReady
from modelctl.servers import locks
from modelctl.servers.definition import keys, store
from modelctl.servers.definition.edits import StartRequest, define, edited
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import (
    LIVE_SETTINGS,
    Change,
    Server,
    differences,
    pending_changes,
    settings,
)
from modelctl.servers.definition.store import Saved
from modelctl.servers.launch import placement
from modelctl.servers.launch.downloads import NotDownloaded, held_to, require_downloaded
from modelctl.servers.launch.keying import keyed, taking_over
from modelctl.servers.launch.prepare import LaunchOptions, Prepared, prepare
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.status import Depth, Status, observe
from modelctl.servers.operations import earlier, lifecycle, runner
from modelctl.servers.operations.apply import apply
from modelctl.servers.operations.guard import DrainOptions, Guard
from modelctl.servers.operations.lifecycle import StartFailed
from modelctl.servers.operations.reporter import Outcome, Reporter
from modelctl.servers.operations.stopping import require_restartable
from modelctl.supervisors import available_supervisor, supervisor_named
from modelctl.supervisors.base import Foreground

_Subject = TypeVar("_Subject")
_Result = TypeVar("_Result")
_Rest = ParamSpec("_Rest")


class Added(NamedTuple):
    """What `add` saved, and how that differs from what was saved before."""

    server: Server
    changes: list[Change]
    changed: bool


def _downloading_first(
    operation: Callable[Concatenate[_Subject, Reporter, _Rest], _Result],
) -> Callable[Concatenate[_Subject, Reporter, _Rest], _Result]:
    """Download what an operation finds missing, and begin it afresh.

    A download can take hours, so it holds no lock, port or GPU, and has stopped nothing.
    """

    @wraps(operation)
    def run(
        subject: _Subject, reporter: Reporter, /, *args: _Rest.args, **kwargs: _Rest.kwargs
    ) -> _Result:
        try:
            return operation(subject, reporter, *args, **kwargs)
        except NotDownloaded as error:
            missing = error
        missing.fetch(reporter.downloading)
        return operation(subject, reporter, *args, **kwargs)

    return run


@_downloading_first
def start(
    request: StartRequest, reporter: Reporter, *, force: bool, dry_run: bool, wait: bool
) -> Outcome:
    """Launch a server unless it is running, and wait until it serves."""
    name, progress = request.name, reporter.progress
    with locks.server(name, locks.LONG_WAIT_SECONDS, progress):
        lifecycle.await_interrupted_stop(name, progress)
        if instance := Instance.of(name):
            outcome = Outcome(instance.launch, changed=False, pid=instance.pid)
            is_ready = _is_ready_as_requested(instance.launch, request, reporter)
            if dry_run:
                return outcome
            _save_live_settings(request)
            if is_ready:
                return replace(outcome, ready=True)
        else:
            saved, server = define(request)
            options = LaunchOptions(
                available_supervisor().name, force=force, dry_run=dry_run, fit=request.edits.fit
            )
            with _approved(saved, server, options, reporter) as prepared:
                if dry_run:
                    return Outcome(prepared.launch, changed=False)
                outcome = apply(prepared, reporter, save=partial(_save, saved, request, reporter))
            instance = Instance.last(name)
    if instance and not wait:
        return outcome
    return replace(_await_unlocked(outcome.launch, instance, progress), changed=outcome.changed)


@_downloading_first
def run_in_foreground(name: str, reporter: Reporter, *, force: bool) -> NoReturn:
    """Become the server. Its file is not written: it may be read-only, and a job's GPUs vary."""
    with locks.server(name, locks.LONG_WAIT_SECONDS, reporter.progress):
        runner.require_stopped(name)
        options = LaunchOptions(Foreground.name, force=force)
        with _approved(None, store.load(name), options, reporter) as prepared:
            apply(prepared, reporter)
    runner.exec_runtime(prepared.launch, echo=True)


@_downloading_first
def restart(request: StartRequest, reporter: Reporter, drain: DrainOptions) -> Outcome:
    """Launch a server from its file and these edits, in the place of any launch that it has."""
    with locks.server(request.name, drain.lock_timeout, reporter.progress):
        old, saved = observe(request.name), store.load(request.name)
        before = old.launch.server if old.launch and old.active else saved
        earlier_env = old.launch.shell_env if old.launch else {}
        options = replace(_replacing(old, drain), earlier_env=earlier_env, fit=request.edits.fit)
        save = partial(_save, saved, None, reporter)
        with _approved(before, edited(saved, request.edits), options, reporter) as prepared:
            return _take_place(old, prepared, save, drain, reporter)


@_downloading_first
def roll_back(name: str, reporter: Reporter, drain: DrainOptions) -> Outcome:
    """Launch a server as it last served before its present settings, and put its file back."""
    with locks.server(name, drain.lock_timeout, reporter.progress):
        old = observe(name)
        back = earlier.launch_before(old, reporter.warn)
        options = replace(
            _replacing(old, drain), earlier_env=back.launch.shell_env, earlier_commit=back.commit
        )
        with _approved(back.present, back.wanted(options), options, reporter) as prepared:
            back.compare(prepared.launch, reporter.warn)
            save = partial(back.save, warn=reporter.warn)
            return _take_place(old, prepared, save, drain, reporter)


@_downloading_first
def swap(request: StartRequest, reporter: Reporter, old_name: str, drain: DrainOptions) -> Outcome:
    """Launch a server in the place of another, whose port and keys it takes if it has none."""
    if request.name == old_name:
        hint = f"Give the new server a --name of its own, or: modelctl restart {old_name}"
        raise BadInput(f"{old_name} cannot replace itself.", hint)
    with locks.servers([request.name, old_name], drain.lock_timeout, reporter.progress):
        old = observe(old_name)
        options = replace(_replacing(old, drain), fit=request.edits.fit)
        if options.leaving is None:
            raise NotReady(f"{old_name} is not running.", "Leave out --replace.")
        if observe(request.name).active:
            raise BadInput(f"{request.name} is already running.", f"modelctl stop {old_name}")
        saved, server = define(request)
        server = replace(server, port=server.port or options.leaving.server.port)
        if not any(keys.is_named(setting, server) for setting in request.edits.unset):
            server = taking_over(server, options.leaving, reporter.warn)
        save = partial(_save, saved, request, reporter)
        with _approved(saved, server, options, reporter) as prepared:
            return _take_place(old, prepared, save, drain, reporter)


def add(request: StartRequest, reporter: Reporter, *, force: bool, dry_run: bool) -> Added:
    """Check a server and save it, for a later start."""
    name, progress = request.name, reporter.progress
    # It reserves nothing, so only the placement lock keeps two of these from saving one port.
    with locks.server(name, locks.LONG_WAIT_SECONDS, progress), locks.placement(progress):
        saved, server = define(request)
        fit = request.edits.fit
        if (
            saved is None
            or fit
            or pending_changes(saved, keyed(server, available_supervisor().name).server)
        ):
            server = _checked_for_later(saved, server, reporter, force=force, fit=fit)
        if not dry_run:
            _save(saved, request, reporter, server)
    status = observe(name)
    if status.active and status.server and pending_changes(status.server, server):
        reporter.warn(f"It is running, so the changes wait for: modelctl restart {name}")
    changes = differences(saved, server) if saved else []
    return Added(server, changes, saved != server and not dry_run)


@contextmanager
def _approved(
    before: Server | None, wanted: Server | Launch, options: LaunchOptions, reporter: Reporter
) -> Iterator[Prepared]:
    """Prepare a launch, show its plan and what will change, and only then raise any refusal."""
    server = wanted.server if isinstance(wanted, Launch) else wanted
    with prepare(wanted, options, reporter.progress) as prepared:
        if not options.dry_run and (options.force or not prepared.refusal):
            shell_env = prepared.launch.shell_env
            as_loaded = held_to(options.earlier_commit, server, shell_env)
            doubts = require_downloaded(as_loaded, shell_env, replacing=options.replacing)
            prepared.warnings.extend(doubts)
        fitted = replace(server, flags=prepared.launch.server.flags)
        reporter.prepared(prepared, differences(before, fitted) if before else [])
        if prepared.refusal and not options.force:
            raise prepared.refusal
        if not options.dry_run:
            for caveat in supervisor_named(options.supervisor).caveats():
                reporter.warn(caveat)
        yield prepared


def _checked_for_later(
    saved: Server | None, server: Server, reporter: Reporter, *, force: bool, fit: bool
) -> Server:
    """Check a server as if it were alone, since what runs now may have gone by its start."""
    others = tuple(claim.name for claim in placement.claims(besides=[server.name]))
    options = LaunchOptions(
        available_supervisor().name, force=force, dry_run=True, evicted=others, fit=fit
    )
    before = saved and replace(saved, port=None)
    with _approved(before, replace(server, port=None), options, reporter) as prepared:
        pinned = prepared.launch.server
    return replace(pinned, port=server.port or pinned.port, gpus=server.gpus)


def _replacing(old: Status, drain: DrainOptions) -> LaunchOptions:
    leaving = require_restartable(old) if old.active else None
    return LaunchOptions(available_supervisor().name, leaving, drain.force, drain.dry_run)


def _take_place(
    old: Status,
    prepared: Prepared,
    save: Callable[[Server], Saved],
    drain: DrainOptions,
    reporter: Reporter,
) -> Outcome:
    guard = Guard(old.name, drain, reporter)
    guard.check_load()
    if drain.dry_run:
        return Outcome(prepared.launch, changed=False, pid=old.pid)
    return apply(prepared, reporter, save=save, replacing=guard)


def _save(
    saved: Server | None, request: StartRequest | None, reporter: Reporter, server: Server
) -> Saved:
    """Write to the server's file what has changed since it was read as `saved`."""
    if saved and request and "model" in request.edits.scalars:
        _back_up(saved, server, reporter)
    written = store.save_changes(saved, server)
    _warn_of_pending(server.name, pending_changes(server, written.after), reporter)
    return written


def _save_live_settings(request: StartRequest) -> None:
    """Save the settings that a running server takes from its file, with no restart."""
    named = {*request.edits.scalars, *(key.replace("-", "_") for key in request.edits.unset)}
    if named.intersection(LIVE_SETTINGS):
        wanted = define(request)[1]
        live = {key: getattr(wanted, key) for key in LIVE_SETTINGS}
        store.save(replace(store.load(request.name), **live))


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

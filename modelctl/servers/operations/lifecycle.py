"""Bringing one launch up and taking it down. The callers hold the server's lock."""

import time
from contextlib import nullcontext, suppress
from dataclasses import replace

from modelctl.client import PROBE_SECONDS, ProbeError, Refused
from modelctl.errors import ModelctlError, NotReady
from modelctl.servers.definition.launch import Launch
from modelctl.servers.launch.environment import load_seconds
from modelctl.servers.launch.measurements import MemoryWatch
from modelctl.servers.live import failure, gpus, logfile, neighbours, record, served
from modelctl.servers.live.instance import STOP_SECONDS, Instance, pids_of
from modelctl.servers.live.status import Depth, observe
from modelctl.servers.locks import Progress
from modelctl.servers.operations import runner
from modelctl.servers.operations.reporter import Outcome
from modelctl.supervisors import (
    ServerService,
    containers,
    processes,
    supervisor_named,
    supervisor_running,
)
from modelctl.supervisors.base import Foreground
from modelctl.supervisors.engine import Engine, EngineError
from modelctl.wording import duration

_POLL_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2
_WATCHDOG_SECONDS = 3.0
"""How long a stop waits for the server's watchdog to notice, and leave."""


class StartFailed(ModelctlError):
    """The process ended, or will never serve."""


class Unconfirmed(NotReady):
    """It listens but answers too slowly to tell. It may be serving, so it is left running."""


def spawn(launch: Launch, progress: Progress) -> Instance | None:
    """Record a launch and have its supervisor run it. None if it ended before it could be seen."""
    name, supervisor = launch.name, supervisor_named(launch.supervisor)
    halt(name, progress)  # a failed invocation may have left workers
    launch.save()
    if launch.supervisor == Foreground.name:  # this very process is about to become the runtime
        runner.claim(launch)
        return Instance.last(name)
    logfile.rotate(name)
    unit_takes_its_turn = launch.supervisor == "systemd"
    with nullcontext() if unit_takes_its_turn else neighbours.turn_to_load(launch, progress):
        supervisor.start(ServerService(name))
    return await_process(launch, progress)


def await_process(launch: Launch, progress: Progress) -> Instance | None:
    """Wait until the supervisor has made the launch's process, or has given up."""
    name, supervisor = launch.name, supervisor_named(launch.supervisor)
    while not Instance.last(name) and supervisor.state_of(ServerService(name)).state == "spawning":
        progress(f"Waiting for {launch.supervisor} to start {name}")
        time.sleep(_POLL_SECONDS)
    return Instance.last(name)


def await_ready(launch: Launch, instance: Instance | None, progress: Progress) -> Outcome:
    """Wait until it serves its model, or until a headless rank asks for its head."""
    phases: dict[str, float] = {}
    began = checked = time.monotonic()
    limit = load_seconds(launch.server, launch.env)
    memory = MemoryWatch(launch)
    while instance and instance.alive():
        memory.look()
        now, current = time.monotonic(), instance.phase()
        phases[current] = phases.get(current, 0) + now - checked
        checked, problem = now, None
        awaited = _awaited_ranks(launch) if current in ("import", "join") else None
        progress(f"Starting {launch.name}: {awaited or current} ({duration(now - began)})")
        if launch.endpoint is None:
            if current != "import":
                return Outcome(launch, True, pid=instance.pid)
        else:
            status = observe(launch.name, Depth.PORT, timeout=PROBE_SECONDS)
            problem = status.probe_error
            if status.state == "ready":
                served.remember(launch)
                ServerService(launch.name).restart_mark.set()
                ready = Outcome(launch, True, ready=True, pid=instance.pid, phases=phases)
                return replace(ready, warnings=memory.finish())
            if isinstance(problem, Refused):
                message = f"{launch.name} listens, but {problem.message}."
                raise StartFailed(message, f"modelctl logs {launch.name}", code=problem.code)
        if now - began > limit:
            raise _overdue(launch.name, limit, awaited or current, problem)
        # Nobody notices a pause that is a small part of the wait so far.
        pause = min((now - began) / (10 if awaited else 100), _LONGEST_PAUSE_SECONDS)
        time.sleep(max(pause, 2 * _POLL_SECONDS))
    if instance and _was_stopped(instance):
        raise NotReady(f"Another command stopped {launch.name} while it was starting.")
    logfile.await_last_words(launch.name)
    memory.finish()  # A cache that was too small is worth remembering.
    detail = supervisor_named(launch.supervisor).state_of(ServerService(launch.name)).detail
    cause = failure.diagnose(launch, detail)
    raise StartFailed(
        f"{launch.name} failed to start. {cause.message}", cause.hint, code=cause.code
    )


def bring_up(launch: Launch, progress: Progress) -> Outcome:
    """Start a launch and wait until it serves. One that fails is stopped."""
    try:
        return await_ready(launch, spawn(launch, progress), progress)
    except StartFailed:
        give_up(launch.name, progress)
        raise


def give_up(name: str, progress: Progress) -> None:
    """Stop a launch that never served and mark it failed, so that nothing restarts it."""
    halt(name, progress)
    failure.mark(name)


def halt(name: str, progress: Progress) -> None:
    """End whatever is left of a server, with or without its record, and free its GPU memory."""
    record.mend(name)
    launch, group = record.read_if_sound(name), processes.group_of(name)
    if launch or group:
        progress(f"Stopping {name}")
    pids, restart_mark = pids_of(name), ServerService(name).restart_mark
    restart_mark.clear()
    with suppress(OSError):
        processes.stopping_mark(name).touch()
    if launch and group:
        instance = Instance(launch, group)
        instance.stop(instance.stop_timeout)
    else:  # its unit may be about to start it
        supervisor = supervisor_named(launch.supervisor) if launch else supervisor_running(name)
        supervisor.stop(ServerService(name), STOP_SECONDS)
    with suppress(OSError):
        processes.stopping_mark(name).unlink()
    if survivors := pids_of(name):
        message = f"Pid {min(survivors)} of {name} survived SIGKILL, so it is stuck in the kernel."
        raise ModelctlError(message, "See `dmesg` for a GPU or file system fault.", code="stuck")
    if launch and launch.server.image:
        with suppress(EngineError):  # its processes have ended, and this only clears their record
            containers.remove(
                Engine(launch.argv[0], launch.env), containers.container_in(launch.argv)
            )
    deadline = time.monotonic() + _WATCHDOG_SECONDS
    while restart_mark.is_attended() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS / 5)
    restart_mark.clear()  # its watchdog may have seen it serve in the meantime
    failure.clear(name)
    gpus.wait_until_released(launch.gpus if launch else [], pids, progress)


def await_interrupted_stop(name: str, progress: Progress) -> None:
    """Wait out a stop whose command was killed: the process still answers, but not for long."""
    if not processes.stopping_mark(name).exists():
        return
    if instance := Instance.of(name):
        progress(f"Waiting for {name} to finish stopping")
        instance.group.leader.wait(instance.stop_timeout)
    processes.stopping_mark(name).unlink(missing_ok=True)


def _awaited_ranks(launch: Launch) -> str | None:
    """Say whom a head waits for. Its log does not tell which ranks have come, but its port may."""
    from modelctl.servers.live import sockets

    if not (peers := launch.runtime.peers(launch.flags)):
        return None
    come = ", ".join(sorted(sockets.callers_of(peers.port)))
    return f"waiting for {peers}" + f", reached by {come}" * bool(come)


def _overdue(name: str, limit: float, phase: str, problem: ProbeError | None) -> ModelctlError:
    state = f"it listens, but {problem.message}" if problem else f"its last step was {phase}"
    message = f"{name} was not ready within its load timeout of {duration(limit)}: {state}."
    if problem and problem.code == "timeout":
        return Unconfirmed(message, f"It is left running. See: modelctl status {name}")
    return StartFailed(message, "Allow it longer with --load-timeout.", code="load-timeout")


def _was_stopped(instance: Instance) -> bool:
    # In this order: a stop forgets the process first, and removes its mark afterwards.
    return (
        processes.stopping_mark(instance.name).exists()
        or processes.group_of(instance.name) != instance.group
    )

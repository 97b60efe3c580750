"""Bringing one launch up and taking it down. The callers hold the server's lock."""

import time
from contextlib import nullcontext
from pathlib import Path

from modelctl import paths
from modelctl.errors import ModelctlError, NotReady
from modelctl.servers.live import failure, logfile, neighbours, record
from modelctl.servers.live.client import Client, ProbeError, WrongModel
from modelctl.servers.live.record import Launch
from modelctl.servers.live.status import is_up, phase
from modelctl.servers.locks import Progress
from modelctl.servers.operations.outcome import Outcome
from modelctl.supervisors import processes, supervisor_named
from modelctl.supervisors.processes import Process
from modelctl.wording import duration

STOP_SECONDS = 30
"""How long a runtime gets to exit, beyond its own --shutdown-timeout, before it is killed."""

ANSWER_SECONDS = 300
"""How long it may listen without serving its model. SGLang listens before it has warmed up."""

_POLL_SECONDS = 0.05


class StartFailed(ModelctlError):
    """The process ended, or will never serve."""


def spawn(launch: Launch, progress: Progress) -> Process | None:
    """The new process, or None if it ended before it could be seen."""
    name, supervisor = launch.name, supervisor_named(launch.supervisor)
    halt(name, progress)  # a failed invocation may have left workers
    record.write(launch)
    logfile.rotate(name)
    unit_takes_its_turn = launch.supervisor == "systemd"
    with nullcontext() if unit_takes_its_turn else neighbours.turn_to_load(launch, progress):
        supervisor.start(name)
    while not processes.last_process(name) and supervisor.absence(name).state == "spawning":
        progress(f"Waiting for {launch.supervisor} to start {name}")
        time.sleep(_POLL_SECONDS)
    return processes.last_process(name)


def await_ready(launch: Launch, process: Process | None, progress: Progress) -> Outcome:
    """A headless rank cannot load without its head, so for one this waits only until it asks."""
    phases: dict[str, float] = {}
    began = checked = time.monotonic()
    unanswered_since = None
    while process and process.alive:
        now, current = time.monotonic(), phase(launch)
        phases[current] = phases.get(current, 0) + now - checked
        checked = now
        progress(f"Starting {launch.name}: {current} ({duration(now - began)})")
        if launch.endpoint is None:
            if current != "import":
                return Outcome(launch, True, pid=process.pid)
        elif is_up(launch):
            problem = _why_not_serving(launch)
            if problem is None:
                return Outcome(launch, True, ready=True, pid=process.pid, phases=phases)
            unanswered_since = unanswered_since or now
            if isinstance(problem, WrongModel) or now - unanswered_since > ANSWER_SECONDS:
                message = f"{launch.name} listens, but {problem.message}."
                raise StartFailed(message, f"modelctl logs {launch.name}", code=problem.code)
        time.sleep(2 * _POLL_SECONDS)
    if process and _was_stopped(launch.name, process):
        raise NotReady(f"Another command stopped {launch.name} while it was starting.")
    detail = supervisor_named(launch.supervisor).absence(launch.name).detail
    cause = failure.diagnose(launch, detail)
    raise StartFailed(f"{launch.name} failed to start. {cause.cause}", cause.fix, code=cause.code)


def bring_up(launch: Launch, progress: Progress) -> Outcome:
    try:
        return await_ready(launch, spawn(launch, progress), progress)
    except StartFailed:
        give_up(launch.name, progress)
        raise


def give_up(name: str, progress: Progress) -> None:
    """A launch that never served would only fail again, so it is not left to be restarted."""
    halt(name, progress)
    failure.mark(name)


def halt(name: str, progress: Progress) -> None:
    launch = record.read(name)
    if launch is None:
        processes.end(name, STOP_SECONDS)
        return
    progress(f"Stopping {name}")
    pids = processes.family_pids(name)
    _stopping_mark(name).touch()
    supervisor_named(launch.supervisor).stop(name, _patience(launch))
    _stopping_mark(name).unlink()
    if survivors := processes.family_pids(name):
        message = f"Pid {min(survivors)} of {name} survived SIGKILL, so it is stuck in the kernel."
        raise ModelctlError(message, "See `dmesg` for a GPU or file system fault.", code="stuck")
    failure.clear(name)
    if launch.gpus and pids:
        from modelctl.servers.launch.placement import wait_until_released

        wait_until_released(launch.gpus, pids, progress)


def await_interrupted_stop(name: str, progress: Progress) -> None:
    """A command that was killed in mid-stop leaves a process that answers, but not for long."""
    if not _stopping_mark(name).exists():
        return
    process, launch = processes.live_process(name), record.read(name)
    if process and launch:
        progress(f"Waiting for {name} to finish stopping")
        process.wait(_patience(launch))
    _stopping_mark(name).unlink()


def _was_stopped(name: str, process: Process) -> bool:
    # In this order: a stop forgets the process first, and removes its mark afterwards.
    return _stopping_mark(name).exists() or processes.last_process(name) != process


def _patience(launch: Launch) -> float:
    return STOP_SECONDS + float(launch.flags.get("shutdown-timeout", 0))


def _stopping_mark(name: str) -> Path:
    return paths.state_dir(name) / "stopping"


def _why_not_serving(launch: Launch) -> ProbeError | None:
    client = Client(launch)
    try:
        client.get(launch.runtime.health_path)
        client.served_model()
    except ProbeError as error:
        return error
    return None

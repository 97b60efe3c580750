"""What a server is doing now. Looking changes nothing."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from queue import Empty
from typing import TYPE_CHECKING, Literal, NamedTuple

from modelctl import paths
from modelctl.budget.report import FOLDER_VARIABLE, read_self_test
from modelctl.client import Client, ProbeError, in_background
from modelctl.errors import ModelctlError, NotReady, Problem
from modelctl.runtimes.metrics import Load, Metrics
from modelctl.servers.definition import store
from modelctl.servers.definition.launch import BadRecord, Launch, PlanSummary, record_path
from modelctl.servers.definition.server import Change, Server, pending_changes
from modelctl.servers.live import failure, gpus, host_ram, incidents, record
from modelctl.servers.live.gpus import GpuUse
from modelctl.servers.live.incidents import Incident
from modelctl.servers.live.instance import EngineState, Instance, Unrecorded
from modelctl.supervisors import ServerService, processes, supervisor_named
from modelctl.supervisors.base import GAVE_UP
from modelctl.supervisors.processes import Members
from modelctl.wording import counted, duration

if TYPE_CHECKING:
    from modelctl.servers.live.truncation import Truncation

ServerState = Literal["stopped", "starting", "ready", "unhealthy", "failed"]

STATUS_SECONDS = 2.0


class Depth(Enum):
    """How far `observe` looks, and so what `ready` means."""

    PROCESS = auto()
    """It listens. Only the kernel and the supervisor are asked."""
    PORT = auto()
    """It answers its health route, and serves its model."""
    ENGINE = auto()
    """Its engine works too. This adds its phase, load, memory, pending changes and warnings."""


class Kernel(NamedTuple):
    """What the budget kernel's self-test found."""

    self_test: Literal["passed", "failed", "unknown"] = "unknown"
    device: str | None = None


@dataclass
class Status:
    """What `observe` found. Fields beyond the depth of that look keep their defaults."""

    name: str
    state: ServerState = "stopped"
    server: Server | None = None
    """The definition in force: the launched one while it runs, and otherwise the file's."""

    launch: Launch | None = None
    instance: Instance | None = None
    pid: int | None = None
    uptime: float | None = None
    phase: str | None = None
    context: int | None = None
    load: Load | None = None
    stuck: int | None = None
    """How many requests wait for an engine that hangs."""

    incident: Incident | None = None
    metrics: Metrics | None = None
    gpus: list[GpuUse] = field(default_factory=list)
    ram_bytes: int | None = None
    truncation: "Truncation | None" = None
    kernel: Kernel | None = None
    problem: Problem | None = None
    probe_error: ProbeError | None = None
    """Why a server that listens does not serve its model."""

    pending: list[Change] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def active(self) -> bool:
        return self.state in ("starting", "ready", "unhealthy")

    @property
    def url(self) -> str | None:
        return self.launch.endpoint.url if self.launch and self.launch.endpoint else None

    @property
    def rank(self) -> int | None:
        rank = self.launch and self.launch.runtime.rank(self.launch.flags)
        return rank.number if rank else None

    @property
    def plan(self) -> PlanSummary | None:
        return self.launch.plan if self.launch else None

    def require_ready(self, verb: str) -> Launch:
        """Return the launch of a server that is ready, or refuse the verb that needs it."""
        if self.state != "ready" or self.launch is None:
            hint = f"modelctl {'status' if self.active else 'start'} {self.name}"
            raise NotReady(f"{self.name} is {self.state}, and {verb} needs it ready.", hint)
        return self.launch


def observe(
    name: str,
    depth: Depth = Depth.PROCESS,
    *,
    timeout: float = STATUS_SECONDS,
    known: Instance | None = None,
    members: Members | None = None,
) -> Status:
    """Find what a server is doing, looking no deeper than the caller needs.

    `known` is an instance that an earlier look found ready. While it lives, `Depth.PORT` only
    connects to it, which is cheap enough to repeat every second. `members` saves reading all
    of /proc again for each of several servers.
    """
    status = _find(name, known, depth)
    if instance := status.instance:
        if depth is Depth.PORT and instance.launch.endpoint:
            _check_port(status, instance, timeout, proven=instance is known)
        elif instance.listening() is False:
            status.state = "starting"
        elif depth is Depth.ENGINE and instance.launch.endpoint:
            _check_engine(status, instance, timeout)
    if depth is Depth.ENGINE:
        _add_details(status, members or {})
    return status


def observe_all(names: list[str]) -> list[Status]:
    """Observe servers in full and side by side, so that those that hang share one timeout.

    One that cannot be inspected is shown as failed.
    """
    members = processes.members_of(names)
    if len(names) < 2:
        return [_status_or_error(name, members) for name in names]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(len(names), 64)) as pool:
        return list(pool.map(lambda name: _status_or_error(name, members), names))


def _status_or_error(name: str, members: Members) -> Status:
    try:
        return observe(name, Depth.ENGINE, members=members)
    except ModelctlError as error:
        return Status(name, "failed", problem=error.problem)
    except OSError as error:  # such as a log that a restart moved away this instant
        return Status(name, "failed", problem=Problem("system", str(error)))


def _find(name: str, known: Instance | None, depth: Depth) -> Status:
    """Find a server's process, which counts as ready until a check says otherwise."""
    try:
        instance = known if known and known.alive() else Instance.of(name)
        launch = instance.launch if instance else record.read(name)
    except Unrecorded as error:
        return Status(name, "unhealthy", pid=error.pid, problem=error.problem)
    except BadRecord as error:
        fix = error.hint or f"The next launch replaces it: modelctl start {name}"
        return Status(name, "failed", problem=Problem(error.code, error.message, fix))
    if instance:
        main = instance.main_process()
        return Status(
            name, "ready", instance.launch.server, launch, instance, main.pid, main.uptime
        )
    return _without_process(launch, depth) if launch else Status(name)


def _without_process(launch: Launch, depth: Depth) -> Status:
    status = Status(launch.name, server=launch.server, launch=launch)
    absence = supervisor_named(launch.supervisor).state_of(ServerService(launch.name))
    if absence.state in ("spawning", "restarting"):
        status.state, status.phase = "starting", absence.state
    elif absence.state == "failed" or failure.is_marked(launch.name):
        status.state = "failed"
    if status.state == "failed" or absence.state == "restarting":
        # The router polls the port all through a restart, and a diagnosis reads megabytes of log.
        is_polled = depth is Depth.PORT and status.state == "starting"
        status.problem = _ending(launch, absence.detail, from_log=not is_polled)
    return status


def _ending(launch: Launch, detail: str | None, *, from_log: bool) -> Problem | None:
    """Say why its last invocation ended. `detail` is what the supervisor knows."""
    name, last = launch.name, incidents.last(launch.name)
    if last is None or last.process != processes.remembered(name):
        return failure.diagnose(launch, detail) if from_log else None
    detail = GAVE_UP if last.final else detail
    if last.kind == "crash":
        return failure.diagnose(launch, detail) if from_log else None
    fix = (
        f"Read {last.report or f'`modelctl logs {name}`'}. If it stays down: modelctl start {name}"
    )
    return Problem(last.code, " ".join(filter(None, [last.cause, detail])), fix)


def _check_port(status: Status, instance: Instance, timeout: float, *, proven: bool) -> None:
    # Connecting comes first, since it costs far less than reading the socket tables.
    accepts = instance.launch.client.within(timeout).accepts()
    if proven:
        if not accepts:
            status.state = "unhealthy"
            status.problem = Problem(ProbeError.code, "It no longer accepts connections.")
    elif accepts is False or instance.listening() is False:
        status.state = "starting"
    else:
        # Read afresh: a unit's drop-in can give it a key after the launch was recorded.
        status.launch = launch = record.read_if_sound(status.name) or instance.launch
        status.instance = replace(instance, launch=launch)
        _check_model(status, launch, launch.client.within(timeout))


def _check_model(status: Status, launch: Launch, client: Client) -> None:
    try:
        client.get(launch.runtime.health_path)
        status.context = client.context_of(launch.served_name)
    except ProbeError as error:
        fix = f"Read `modelctl logs {launch.name}`, then: modelctl restart {launch.name} --force"
        status.state, status.probe_error = "unhealthy", error
        status.problem = Problem(error.code, f"It listens, but {error.message}.", fix)


def _check_engine(status: Status, instance: Instance, timeout: float) -> None:
    launch = instance.launch
    client = launch.client.within(timeout)
    engine_state = in_background(lambda: instance.engine_state(timeout))  # within the same timeout
    _check_model(status, launch, client)
    restart = f"modelctl restart {launch.name} --force"
    stalled = incidents.stalled_seconds(launch.name)
    if status.probe_error:
        if stalled and status.probe_error.code == "timeout":
            cause = f"It answers nothing, and has kept clients waiting for {duration(stalled)}."
            status.problem = Problem("hung", cause, f"The watchdog will restart it. Or: {restart}")
        return
    try:
        status.metrics = instance.metrics(client)
        status.load = launch.runtime.load(status.metrics)
    except ProbeError as error:
        status.warnings.append(f"The load is unknown: {error.message}.")
    status.stuck = status.load and 0
    match "hung" if stalled else _unless_computing(instance, engine_state, timeout):
        case "hung":
            counted_there = status.load.running + status.load.waiting if status.load else 0
            status.stuck = max(counted_there, instance.waiting_at_gate() or 0)
            cause = f"Its engine neither answered nor made progress within {timeout:g} s."
            if stalled:
                cause = f"Its engine has had work and made no progress for {duration(stalled)}."
            if status.stuck:
                cause += f" It holds {counted(status.stuck, 'stuck request')}."
            fix = f"It may only be slow. If it stays so: {restart}"
            status.state, status.problem = "unhealthy", Problem("hung", cause, fix)
        case "asleep":
            cause = "Its engine is asleep or paused, so requests wait and get no answer."
            fix = f"Send it POST /wake_up or /resume, or: {restart}"
            status.state, status.problem = "unhealthy", Problem("asleep", cause, fix)


def _unless_computing(
    instance: Instance, answer: Callable[[float | None], EngineState], timeout: float
) -> EngineState:
    """Await an engine's state. One that is silent may be in a long step, which its vitals show."""
    try:
        return answer(timeout / 2)
    except Empty:
        from modelctl.servers.live.vitals import Vitals, gpus_are_working

    before = Vitals.of(instance)
    if (state := answer(None)) != "hung":
        return state
    activity = Vitals.of(instance).since(before, serving_for=timeout)
    on_gpus = not activity.stopped and gpus_are_working(instance.launch.gpus, instance.pids())
    return "working" if activity.advancing or on_gpus else "hung"


def _add_details(status: Status, members: Members) -> None:
    """Add what a reader wants besides the state."""
    name = status.name
    status.incident = incidents.last(name)
    if instance := status.instance:
        status.phase = instance.phase() if status.state == "starting" else None
        pids = members.get(instance.group) or instance.pids()
        status.gpus, status.ram_bytes = gpus.use_by(instance, pids), host_ram.used_by(pids)
        status.kernel = _kernel_report(instance)
        _count_cut_responses(status, instance.launch)
        if not record.is_on_disk(name):
            status.warnings.append(
                f"{record_path(name)} is missing or damaged, so nothing could start it again "
                f"after a crash. Write it anew: modelctl restart {name}"
            )
    try:
        saved = store.load(name)
    except ModelctlError as error:
        status.warnings.append(error.message)
        return
    if status.active and status.server:
        status.pending = pending_changes(status.server, saved)
    else:
        status.server = saved


def _kernel_report(instance: Instance) -> Kernel | None:
    """Read the self-test's report. It is None for a server that has no such kernel."""
    if FOLDER_VARIABLE not in instance.launch.env:
        return None
    found = read_self_test(paths.state_dir(instance.name), since=time.time() - instance.uptime)
    return Kernel("passed" if found[0] else "failed", found[1]) if found else Kernel()


def _count_cut_responses(status: Status, launch: Launch) -> None:
    from modelctl.servers.live.truncation import truncation

    if launch.endpoint and status.state != "starting":
        samples = status.metrics.samples if status.metrics else None
        status.truncation = truncation(launch.name, launch.settings_id, samples)
        status.warnings += status.truncation.warnings

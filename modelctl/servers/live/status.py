"""What a server is doing now. Looking changes nothing."""

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from modelctl import paths
from modelctl.budget.report import FOLDER_VARIABLE, read_self_test
from modelctl.errors import ModelctlError, Problem
from modelctl.runtimes.metrics import Load, Metrics
from modelctl.servers.definition import store
from modelctl.servers.definition.launch import BadRecord, Launch, record_path
from modelctl.servers.definition.server import Change, Server, pending_changes
from modelctl.servers.live import failure, gpus, record
from modelctl.servers.live.client import Client, ProbeError
from modelctl.servers.live.engine import Ping
from modelctl.servers.live.gpus import GpuUse
from modelctl.servers.live.instance import Instance, Unrecorded
from modelctl.supervisors import supervisor_named

if TYPE_CHECKING:
    from modelctl.servers.live.truncation import Truncation

State = Literal["stopped", "starting", "ready", "unhealthy", "failed"]

STATUS_SECONDS = 2.0


class Kernel(NamedTuple):
    self_test: Literal["passed", "failed", "unknown"] = "unknown"
    device: str | None = None


@dataclass
class Status:
    name: str
    state: State = "stopped"
    server: Server | None = None
    """The definition in force: the launched one while it runs, and otherwise the file's."""

    launch: Launch | None = None
    instance: Instance | None = None
    pid: int | None = None
    uptime: float | None = None
    phase: str | None = None
    context: int | None = None
    load: Load | None = None
    metrics: Metrics | None = None
    gpus: list[GpuUse] = field(default_factory=list)
    truncation: "Truncation | None" = None
    kernel: Kernel | None = None
    problem: Problem | None = None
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
    def request_limit(self) -> int | None:
        """How many requests can run at once, as planned."""
        plan = (self.launch and self.launch.plan) or {}
        return plan.get("max_num_seqs") and plan["max_num_seqs"] * plan["replicas"]

    @property
    def planned_tokens(self) -> int | None:
        return self.launch.plan.get("kv_cache_tokens") if self.launch and self.launch.plan else None


def probed_status(name: str, seconds: float = STATUS_SECONDS) -> Status:
    status = process_status(name)
    if status.state == "ready" and status.launch and status.launch.endpoint:
        _probe(status, Client(status.launch, seconds))
    if status.instance:
        status.gpus = gpus.use_by(status.instance)
        status.kernel = _kernel_report(status.instance)
        _count_cut_responses(status, status.instance.launch)
        if not record.is_on_disk(name):
            status.warnings.append(
                f"{record_path(name)} is missing or damaged, so nothing could start it again "
                f"after a crash. Write it anew: modelctl restart {name}"
            )
    try:
        saved = store.load(name)
    except ModelctlError as error:
        status.warnings.append(error.message)
        return status
    if status.active and status.server:
        status.pending = pending_changes(status.server, saved)
    else:
        status.server = saved
    return status


def status_of_all(names: list[str]) -> list[Status]:
    """A lone server that cannot be inspected is an error. One of several is shown as failed."""
    return [probed_status(names[0])] if len(names) == 1 else probed_statuses(names)


def probed_statuses(names: list[str]) -> list[Status]:
    """Side by side, so that servers that hang cost one timeout between them."""
    if len(names) < 2:
        return [_status_or_error(name) for name in names]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(len(names), 64)) as pool:
        return list(pool.map(_status_or_error, names))


def process_status(name: str) -> Status:
    """The state as processes and sockets show it. `ready` here means only that it listens."""
    try:
        instance = Instance.of(name)
        launch = instance.launch if instance else record.read(name)
    except Unrecorded as error:
        return Status(name, "unhealthy", pid=error.pid, problem=error.problem)
    except BadRecord as error:
        fix = error.hint or f"The next launch replaces it: modelctl start {name}"
        return Status(name, "failed", problem=Problem(error.code, error.message, fix))
    if launch is None:
        return Status(name)
    status = Status(name, server=launch.server, launch=launch)
    if instance:
        status.instance, status.pid, status.uptime = instance, instance.pid, instance.uptime
        status.state = "starting" if instance.listening() is False else "ready"
        if status.state == "starting":
            status.phase = instance.phase()
        return status
    absence = supervisor_named(launch.supervisor).absence(name)
    if absence.state in ("spawning", "restarting"):
        status.state, status.phase = "starting", absence.state
    elif absence.state == "failed" or failure.is_marked(name):
        status.state = "failed"
    if status.state == "failed" or absence.state == "restarting":
        status.problem = failure.diagnose(launch, absence.detail)
    return status


def _status_or_error(name: str) -> Status:
    try:
        return probed_status(name)
    except ModelctlError as error:
        return Status(name, "failed", problem=error.problem)
    except OSError as error:  # such as a log that a restart moved away this instant
        return Status(name, "failed", problem=Problem("system", str(error)))


def _probe(status: Status, client: Client) -> None:
    launch, ping = client.launch, Ping(client)
    try:
        client.get(launch.runtime.health_path)
        context = client.served_model().get("max_model_len")
    except ProbeError as error:
        status.state = "unhealthy"
        fix = f"Read `modelctl logs {launch.name}`, then: modelctl restart {launch.name} --force"
        status.problem = Problem(error.code, f"It listens, but {error.message}.", fix)
        return
    status.context = context if isinstance(context, int) else None
    try:
        status.metrics = client.metrics()
        status.load = launch.runtime.load(status.metrics)
    except ProbeError as error:
        status.warnings.append(f"The load is unknown: {error.message}.")
    if ping.is_silent(status.load):
        status.state = "unhealthy"
        cause = f"Its engine neither answered nor made progress within {client.seconds:g} s."
        fix = f"It may only be slow. If it stays so: modelctl restart {launch.name} --force"
        status.problem = Problem("hung", cause, fix)
    elif ping.asleep:
        status.state = "unhealthy"
        cause = "Its engine is asleep or paused, so requests wait and get no answer."
        fix = f"Send it POST /wake_up or /resume, or: modelctl restart {launch.name} --force"
        status.problem = Problem("asleep", cause, fix)


def _kernel_report(instance: Instance) -> Kernel | None:
    """What the budget kernel's self-test found. None for a server that has no such kernel."""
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

"""Where a server goes: its port and its GPUs, beside what other servers hold or have reserved."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from modelctl.client import LOOPBACK, Endpoint
from modelctl.errors import BadInput, ModelctlError
from modelctl.memory.cards import read_size
from modelctl.memory.gpus import Gpu, host, visible_gpus
from modelctl.memory.plan import Plan
from modelctl.memory.units import GIB
from modelctl.servers.definition import store
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import Server
from modelctl.servers.live import neighbours, record, sockets
from modelctl.servers.live.instance import pids_of
from modelctl.servers.locks import Progress
from modelctl.wording import counted


@dataclass(frozen=True)
class Request:
    count: int
    named: Sequence[int | str] | None
    environ: Mapping[str, str]
    leaving: Collection[str]
    """Servers whose memory will be free by then."""

    plan_on: Callable[[list[Gpu]], Plan | None]


def place(request: Request, progress: Progress, *, wait: bool) -> tuple[list[Gpu], Plan | None]:
    """What a neighbour will hold is known only once it has loaded, so wait and then look again."""
    while True:
        gpus, plan = _choose(request)
        uuids = [gpu.uuid for gpu in gpus]
        if not (wait and neighbours.wait_for_turn(uuids, progress, besides=request.leaving)):
            return gpus, plan


def _choose(request: Request) -> tuple[list[Gpu], Plan | None]:
    if request.named is not None:
        gpus = [_one(name) for name in request.named]
        _require(request.count, gpus, "--gpus names")
        return gpus, request.plan_on(gpus[: request.count])
    visible = visible_gpus(request.environ)
    _require(request.count, visible, "this shell can see")
    options = [(gpus, request.plan_on(gpus)) for gpus in _candidates(request, visible)]
    fitting = ((gpus, plan) for gpus, plan in options if not plan or plan.verdict != "does-not-fit")
    return next(fitting, options[0])


def _candidates(request: Request, visible: list[Gpu]) -> list[list[Gpu]]:
    """First the GPUs that no server has, then simply those with the most room."""
    claimed = {u for launch in neighbours.present(besides=request.leaving) for u in launch.gpus}
    freed = {pid for name in request.leaving for pid in pids_of(name)}

    def room(gpu: Gpu) -> int:
        return gpu.free_bytes + sum(held for pid, held in gpu.holders if pid in freed)

    roomiest = sorted(visible, key=room, reverse=True)
    unshared = sorted(roomiest, key=lambda gpu: gpu.uuid in claimed)
    return [sorted(order[: request.count], key=visible.index) for order in (unshared, roomiest)]


def _require(count: int, gpus: list[Gpu], source: str) -> None:
    if len(gpus) < count:
        message = f"The parallel sizes need {counted(count, 'GPU')}, and {source} {len(gpus)}."
        raise BadInput(message, "Lower them, or give more --gpus.", code="too-few-gpus")


def _one(name: int | str) -> Gpu:
    if found := _named([name]):
        return found[0]
    present = ", ".join(f"{gpu.index} ({gpu.name})" for gpu in visible_gpus({}))
    raise BadInput(f"There is no GPU {name}.", f"Choose with --gpus from: {present}")


def _named(names: Sequence[int | str]) -> list[Gpu]:
    return visible_gpus({"CUDA_VISIBLE_DEVICES": ",".join(map(str, names))})


FIRST_PORT = 8000
_LONGEST_SOCKET_PATH = 107


def wanted_endpoint(server: Server) -> Endpoint:
    uds = server.flags.get("uds")
    return Endpoint(
        host=server.flags.get("host", LOOPBACK),
        port=server.port or FIRST_PORT,
        tls="ssl-certfile" in server.flags,
        socket_path=str(server.working_directory / uds) if uds else None,
    )


def endpoint_for(server: Server, leaving: Launch | None, evicted: Collection[str] = ()) -> Endpoint:
    """`leaving` and `evicted` are about to stop, so what they hold counts as free."""
    wanted = wanted_endpoint(server)
    if wanted.socket_path:
        _require_socket_path(Path(wanted.socket_path))
    others = neighbours.present(besides=[server.name, leaving.name if leaving else None])
    # A server that is still importing has not even bound its port, so only its record tells.
    claims = {_address(other.endpoint): other.name for other in others if other.endpoint}
    if server.port is None and not wanted.socket_path:
        return _first_free(wanted, claims.keys() | _saved_ports())
    if leaving and leaving.endpoint and _address(leaving.endpoint) == _address(wanted):
        sockets.require_own_address(wanted)
        return wanted
    if claims.get(_address(wanted)) in evicted:
        return wanted
    place = wanted.socket_path or f"Port {wanted.port}"
    if owner := claims.get(_address(wanted)):
        hint = f"Choose another --port, or swap the two with --replace {owner}."
        raise BadInput(f"{place} is taken by the server {owner}.", hint, code="port-taken")
    if not sockets.is_free(wanted):
        holders = ", ".join(map(sockets.describe, sockets.listeners(wanted)))
        message = f"{place} is taken by {holders or 'a process that is not listening yet'}."
        raise BadInput(message, "Choose another with --port.", code="port-taken")
    return wanted


def _require_socket_path(path: Path) -> None:
    if len(bytes(path)) > _LONGEST_SOCKET_PATH:
        raise BadInput(f"--uds {path} is over {_LONGEST_SOCKET_PATH} bytes, the kernel's limit.")
    if not os.access(path.parent, os.W_OK):
        message = f"--uds names {path}, whose folder does not exist or cannot be written."
        raise BadInput(message, code="missing-file")


def _address(endpoint: Endpoint) -> int | str:
    return endpoint.socket_path or endpoint.port


def _saved_ports() -> set[int]:
    ports = set()
    for name in store.names():
        with suppress(ModelctlError):
            ports.add(store.load(name).port or 0)
    return ports


def _first_free(wanted: Endpoint, taken: set[int | str]) -> Endpoint:
    for port in range(FIRST_PORT, FIRST_PORT + 1000):
        if port not in taken and sockets.is_free(wanted._replace(port=port)):
            return wanted._replace(port=port)
    raise ModelctlError(f"No port from {FIRST_PORT} up is free.", "Choose one with --port.")


_VARIABLE = "CUDA_VISIBLE_DEVICES"


def within_allocation(server: Server) -> tuple[Server, list[str]]:
    """The server, less saved UUIDs that belong to another job or host, and a warning if so."""
    if server.emulate or not server.gpus or not visible_gpus({}):
        return server, []
    allowed = visible_gpus(os.environ)
    for name in map(str, server.gpus):
        found = visible_gpus({_VARIABLE: name})
        if name.startswith("MIG-") or (found and found[0].uuid in {gpu.uuid for gpu in allowed}):
            continue
        where = f"outside {_VARIABLE}={os.environ.get(_VARIABLE)}" if found else "not on this host"
        if name.startswith("GPU-") and _are_saved(server):
            return replace(server, gpus=None), [f"Its saved {name} is {where}, so it gets another."]
        if found:
            choices = ", ".join(f"{gpu.index} ({gpu.name})" for gpu in allowed) or "none"
            hint = f"--gpus numbers them as nvidia-smi does. This shell may use: {choices}"
            raise BadInput(f"GPU {name} is {where}.", hint, code="gpu-not-allocated")
    return server, []


def _are_saved(server: Server) -> bool:
    return store.path_of(server.name).exists() and store.load(server.name).gpus == server.gpus


EMULATED_MEMORY = "MODELCTL_EMULATED_MEMORY"
PLANNED_FIGURES = (
    "cuda_context_bytes",
    "weights_bytes",
    "activation_bytes",
    "cuda_graph_bytes",
    "kv_cache_bytes",
)


def once_loaded(gpus: list[Gpu], *, besides: Collection[str]) -> list[Gpu]:
    """The GPUs as they will be when each server that is loading holds what its plan says."""
    for name in neighbours.loading_on([gpu.uuid for gpu in gpus], besides=besides):
        if launch := record.read(name):
            gpus = [_less(gpu, _still_to_take(launch, gpu)) for gpu in gpus]
    return gpus


def emulated_device(*, besides: Collection[str]) -> Gpu | None:
    """The device that MODELCTL_EMULATED_MEMORY describes, less the emulated servers' plans."""
    if not (given := os.environ.get(EMULATED_MEMORY)):
        return None
    total = read_size(given, EMULATED_MEMORY)
    emulated = (launch for launch in neighbours.present(besides=besides) if launch.server.emulate)
    return _less(Gpu(0, "", "Emulated device", total, total), sum(map(_planned_bytes, emulated)))


def _still_to_take(launch: Launch, gpu: Gpu) -> int:
    if gpu.uuid not in launch.gpus:
        return 0
    pids = pids_of(launch.name)
    return max(0, _planned_bytes(launch) - sum(held for pid, held in gpu.holders if pid in pids))


def _planned_bytes(launch: Launch) -> int:
    return sum((launch.plan or {}).get(figure) or 0 for figure in PLANNED_FIGURES)


def _less(gpu: Gpu, count: int) -> Gpu:
    return gpu._replace(free_bytes=max(0, gpu.free_bytes - count))


UNSEEN_PROCESSES = (
    "NVML does not show which memory is the running server's, as is usual in a container. "
    "This plan takes all of it to be."
)


def once_freed(
    gpus: list[Gpu], leaving: Collection[int], *, emulated: bool
) -> tuple[list[Gpu], list[str]]:
    """The GPUs as they will be once the `leaving` processes have gone."""
    if emulated and not gpus:
        return [_host_without(leaving)], []
    if emulated:
        return gpus, []
    hidden = [gpu for gpu in gpus if leaving and _hides_its_holders(gpu, leaving)]
    freed = [
        _freed(gpu, gpu.total_bytes if gpu in hidden else _held_by(gpu, leaving)) for gpu in gpus
    ]
    return freed, [UNSEEN_PROCESSES] if hidden else []


def _held_by(gpu: Gpu, pids: Collection[int]) -> int:
    return sum(held for pid, held in gpu.holders if pid in pids)


def _hides_its_holders(gpu: Gpu, leaving: Collection[int]) -> bool:
    """Inside a container, NVML lists no processes, or lists them by the host's pids."""
    known = any(pid in leaving or Path(f"/proc/{pid}").exists() for pid, _ in gpu.holders)
    # On unified memory a wrong guess could freeze the machine.
    return not known and not gpu.unified and gpu.total_bytes - gpu.free_bytes > GIB


def _host_without(leaving: Collection[int]) -> Gpu:
    import psutil

    held = 0
    for pid in leaving:
        with suppress(psutil.Error):
            held += psutil.Process(pid).memory_full_info().pss  # Forked workers share pages.
    return _freed(host(), held)


def _freed(gpu: Gpu, count: int) -> Gpu:
    return gpu._replace(free_bytes=min(gpu.total_bytes, gpu.free_bytes + count))

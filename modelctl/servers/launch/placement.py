"""Where a server goes: its port and its GPUs, beside what other servers hold or have reserved."""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from modelctl.client import LOOPBACK, Endpoint
from modelctl.errors import BadInput, ModelctlError
from modelctl.memory.cards import read_size
from modelctl.memory.gpus import Gpu, host, visible_gpus
from modelctl.memory.units import GIB
from modelctl.servers import locks
from modelctl.servers.definition import store
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import Server
from modelctl.servers.live import neighbours, sockets
from modelctl.servers.live.instance import pids_of
from modelctl.supervisors import processes
from modelctl.wording import counted

FIRST_PORT = 8000
EMULATED_MEMORY = "MODELCTL_EMULATED_MEMORY"
UNSEEN_PROCESSES = (
    "NVML does not show which memory is the running server's, as is usual in a container. "
    "This plan takes all of it to be."
)

_LONGEST_SOCKET_PATH = 107
_VARIABLE = "CUDA_VISIBLE_DEVICES"


class Claim(NamedTuple):
    """The address, GPUs and memory that a server has, or is about to have."""

    name: str
    address: int | str | None
    gpus: list[str]
    planned_bytes: int
    emulated: bool
    in_place_of: str | None = None
    """For a reserved claim: the server that must be stopped before it loads, or its own name."""

    @classmethod
    def of(cls, launch: Launch, in_place_of: str | None = None) -> "Claim":
        address = _address(launch.endpoint) if launch.endpoint else None
        planned = launch.plan.total_bytes if launch.plan else 0
        return cls(launch.name, address, launch.gpus, planned, launch.server.emulate, in_place_of)


def reserve(launch: Launch, leaving: Launch | None = None) -> AbstractContextManager[None]:
    """Keep a launch's place from other commands, and that of `leaving`, which may come back."""
    both = [Claim.of(each, (leaving or launch).name) for each in (launch, leaving) if each]
    return locks.reservation(launch.name, json.dumps(both))


def claims(*, besides: Collection[str]) -> list[Claim]:
    """List what other servers have reserved or run with."""
    found: list[Claim] = []
    # Reservations first: one ends only once its server's process can be seen.
    for text in locks.reservations():
        with suppress(ValueError):  # it is being written, or the disk is full
            found += [Claim(*fields) for fields in json.loads(text)]
    running = neighbours.present(besides=[*besides, *(claim.name for claim in found)])
    return [claim for claim in (*found, *map(Claim.of, running)) if claim.name not in besides]


def sharing(gpus: list[Gpu], *, besides: Collection[str]) -> list[str]:
    """Name the other servers that claim any of these GPUs."""
    uuids = {gpu.uuid for gpu in gpus}
    return [claim.name for claim in claims(besides=besides) if uuids.intersection(claim.gpus)]


def loading_first(uuids: list[str], *, besides: Collection[str]) -> list[str]:
    """Name the servers that load on these GPUs, or are about to. A drain is not waited for."""
    imminent = [
        claim.name
        for claim in claims(besides=besides)
        if claim.in_place_of and set(uuids) & set(claim.gpus) and not pids_of(claim.in_place_of)
    ]
    return [*imminent, *neighbours.loading_on(uuids, besides=besides)]


def wanted_endpoint(server: Server) -> Endpoint:
    uds = server.flags.get("uds")
    return Endpoint(
        host=server.flags.get("host", LOOPBACK),
        port=server.port or FIRST_PORT,
        tls="ssl-certfile" in server.flags,
        socket_path=str(server.working_directory / uds) if uds else None,
    )


def endpoint_for(server: Server, leaving: Launch | None, evicted: Collection[str] = ()) -> Endpoint:
    """Choose an endpoint that nothing else has. What `leaving` and `evicted` hold is free."""
    wanted = wanted_endpoint(server)
    if wanted.socket_path:
        _require_socket_path(Path(wanted.socket_path))
    others = claims(besides=[server.name, (leaving or server).name])
    # A server that is still importing has not even bound its port, so only its record tells.
    owners = {other.address: other.name for other in others if other.address}
    if server.port is None and not wanted.socket_path:
        return _first_free(wanted, owners.keys() | _saved_ports())
    if leaving and leaving.endpoint and _address(leaving.endpoint) == _address(wanted):
        sockets.require_own_address(wanted)
        return wanted
    if owners.get(_address(wanted)) in evicted:
        return wanted
    place = wanted.socket_path or f"Port {wanted.port}"
    if owner := owners.get(_address(wanted)):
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


def within_allocation(server: Server) -> tuple[Server, list[str]]:
    """Keep a server to its job's GPUs. Saved UUIDs from elsewhere are dropped, with a warning."""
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


def named_gpus(names: Sequence[int | str], count: int) -> list[Gpu]:
    gpus = [_one(name) for name in names]
    _require(count, gpus, "--gpus names")
    return gpus


def candidate_gpus(
    count: int, environ: Mapping[str, str], *, leaving: Collection[str]
) -> list[list[Gpu]]:
    """Offer the GPUs that no server has, and then simply those with the most room."""
    visible = visible_gpus(environ)
    _require(count, visible, "this shell can see")
    claimed = {uuid for claim in claims(besides=leaving) for uuid in claim.gpus}
    freed = pids_of_all(leaving)
    roomiest = sorted(visible, key=lambda gpu: -gpu.free_bytes - _held_by(gpu, freed))
    unshared = sorted(roomiest, key=lambda gpu: gpu.uuid in claimed)
    return [sorted(order[:count], key=visible.index) for order in (unshared, roomiest)]


def _require(count: int, gpus: list[Gpu], source: str) -> None:
    if len(gpus) < count:
        message = f"The parallel sizes need {counted(count, 'GPU')}, and {source} {len(gpus)}."
        raise BadInput(message, "Lower them, or give more --gpus.", code="too-few-gpus")


def _one(name: int | str) -> Gpu:
    if found := visible_gpus({_VARIABLE: str(name)}):
        return found[0]
    present = ", ".join(f"{gpu.index} ({gpu.name})" for gpu in visible_gpus({}))
    raise BadInput(f"There is no GPU {name}.", f"Choose with --gpus from: {present}")


def once_loaded(gpus: list[Gpu], *, besides: Collection[str]) -> list[Gpu]:
    """Return the GPUs as they will be when each server on its way holds what its plan says."""
    loading = neighbours.loading_on([gpu.uuid for gpu in gpus], besides=besides)
    coming = [each for each in claims(besides=besides) if each.in_place_of or each.name in loading]
    return [_freed(gpu, -_still_to_take(coming, gpu)) for gpu in gpus]


def emulated_device(*, besides: Collection[str]) -> list[Gpu]:
    """Return any device that MODELCTL_EMULATED_MEMORY describes, less other emulated servers."""
    if not (given := os.environ.get(EMULATED_MEMORY)):
        return []
    total = read_size(given, EMULATED_MEMORY)
    device = Gpu(0, "", "Emulated device", total, total)
    return [_freed(device, -_still_to_take(claims(besides=besides), device))]


def _still_to_take(coming: list[Claim], gpu: Gpu) -> int:
    """Add up what these claims lack on a GPU. A server and its replacement never run together."""
    by_place = defaultdict(list)
    for claim in coming:
        if gpu.uuid in claim.gpus or (claim.emulated and not gpu.uuid):
            by_place[claim.in_place_of or claim.name].append(claim)
    total = 0
    for alternatives in by_place.values():
        held = _held_by(gpu, pids_of_all(claim.name for claim in alternatives))
        total += max(0, *(claim.planned_bytes - held for claim in alternatives))
    return total


def pids_of_all(names: Iterable[str]) -> set[int]:
    return set().union(*processes.members_of(names).values())


def once_freed(
    gpus: list[Gpu], leaving: Collection[int], *, emulated: bool
) -> tuple[list[Gpu], list[str]]:
    """Return the GPUs as they will be once the `leaving` processes have gone."""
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
    """Tell whether NVML lists no processes, or the host's pids, as it does inside a container."""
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
    return gpu._replace(free_bytes=max(0, min(gpu.total_bytes, gpu.free_bytes + count)))

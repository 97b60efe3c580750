"""Give an imported server the GPUs, the neighbours and the address that its old launch had."""

import re
from dataclasses import replace

from modelctl.client import LOOPBACK, Endpoint
from modelctl.errors import BadInput
from modelctl.importing.calls import Container
from modelctl.memory.gpus import fastest_first, visible_gpus
from modelctl.servers.definition.server import Server, gpu_list

Gpus = list[int | str]

ALL_ADDRESSES = "0.0.0.0"

_QUOTES = "\"'"  # An engine's env file and a Compose list leave them in the value.
_PUBLISHED = re.compile(r"(?:(?:\[?(.*?)\]?:)?(?:(\d+)(?:-\d+)?)?:)?(\d+)(?:-(\d+))?(?:/(\w+))?")


def on_same_gpus(server: Server, container: Container | None, warnings: list[str]) -> Server:
    """Turn the variables that chose its GPUs into `gpus`, which counts as NVML and engines do."""
    env, flags = dict(server.env), dict(server.flags)
    given: Gpus = []
    if container:
        listed = env.pop("NVIDIA_VISIBLE_DEVICES", "all").strip(_QUOTES)
        given = container.gpus or ([] if listed in ("all", "none", "void") else gpu_list(listed))
    visible = gpu_list(env.get("CUDA_VISIBLE_DEVICES", "").strip(_QUOTES))
    by_flag = gpu_list(flags.get("device-ids") or "")
    if visible == ["-1"] or not (given or visible or by_flag):
        return replace(server, env=env)
    env.pop("CUDA_VISIBLE_DEVICES", None)
    visible = [] if visible == ["all"] else visible
    # A privileged container sees every GPU, whichever it was given.
    sees_all = visible and container and "--privileged" in container.engine_args
    counted = [] if sees_all else given
    if (visible or by_flag) and all(isinstance(gpu, int) for gpu in counted):
        counted = sorted(counted)
    is_numbered = any(isinstance(gpu, int) for gpu in visible or by_flag or given[1:])
    if is_numbered and env.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        env.pop("CUDA_DEVICE_ORDER", None)
        counted = _as_cuda_counts(counted, warnings)
    chosen = _among(_among(counted, visible), by_flag)
    if by_flag:
        return replace(server, env=env, flags=flags | {"device-ids": ",".join(map(str, chosen))})
    return replace(server, env=env, gpus=chosen or None)


def _as_cuda_counts(given: Gpus, warnings: list[str]) -> Gpus:
    """Put the GPUs that a launch could see in CUDA's order. An empty list stands for all."""
    gpus = visible_gpus({"CUDA_VISIBLE_DEVICES": ",".join(map(str, given))} if given else {})
    if len({gpu.name for gpu in gpus}) < 2 or len(gpus) < len(given):
        return given
    ordered, is_guess = fastest_first(gpus)
    if is_guess:
        listing = ", ".join(f"{gpu.index} ({gpu.name})" for gpu in ordered)
        warnings.append(
            "These cards differ, and with no CUDA_DEVICE_ORDER=PCI_BUS_ID the old launch counted "
            f"the fastest first. CUDA could not be asked, so that order is a guess: {listing}. "
            "If `nvidia-smi` shows the old launch on another card, start with --gpus."
        )
    return [gpu.index for gpu in ordered]


def _among(counted: Gpus, named: Gpus) -> Gpus:
    """Look up numbers that count within a list of GPUs."""
    if not (counted and named):
        return counted or named
    if any(isinstance(gpu, int) and gpu >= len(counted) for gpu in named):
        return named if set(named) <= set(counted) else counted  # They are the host's numbers.
    return [counted[gpu] if isinstance(gpu, int) else gpu for gpu in named]


def on_same_networks(server: Server, container: Container, warnings: list[str]) -> Server:
    """Have a server join its old container's networks, while it still has the inner address."""
    if not container.networks or "host" not in server.flags:
        return server
    networks = " and ".join(container.networks)
    if not Endpoint(server.flags["host"], 0).exposed:
        warnings.append(
            f"It listened on its container's loopback, so it stays off the network {networks}. "
            "If it calls a container there by name, publish that one's port and call 127.0.0.1."
        )
        return server
    address = f" as {container.names[0]}:{server.port}" if container.names else ""
    warnings.append(
        f"It shares a network with {', '.join(container.neighbours) or 'other containers'}. Their "
        f"names do not resolve on the host's, so the new container joins {networks}{address}. "
        f"{container.upkeep}".rstrip()
    )
    joining = [
        *(f"--network={network}" for network in container.networks),
        *(f"--network-alias={name}" for name in dict.fromkeys(container.names)),
        f"--expose={server.port}",
    ]
    return replace(server, engine_args=[*server.engine_args, *joining])


def as_published(server: Server, ports: list[str]) -> tuple[Server, str | None]:
    """Move a server from its inner address to the published one, and say which of `ports` it is."""
    flags, inner = dict(server.flags), server.port or 0
    for text in ports:
        if not (parsed := _PUBLISHED.fullmatch(text)):
            raise BadInput(f"{text!r} is not a port to publish.")
        host, outer, first, last, protocol = parsed.groups()
        if int(first) <= inner <= int(last or first) and protocol in (None, "tcp"):
            # On the container's own loopback nothing reached it, so that stays closed.
            was_reached = Endpoint(flags.pop("host"), 0).exposed
            flags["host"] = (host or ALL_ADDRESSES) if was_reached else LOOPBACK
            port = int(outer) + inner - int(first) if outer else None
            return replace(server, port=port, flags=flags), text
    del flags["host"]
    return replace(server, port=None, flags=flags), None

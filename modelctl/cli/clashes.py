"""Options on one line that would come to nothing, because of another or for want of one."""

from collections import Counter
from collections.abc import Iterator

from modelctl.cli import output
from modelctl.cli.settings import ServerOptions
from modelctl.errors import BadInput
from modelctl.runtimes.flags import Flags
from modelctl.servers.definition.mounts import Mount
from modelctl.servers.definition.server import Server


def check(settings: ServerOptions, flags: Flags, saved: Server | None) -> None:
    """Refuse a line that contradicts itself, and warn of a part that has no effect."""
    variables = [text.partition("=")[0] for text in settings.env or []]
    if settings.gpus is not None and "CUDA_VISIBLE_DEVICES" in variables:
        raise BadInput("--gpus and CUDA_VISIBLE_DEVICES both choose GPUs.", "Give one of them.")
    if settings.gpus is not None and "device-ids" in flags:
        raise BadInput("--gpus and --device-ids both choose GPUs.", "Give one of them.")
    for_images = {
        "--engine": settings.engine,
        "--mount": settings.mounts,
        "--engine-arg": settings.engine_args,
    }
    in_image = settings.image or (saved and saved.image and "image" not in (settings.unset or []))
    if settings.vllm and settings.executable:
        raise BadInput("--vllm and --executable both choose a vLLM.", "Give one of them.")
    if settings.vllm and in_image:
        hint = "Choose the version with --image, or leave the container with --unset image."
        raise BadInput("--vllm is for a server on the host, and this one has an image.", hint)
    for option, value in for_images.items():
        if value and not in_image:
            message = f"{option} is for a server in a container, and this one has no image."
            raise BadInput(message, "Add --image IMAGE, or leave it out.")
    targets = [Mount.parse(text).target or text for text in set(settings.mounts or [])]
    if twice := _repeated(targets):
        raise BadInput(f"--mount puts two things at {twice[0]}.", "Leave one out.")
    for variable in _repeated(variables):
        output.warn(f"--env {variable} is given twice, and the last is used.")
    for remark in _moot(settings, flags, saved):
        output.warn(remark)


def _moot(settings: ServerOptions, flags: Flags, saved: Server | None) -> Iterator[str]:
    unset = {setting.lstrip("-") for setting in settings.unset or []}
    kept = {
        name: value for name, value in (saved.flags if saved else {}).items() if name not in unset
    }
    in_force = kept | flags
    no_port = next((name for name in ("uds", "headless") if in_force.get(name)), None)
    for option, value in (
        ("port", settings.port or flags.get("port")),
        ("host", flags.get("host")),
    ):
        if no_port and value:
            yield f"--{option} has no effect, because a server with --{no_port} opens no port."
    if settings.port and flags.get("port", settings.port) != settings.port:
        yield f"--port {settings.port} is used, and not {flags['port']}."
    emulated = settings.emulate if settings.emulate is not None else saved and saved.emulate
    if settings.gpus is not None and emulated:
        yield "--gpus has no effect while the server is emulated."
    on_demand = settings.on_demand if settings.on_demand is not None else saved and saved.on_demand
    idle_stop = settings.idle_stop or (settings.on_demand is False and saved and saved.idle_stop)
    if idle_stop and not on_demand:
        yield "Only a server that is --on-demand is stopped when idle."


def _repeated(names: list[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]

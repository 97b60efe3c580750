"""Running a container as the user, so that what it writes on the host is theirs."""

import os
from pathlib import Path

from modelctl import paths
from modelctl.errors import BadInput
from modelctl.servers.definition.mounts import Mount
from modelctl.servers.definition.server import Server
from modelctl.servers.launch.container.engine_args import option
from modelctl.supervisors.engine import Engine


def options(engine: Engine) -> list[str]:
    if _is_root_inside(engine):
        keeps_groups = engine.is_rootless and "crun" in str(
            engine.info.get("host", {}).get("ociRuntime")
        )
        return ["--user=0:0", *(["--group-add=keep-groups"] if keeps_groups else [])]
    groups = sorted(set(os.getgroups()) - {os.getgid()})
    return [f"--user={os.getuid()}:{os.getgid()}", *(f"--group-add={group}" for group in groups)]


def require_own(server: Server, engine: Engine) -> None:
    """Another user's processes hide their marks and sockets from all but root."""
    given = option(server.engine_args, "--user", "-u")
    if given and not _is_root_inside(engine) and given.partition(":")[0] != str(os.getuid()):
        message = f"modelctl could not watch a container that runs as the user {given}."
        raise BadInput(message, "Take --user out of engine_args.")


def variables(server: Server, engine: Engine) -> dict[str, str]:
    """The image has no home or name for the user, and PyTorch asks for both."""
    if _is_root_inside(engine):
        return {}
    given = {"HOME": str(paths.compile_cache_dir(server.name)), "USER": "modelctl"}
    return {name: value for name, value in given.items() if name not in server.env}


def warnings(engine: Engine, mounts: list[Mount]) -> list[str]:
    """Of the mounts that only a container run as root could use."""
    if _is_root_inside(engine):
        return []
    written = [Path(m.source) for m in mounts if not m.is_volume and "ro" not in m.options]
    written += [folder / inner for folder in written for inner in ("hub", "hub/.locks")]
    barred = [path for path in written if path.is_dir() and not os.access(path, os.W_OK)]
    said = "The container runs as you, and you may not write to {0}. Fix: sudo chown -R $USER {0}"
    hidden = [
        m.target for m in mounts if m.target.startswith("/root/") and ".cache" not in m.target
    ]
    return [
        *(said.format(path) for path in barred[:1]),
        *(
            f"The container runs as you, and may not reach {path}. Mount it elsewhere."
            for path in hidden
        ),
    ]


def _is_root_inside(engine: Engine) -> bool:
    """A rootless engine maps its containers' root to the user."""
    return os.getuid() == 0 or engine.is_rootless

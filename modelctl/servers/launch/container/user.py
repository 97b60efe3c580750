"""Who a container runs as, and what lets a user who is not root use the mounts that root had."""

import json
import os
import re
from pathlib import Path

from modelctl import paths
from modelctl.errors import BadInput
from modelctl.servers.definition.mounts import Mount
from modelctl.servers.definition.server import Server
from modelctl.servers.launch.container.options import is_roots, mount_over, option, volume_over
from modelctl.supervisors.engine import Engine

HAND_OVER = """
import os, sys
user, *volumes = sys.argv[1:]
for volume in volumes:
    for folder, _, files in os.walk(volume):
        for path in (folder, *(os.path.join(folder, file) for file in files)):
            found = os.lstat(path)
            if found.st_uid == 0 and not found.st_mode & 0o4000:
                os.lchown(path, int(user), -1)
                print(volume)
    if not os.listdir(volume):  # An engine gives an empty one back to root at each start.
        os.mkdir(os.path.join(volume, ".modelctl"))
        os.chown(os.path.join(volume, ".modelctl"), int(user), -1)
"""
"""Run as root in a container, this gives a user what root owns in volumes, and names those."""


def is_root_inside(engine: Engine) -> bool:
    """Tell whether the user is the container's root, as a rootless engine makes them."""
    return os.getuid() == 0 or engine.is_rootless


def user_options(engine: Engine) -> list[str]:
    if is_root_inside(engine):
        keeps_groups = engine.is_rootless and "crun" in str(
            engine.info.get("host", {}).get("ociRuntime")
        )
        return ["--user=0:0", *(["--group-add=keep-groups"] if keeps_groups else [])]
    groups = sorted(set(os.getgroups()) - {os.getgid()})
    return [f"--user={os.getuid()}:{os.getgid()}", *(f"--group-add={group}" for group in groups)]


def require_own_user(server: Server, engine: Engine) -> None:
    """Refuse another user, whose processes hide their marks and sockets from all but root."""
    given = option(server.engine_args, "--user", "-u")
    if given and not is_root_inside(engine) and given.partition(":")[0] != str(os.getuid()):
        message = f"modelctl could not watch a container that runs as the user {given}."
        raise BadInput(message, "Take --user out of engine_args.")


def user_variables(server: Server, engine: Engine) -> dict[str, str]:
    """Give the user a home and a name. The image has neither, and PyTorch asks for both."""
    if is_root_inside(engine):
        return {}
    given = {"HOME": str(paths.compile_cache_dir(server.name)), "USER": "modelctl"}
    return {name: value for name, value in given.items() if name not in server.env}


def way_into_root(server: Server, engine: Engine) -> list[Mount]:
    """Cover the image's closed /root with an open one, if the launch names a mount beneath it."""
    named = (path for path in _paths_in(server) if is_roots(path) and mount_over(server, path))
    is_mounted = any(mount.target.rstrip("/") == "/root" for mount in server.resolved_mounts)
    if is_root_inside(engine) or is_mounted or not any(named):
        return []
    # Not a tmpfs, which runc gives the mode of the folder that it covers.
    return [Mount(f"modelctl-root-{os.getuid()}", "/root", "nocopy")]


def written_volumes(server: Server, supplied: list[Mount]) -> list[Mount]:
    """List the volumes that it writes to, each at a place where no other mount lies within it."""
    folders = [*server.env.values(), str(server.flags.get("download-dir", ""))]
    mounts = [*supplied, *filter(None, (volume_over(server, folder) for folder in folders))]
    written = {(m.source, m.options) for m in mounts if m.is_volume and not m.is_read_only}
    return [Mount(name, f"/handed/{n}", rest) for n, (name, rest) in enumerate(sorted(written))]


def user_warnings(engine: Engine, mounts: list[Mount]) -> list[str]:
    """Warn of a folder that only a container run as root could write to."""
    if is_root_inside(engine):
        return []
    written = [Path(m.source) for m in mounts if not (m.is_volume or m.is_read_only)]
    written += [folder / inner for folder in written for inner in ("hub", "hub/.locks")]
    barred = [path for path in written if path.is_dir() and not os.access(path, os.W_OK)]
    said = "The container runs as you, and you may not write to {0}. Fix: sudo chown -R $USER {0}"
    return [said.format(path) for path in barred[:1]]


def _paths_in(server: Server) -> list[str]:
    settings = json.dumps([server.model, server.flags, server.env, server.engine_args])
    return re.findall(r"""/[^\s"'=:,\\]+""", settings)

"""Which of the host's files a container sees, and where the host finds those that it names."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from modelctl.checkpoint import hub_cache
from modelctl.errors import BadInput
from modelctl.servers.definition.mounts import Mount
from modelctl.servers.definition.server import Server
from modelctl.servers.launch.container.engine_args import option

_USUAL_HF_HOME = "/root/.cache/huggingface"
_HF_PATHS = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN_PATH")


def mount_over(server: Server, path: str) -> Mount | None:
    """The part of one of the server's own mounts that the container has at `path`."""
    inside = PurePath(option(server.engine_args, "--workdir", "-w") or "", path)
    for mount in sorted(server.resolved_mounts, key=lambda mount: -len(mount.target)):
        if inside.is_relative_to(mount.target):
            below = "" if mount.is_volume else inside.relative_to(mount.target)
            return Mount(str(PurePath(mount.source, below)), str(inside), mount.options)
    return None


def on_host(server: Server, path: str) -> str:
    """Where the host has what the container knows as `path`. Anything else comes back as it is."""
    mount = mount_over(server, path) if path else None
    is_meant = mount and not mount.is_volume and (path[0] == "/" or os.path.lexists(mount.source))
    return mount.source if mount and is_meant else path


def seen_from_host(server: Server) -> Server:
    """The server with the paths that the host would use, for reading its model."""

    def mapped(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: mapped(child) for key, child in value.items()}
        return on_host(server, value) if isinstance(value, str) else value

    env = server.env | {name: mount.source for name, mount in hub_mounts(server, {}).items()}
    flags = {k: v if k in ("uds", "root-path") else mapped(v) for k, v in server.flags.items()}
    return replace(server, model=on_host(server, server.expanded_model), flags=flags, env=env)


def hub_mounts(server: Server, image_env: Mapping[str, str]) -> dict[str, Mount]:
    """For each of the Hub's variables, the folder of the host that the server's mounts give it."""
    usual = image_env.get("HF_HOME") or _USUAL_HF_HOME
    home = server.env.get("HF_HOME") or usual
    inside = {"HF_HOME": home, "HF_HUB_CACHE": f"{home}/hub"}
    inside |= {name: server.env[name] for name in _HF_PATHS if server.env.get(name)}
    if "HUGGINGFACE_HUB_CACHE" in server.env and "HF_HUB_CACHE" not in server.env:
        del inside["HF_HUB_CACHE"]
    found = {name: mount_over(server, path) for name, path in inside.items()}
    return {name: mount for name, mount in found.items() if mount and not mount.is_volume}


def hub_cache_of(
    server: Server, environ: Mapping[str, str], image_env: Mapping[str, str]
) -> tuple[dict[str, str], list[Mount]]:
    """The variables and mounts that give a container the Hugging Face cache and login.

    They use the host's paths, since a container that is not root cannot enter /root.
    """
    home = server.env.get("HF_HOME") or image_env.get("HF_HOME") or _USUAL_HF_HOME
    cache = server.env.get("HF_HUB_CACHE") or f"{home}/hub"
    if (volume := mount_over(server, cache)) and volume.is_volume:
        return {"HF_HOME": home, "HF_HUB_CACHE": cache}, []
    own = hub_mounts(server, image_env)
    environ = {**environ, **{name: mount.source for name, mount in own.items()}}
    folders = {"HF_HOME": hub_cache.home(environ), "HF_HUB_CACHE": hub_cache.cache_dir(environ)}
    if Path(token := environ.get("HF_TOKEN_PATH", "")).is_file():
        folders["HF_TOKEN_PATH"] = Path(token)
    env = {name: str(folder.absolute()) for name, folder in folders.items()}
    mounts = [Mount(p, p, own[name].options if name in own else "") for name, p in env.items()]
    return env, mounts


def read_only(path: str) -> Iterator[Mount]:
    """A file or folder at its host's path, and what its links lead to, as a snapshot's do."""
    own = Path(os.path.abspath(path))  # noqa: PTH100 (resolve would follow a link)
    links = [child for child in own.rglob("*") if child.is_symlink() and child.exists()]
    # The target as the container will work it out, which follows no link of the folder itself.
    named = {os.path.normpath(link.parent / link.readlink()): link.resolve() for link in links}
    yield Mount(str(own), str(own), "ro")
    for target, source in sorted(named.items()):
        if not Path(target).is_relative_to(own):
            yield Mount(str(source), target, "ro")


def volume_options(mounts: list[Mount]) -> list[str]:
    """`--volume=` words for these. Of two at one place, or one within its like, the first stays."""
    kept: dict[str, Mount] = {}
    for mount in mounts:
        if ":" in mount.source + mount.target:
            raise BadInput(f"{mount.source} cannot be mounted, because it has a colon.")
        if not any(_includes(earlier, mount) for earlier in kept.values()):
            kept.setdefault(os.path.normpath(mount.target), mount)
    return [f"--volume={mount}" for mount in kept.values()]


def require_sources(server: Server) -> None:
    """Docker would make a missing one, empty and as root."""
    made = {mount.source for mount in hub_mounts(server, {}).values()}
    for mount in server.resolved_mounts:
        if not (mount.is_volume or mount.source in made or Path(mount.source).exists()):
            raise BadInput(
                f"mounts names {mount.source}, which does not exist.", code="missing-file"
            )


def _includes(outer: Mount, inner: Mount) -> bool:
    same_paths = (outer.source, inner.source) == (outer.target, inner.target)
    within = Path(inner.target).is_relative_to(outer.target)
    unlinked = Path(inner.source).resolve().is_relative_to(Path(outer.source).resolve())
    return same_paths and within and unlinked and outer.options in ("", "rw", inner.options)

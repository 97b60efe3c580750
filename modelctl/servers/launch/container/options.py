"""The words of an engine's `run` line: a container's mounts, GPUs and variables."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from modelctl.checkpoint import hub_cache
from modelctl.errors import BadInput
from modelctl.memory.gpus import visible_gpus
from modelctl.runtimes.secrets import is_secret
from modelctl.runtimes.toolchain import AMD_DRIVER
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.mounts import Mount
from modelctl.servers.definition.server import Server
from modelctl.supervisors.engine import Engine, is_client_variable

CDI_FOLDERS = (Path("/etc/cdi"), Path("/var/run/cdi"))
CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_USUAL_HF_HOME = "/root/.cache/huggingface"
_HF_PATHS = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN_PATH")
_ADDRESS = "Choose the container's address with --host and --port."
_VOLUMES = "/volumes"
_SUPERVISED = "modelctl names, supervises and removes the container."
_REFUSED = {
    **dict.fromkeys(("-p", "-P", "--publish", "--publish-all", "--pod"), _ADDRESS),
    **dict.fromkeys(("-d", "--detach", "--name", "--restart", "--rm"), _SUPERVISED),
    **dict.fromkeys(("-t", "-it", "--tty", "--sig-proxy"), _SUPERVISED),
    "--gpus": "Choose them with modelctl's own --gpus.",
}
_SELECTION = "CUDA_VISIBLE_DEVICES"
_OF_THE_HOST = ("LANG", "CUDA_VERSION", "CC", "CXX", "PYTHONPATH", "PATH")
_STEER_THE_CLIENT = ("HOME", "PATH", "TMPDIR", "USER")


def mount_over(server: Server, path: str) -> Mount | None:
    """Find the part of one of the server's own mounts that the container has at `path`."""
    inside = PurePath(option(server.engine_args, "--workdir", "-w") or "", path)
    for mount in sorted(server.resolved_mounts, key=lambda mount: -len(mount.target)):
        if inside.is_relative_to(mount.target):
            below = "" if mount.is_volume else inside.relative_to(mount.target)
            return Mount(str(PurePath(mount.source, below)), str(inside), mount.options)
    return None


def on_host(server: Server, path: str) -> str:
    """Translate a container's path to the host's. Anything else comes back as it is."""
    mount = mount_over(server, path) if path else None
    is_meant = mount and not mount.is_volume and (path[0] == "/" or os.path.lexists(mount.source))
    return mount.source if mount and is_meant else path


def seen_from_host(server: Server) -> Server:
    """Return the server with the paths that the host would use, for reading its model."""

    def mapped(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: mapped(child) for key, child in value.items()}
        return on_host(server, value) if isinstance(value, str) else value

    env = server.env | {name: mount.source for name, mount in hub_mounts(server, {}).items()}
    flags = {k: v if k in ("uds", "root-path") else mapped(v) for k, v in server.flags.items()}
    return replace(server, model=on_host(server, server.expanded_model), flags=flags, env=env)


def hub_mounts(server: Server, image_env: Mapping[str, str]) -> dict[str, Mount]:
    """Find the host's folder that the server's mounts give to each of the Hub's variables."""
    found = {name: mount_over(server, path) for name, path in _hub_paths(server, image_env).items()}
    return {name: mount for name, mount in found.items() if mount and not mount.is_volume}


def _hub_paths(server: Server, image_env: Mapping[str, str]) -> dict[str, str]:
    home = server.env.get("HF_HOME") or image_env.get("HF_HOME") or _USUAL_HF_HOME
    cache = server.env.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    own = {name: server.env[name] for name in _HF_PATHS if server.env.get(name)}
    return {"HF_HOME": home, "HF_HUB_CACHE": cache, **own}


def hub_cache_of(
    server: Server, environ: Mapping[str, str], image_env: Mapping[str, str], *, as_root: bool
) -> tuple[dict[str, str], list[Mount]]:
    """Choose the variables and mounts that give a container the Hugging Face cache and login.

    A container that is not root cannot enter /root. So folders are mounted at their host paths,
    and a volume from there under /volumes.
    """
    own = hub_mounts(server, image_env)
    environ = {**environ, **{name: mount.source for name, mount in own.items()}}
    folders = {"HF_HOME": hub_cache.home(environ), "HF_HUB_CACHE": hub_cache.cache_dir(environ)}
    if os.path.isfile(token := environ.get("HF_TOKEN_PATH", "")):  # noqa: PTH113 (may be barred)
        folders["HF_TOKEN_PATH"] = Path(token)
    env = {name: str(folder.absolute()) for name, folder in folders.items()}
    mounts = {
        name: Mount(p, p, own[name].options if name in own else "") for name, p in env.items()
    }
    for name, path in _hub_paths(server, image_env).items():
        if volume := volume_over(server, path):
            moves = not as_root and is_roots(path)
            place = f"{_VOLUMES}{volume.target}".replace("/root", "", 1) if moves else volume.target
            env[name] = str(place / PurePath(path).relative_to(volume.target))
            mounts[name] = volume._replace(target=place)
    return env, list(mounts.values())


def volume_over(server: Server, path: str) -> Mount | None:
    """Find the named volume in which the container has `path`."""
    over = [
        mount for mount in server.resolved_mounts if PurePath(path).is_relative_to(mount.target)
    ]
    innermost = max(over, key=lambda mount: len(mount.target), default=None)
    return innermost if innermost and innermost.is_volume else None


def has_hub_volume(server: Server, environ: Mapping[str, str]) -> bool:
    """Tell whether the cache that `hub_cache_of` chose is in a volume, unseen by the host."""
    cache = environ["HF_HUB_CACHE"]
    return any(volume_over(server, path) for path in (cache, cache.replace(_VOLUMES, "/root", 1)))


def is_roots(path: str) -> bool:
    return path.startswith("/root/")


def read_only(path: str) -> Iterator[Mount]:
    """Mount a file or folder at its host's path, and what its links lead to, as in a snapshot."""
    own = Path(os.path.abspath(path))  # noqa: PTH100 (resolve would follow a link)
    links = [child for child in own.rglob("*") if child.is_symlink() and child.exists()]
    # The target as the container will work it out, which follows no link of the folder itself.
    named = {os.path.normpath(link.parent / link.readlink()): link.resolve() for link in links}
    yield Mount(str(own), str(own), "ro")
    for target, source in sorted(named.items()):
        if not Path(target).is_relative_to(own):
            yield Mount(str(source), target, "ro")


def volume_options(mounts: list[Mount]) -> list[str]:
    """Spell mounts as options. Of two at one place, or one within its like, the first stays."""
    kept: dict[str, Mount] = {}
    for mount in mounts:
        if ":" in mount.source + mount.target:
            raise BadInput(f"{mount.source} cannot be mounted, because it has a colon.")
        if not any(_includes(earlier, mount) for earlier in kept.values()):
            kept.setdefault(os.path.normpath(mount.target), mount)
    return list(map(_spelled, kept.values()))


def _spelled(mount: Mount) -> str:
    if not (below := re.search(r"\bsubpath=([^,]+)", mount.options)):
        return f"--volume={mount}"
    fields = f"source={mount.source},target={mount.target},volume-subpath={below[1]}"
    return f"--mount=type=volume,{fields}{',readonly' * mount.is_read_only}"


def require_sources(server: Server) -> None:
    """Refuse a mount whose source is missing. Docker would make it, empty and as root."""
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


def option(words: list[str], *names: str) -> str | None:
    """Read the last value of an option, written as one word or two."""
    values = values_of(words, names)
    return values[-1] if values else None


def without(words: list[str], name: str) -> list[str]:
    pairs = zip(["", *words], words, strict=False)
    return [word for before, word in pairs if name not in (before, word.partition("=")[0])]


def check_engine_args(words: list[str]) -> None:
    """Refuse what would take the container out of modelctl's sight, or show a secret."""
    for name in (word.partition("=")[0] for word in words):
        if name in _REFUSED:
            raise BadInput(f"engine_args cannot hold {name}.", _REFUSED[name])
    for variable, _, value in (pair.partition("=") for pair in values_of(words, ("-e", "--env"))):
        if value and is_secret(variable, value):
            message = f"engine_args would put {variable} on a command line, for anyone to read."
            raise BadInput(message, f"Give it to modelctl instead: --env {variable}")


def values_of(words: list[str], names: tuple[str, ...]) -> list[str]:
    found = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name in names:
            found.append(value if equals else following)
    return found


def gpu_options(launch: Launch, engine: Engine) -> list[str]:
    if launch.server.emulate:
        return []
    if AMD_DRIVER.exists():
        return ["--device=/dev/kfd", "--device=/dev/dri"]
    if not (devices := _chosen(launch) or (["all"] if visible_gpus({}) else [])):
        return []
    if engine.is_podman:
        return [f"--device=nvidia.com/gpu={device}" for device in devices]
    # Docker reads the value as a line of CSV, so a list needs quotes of its own.
    return ["--gpus=all" if devices == ["all"] else f'--gpus="device={",".join(devices)}"']


def gpu_variables(launch: Launch) -> dict[str, str]:
    """Turn the host's indices into the container's, where only its own GPUs are counted."""
    indices = launch.env.get(_SELECTION, "").split(",")
    sees_all = {"--privileged", "--privileged=true"} & set(launch.server.engine_args)
    if sees_all or not (_chosen(launch) and all(map(str.isdecimal, indices))):
        return {}
    ascending = sorted(indices, key=int)
    return {_SELECTION: ",".join(str(ascending.index(index)) for index in indices)}


def toolkit_problem(engine: Engine) -> BadInput | None:
    """Find what is missing for this engine to pass NVIDIA's GPUs in, going by the host's files."""
    specs = (path for folder in CDI_FOLDERS for path in folder.glob("*") if path.is_file())
    if any(b"nvidia.com/gpu" in path.read_bytes() for path in specs):
        return None
    if not engine.is_podman and shutil.which("nvidia-container-runtime-hook"):
        return None
    last_step = (
        "sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"
        if engine.is_podman
        else "sudo systemctl restart docker"
    )
    return BadInput(
        f"{engine.name} cannot pass GPUs in: NVIDIA's Container Toolkit is not set up for it.",
        f"Install nvidia-container-toolkit, then: {last_step}",
        code="missing-toolkit",
    )


def _chosen(launch: Launch) -> list[str]:
    if "device-ids" in launch.flags:  # they count among all that the host's variable shows
        return []
    slices = [name for name in launch.env.get(_SELECTION, "").split(",") if name[:4] == "MIG-"]
    return launch.gpus or slices


def portable(shell_env: Mapping[str, str]) -> dict[str, str]:
    """Keep what of a shell's environment means the same inside: no paths and no libraries."""
    return {
        name: value
        for name, value in shell_env.items()
        if (name in CERTIFICATES and Path(value).exists())
        or not (value.startswith("/") or _is_of_the_host(name) or is_client_variable(name))
    }


def steers_the_client(name: str) -> bool:
    """Tell whether the client needs the host's value, so the container's must be spelled out."""
    return name in _STEER_THE_CLIENT or name.startswith(("XDG_", "LD_")) or is_client_variable(name)


def env_options(inside: Mapping[str, str]) -> list[str]:
    options = []
    for name, value in sorted(inside.items()):
        if steers_the_client(name) and is_secret(name, value):
            raise BadInput(
                f"{name} could reach the container only on a command line.", "Rename it."
            )
        options.append(f"--env={name}={value}" if steers_the_client(name) else f"--env={name}")
    return options


def _is_of_the_host(name: str) -> bool:
    return name in _OF_THE_HOST or name.startswith(("LC_", "LD_", "NVIDIA_"))

"""The folders in which a server keeps compiled kernels. Only these are measured or deleted."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from modelctl import paths
from modelctl.errors import ModelctlError
from modelctl.runtimes import RUNTIMES, runtime_named
from modelctl.runtimes.base import Runtime
from modelctl.servers.live import record


def cache_env(runtime: Runtime, name: str, exported: Mapping[str, str]) -> dict[str, str]:
    """Give each kind of kernel a folder. An exported variable chooses only the disk."""
    env = {}
    for variable, kind in runtime.cache_variables.items():
        root = paths.compile_cache_dir(name)
        if given := exported.get(variable):
            folder = os.path.expanduser(given)  # noqa: PTH111 (Path's raises on an unknown ~user)
            # modelctl/HOST/NAME keeps servers apart in a folder that they share.
            root = Path(folder).absolute().joinpath(*root.parts[-3:])
        env[variable] = str(root / kind)
    return env


def folders(name: str) -> list[Path]:
    """List the usual folder, then those that its last launch had under exported variables."""
    found = [paths.compile_cache_dir(name)]
    with suppress(ModelctlError):
        if launch := record.read(name):
            ours = launch.runtime.cache_variables.keys() - launch.server.env.keys()
            found += [Path(launch.env[key]).parent for key in sorted(ours & launch.env.keys())]
    return [f for f in dict.fromkeys(found) if f.parts[-3::2] == ("modelctl", name)]


def is_warm(name: str) -> bool:
    graphs = (folder / "vllm" / "torch_compile_cache" for folder in folders(name))
    return any(path.is_file() for folder in graphs for path in folder.rglob("*"))


def clear(name: str) -> None:
    """Delete the subfolders that `cache_env` names. The folder may be a link to a shared one."""
    kinds = {kind for each in RUNTIMES for kind in runtime_named(each).cache_variables.values()}
    for folder in folders(name):
        for child in (folder / kind for kind in kinds):
            if child.is_dir() and not child.is_symlink():
                shutil.rmtree(child)

"""A launch from a container image: the runtime's command, wrapped in the engine's."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from subprocess import CompletedProcess

from modelctl import paths
from modelctl.checkpoint import Checkpoint
from modelctl.errors import BadInput
from modelctl.runtimes.base import Input
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.mounts import Mount
from modelctl.servers.definition.server import ENGINES, Server
from modelctl.servers.launch import model_files
from modelctl.servers.launch.container import options
from modelctl.servers.launch.container.image import find_image, read_install
from modelctl.servers.launch.runtime_check import (
    IMPORT_SECONDS,
    broken_runtime,
    require_driver,
    trial_code,
)
from modelctl.servers.locks import Progress
from modelctl.supervisors import containers
from modelctl.supervisors.engine import Engine, find_engine, is_client_variable

_MISSING = 66
_FIND = f"""
import os, sys
for number, path in enumerate(sys.argv[1:]):
    if not os.access(path, os.R_OK):
        sys.stdout.write("\\n%d" % number)
        sys.exit({_MISSING})
"""
_OF_THE_SERVER = ("--name=", "--label=modelctl.", "--interactive")


class ImageTarget:
    """The `Target` of a server that has an `image`."""

    def __init__(
        self, server: Server, shell_env: Mapping[str, str], progress: Progress, *, pull: bool
    ) -> None:
        options.check_engine_args(server.engine_args)
        options.require_sources(server)
        self.server = server
        of_the_client = {k: v for k, v in os.environ.items() if is_client_variable(k)}
        self.shell_env = {**shell_env, **of_the_client}
        client_env = {k: v for k, v in self.shell_env.items() if options.steers_the_client(k)}
        self.engine = find_engine((server.engine,) if server.engine else ENGINES, client_env)
        options.require_own_user(server, self.engine)
        self.image = find_image(server, self.engine, progress, pull=pull)
        progress(f"Reading {server.image}")
        self.install = read_install(server, self.image.id, self._run_inside, progress)
        self.on_host = options.seen_from_host(server)
        self._hub_env, self._hub_mounts = options.hub_cache_of(
            server, self.shell_env | server.env, self.image.env
        )
        self.environ = self.shell_env | server.env | self._hub_env
        search_paths = {k: v for k, v in self.image.env.items() if k in ("PATH", "PYTHONPATH")}
        self.base_env = search_paths | options.portable(self.shell_env)

    def complete(self, launch: Launch) -> tuple[Launch, list[str]]:
        inside = launch.env | self._hub_env | options.user_variables(self.server, self.engine)
        if options.renumbers_gpus(launch):
            del inside["CUDA_VISIBLE_DEVICES"]
        container = containers.name_of(launch.name)
        mounts = [*self.server.resolved_mounts, *self._supplied(launch, inside)]
        lifeline = [str(self.install.python), "-I", str(containers.lifeline_path(launch.name))]
        argv = [
            *(self.engine.executable, *self._run_options(), "--interactive"),
            *(f"--name={container}", f"--label={containers.LABEL}={container}"),
            *options.gpu_options(launch, self.engine),
            *([f"--workdir={launch.directory}"] if self._uses_relative_paths() else []),
            *options.volume_options(mounts),
            *options.env_options(inside),
            *self.image.running([*lifeline, *launch.argv], self.server.engine_args),
        ]
        by_name = {k: v for k, v in inside.items() if not options.steers_the_client(k)}
        launch = replace(
            launch,
            server=replace(launch.server, engine=self.engine.name),
            argv=argv,
            env=by_name | dict(self.engine.env),
            image_id=self.image.id,
        )
        return launch, options.user_warnings(self.engine, mounts)

    def _run_options(self) -> list[str]:
        given = {word.partition("=")[0] for word in self.server.engine_args}
        return [
            *("run", "--rm", "--init", "--pull=never", "--no-healthcheck"),
            *("--log-driver=none", "--security-opt=label=disable"),
            *(["--pids-limit=-1"] if self.engine.is_podman else []),  # its default is 2,048 threads
            *([] if given & {"--network", "--net"} else ["--network=host"]),
            *([] if given & {"--ipc", "--shm-size"} else ["--ipc=host"]),
            *options.user_options(self.engine),
        ]

    def _run_inside(self, command: list[str], output: Mount) -> CompletedProcess[str]:
        given = {k: v for k, v in self.server.env.items() if k in ("PATH", "PYTHONPATH")}
        mounts = [m for m in self.server.resolved_mounts if m.is_volume or Path(m.source).exists()]
        return self.engine.run(
            *self._run_options(),
            *options.volume_options([*mounts, output]),
            *(f"--env={name}={value}" for name, value in given.items()),
            *self.image.running(command, self.server.engine_args),
            timeout=IMPORT_SECONDS,
        )

    def _local_inputs(self) -> list[str]:
        named = (each.path for each in _inputs(self.server))
        unmounted = (path for path in named if not options.mount_over(self.server, path))
        return [path for path in unmounted if not _is_only_inside(self.server, path)]

    def _uses_relative_paths(self) -> bool:
        given = [*self._local_inputs(), self.server.flags.get("download-dir", "/")]
        return any(not path.startswith("/") for path in given) and bool(self.server.directory)

    def _supplied(self, launch: Launch, inside: Mapping[str, str]) -> list[Mount]:
        """List what modelctl mounts, each at the path that it has on the host."""
        directory, flags = Path(launch.directory), self.server.flags
        caches = launch.runtime.cache_variables.keys() - self.server.env.keys()
        written = [
            *(paths.state_dir(launch.name), launch.gate, paths.compile_cache_dir(launch.name)),
            *(Path(inside[name]).parent for name in sorted(caches)),
        ]
        if (folder := flags.get("download-dir")) and not options.mount_over(self.server, folder):
            written.append(os.path.normpath(directory / folder))
        if launch.endpoint and launch.endpoint.socket_path:
            written.append(Path(launch.endpoint.socket_path).parent)
        read = [
            *self._local_inputs(),
            *filter(None, map(self.base_env.get, options.CERTIFICATES)),
        ]
        unchanged = [launch.bundle]
        if any(path.startswith("..") for path in read):  # no other mount would make the workdir
            unchanged.append(launch.directory)
        return [
            *(Mount(str(path), str(path)) for path in written if path),
            *self._hub_mounts,
            *(Mount(path, path, "ro") for path in unchanged if path),
            *(mount for path in read for mount in options.read_only(str(directory / path))),
        ]


def read_mounted_model(
    server: Server, environ: Mapping[str, str], *, replacing: bool
) -> tuple[Checkpoint | None, list[str]]:
    """Open and check a container's model, as far as the host can see it."""
    options.require_sources(server)
    on_host = options.seen_from_host(server)
    if _is_only_inside(server, server.expanded_model):
        return None, [f"Only the container has {on_host.model}, so modelctl cannot read it."]
    cache = options.mount_over(server, environ["HF_HUB_CACHE"])
    replacing &= not (cache and cache.is_volume) or Path(on_host.model).exists()
    checkpoint = model_files.find_checkpoint(on_host, environ)
    return checkpoint, model_files.check_model(on_host, environ, replacing=replacing)


def try_container(launch: Launch, *, replacing: bool, dry_run: bool) -> list[str]:
    """Check that the engine can give a launch its GPUs and files. Returns warnings."""
    wants_gpus = any("nvidia.com" in word or "--gpus" in word for word in launch.argv)
    problem = options.toolkit_problem(Engine(launch.argv[0], launch.env)) if wants_gpus else None
    if problem and dry_run:
        return [str(problem.problem)]
    if problem and _run_trial(launch, "").returncode:  # the engine may know better
        raise problem
    inputs = _inputs(launch.server)
    if replacing or any(_is_only_inside(launch.server, each.path) for each in inputs):
        _require_startable(launch, inputs, with_import=replacing)
    return []


def _inputs(server: Server) -> list[Input]:
    return model_files.inputs_of(server, server.env)


def _is_only_inside(server: Server, path: str) -> bool:
    """Tell whether a path can only be in the image or in a volume."""
    if all(path != each.path for each in _inputs(server)):  # a Hub id
        return False
    if mount := options.mount_over(server, path):
        return mount.is_volume or not Path(mount.source).exists()
    return not Path(server.working_directory, path).exists()


def _require_startable(launch: Launch, inputs: list[Input], *, with_import: bool) -> None:
    """Raise unless the container starts, finds these paths, and loads its runtime."""
    if with_import:
        require_driver(launch)
    code = _FIND + (trial_code(launch) if with_import else "")
    done = _run_trial(launch, code, *(each.path for each in inputs))
    if done.returncode == _MISSING:
        setting, path = inputs[int(done.stdout.split()[-1])]
        raise BadInput(
            f"{setting} names {path}, which is not on this host, in a mount or in the image.",
            "If it is there, the container's user may not read it.",
            code="missing-file",
        )
    if done.returncode:
        raise broken_runtime(launch, f"the image {launch.server.image}", done.stderr)


def second_container(launch: Launch) -> tuple[list[str], list[str]]:
    """Split a launch's command into the engine's, for another container like it, and the rest.

    The rest is `PYTHON -I lifeline.py`, and then the runtime's own command.
    """
    python = next(n for n, word in enumerate(launch.argv) if word.endswith("/lifeline.py")) - 2
    return list(filter(_suits_a_trial, launch.argv[:python])), launch.argv[python:]


def _run_trial(launch: Launch, code: str, *arguments: str) -> CompletedProcess[str]:
    """Run Python code in place of the runtime."""
    (engine, *opening), (python, *_) = second_container(launch)
    words = (*opening, python, "-c", code, *arguments)
    return Engine(engine, launch.env).run(*words, timeout=IMPORT_SECONDS)


def _suits_a_trial(word: str) -> bool:
    """Leave out the server's identity, and folders that the engine would have to make."""
    source = containers.source_of(word)
    return not word.startswith(_OF_THE_SERVER) and (source is None or source.exists())

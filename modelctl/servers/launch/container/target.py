"""A launch from a container image: the runtime's command, wrapped in the engine's."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from subprocess import CompletedProcess

from modelctl import paths
from modelctl.checkpoint import Checkpoint
from modelctl.errors import BadInput, ModelctlError
from modelctl.runtimes.base import Input
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.mounts import Mount
from modelctl.servers.definition.server import ENGINES, Server
from modelctl.servers.launch import model_files
from modelctl.servers.launch.container import network, options, user
from modelctl.servers.launch.container.image import find_image, read_install
from modelctl.servers.launch.runtime_check import (
    IMPORT_SECONDS,
    broken_runtime,
    require_driver,
    trial_code,
)
from modelctl.servers.locks import Progress
from modelctl.supervisors import containers
from modelctl.supervisors.engine import Engine, find_engine, is_client_variable, last_words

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
        self.server, self._networks = server, network.Networks.of(server.engine_args)
        self._engine_args = network.apart_from_networks(server.engine_args)
        of_the_client = {k: v for k, v in os.environ.items() if is_client_variable(k)}
        self.shell_env = {**shell_env, **of_the_client}
        client_env = {k: v for k, v in self.shell_env.items() if options.steers_the_client(k)}
        self.engine = find_engine((server.engine,) if server.engine else ENGINES, client_env)
        user.require_own_user(server, self.engine)
        self.image = find_image(server, self.engine, progress, pull=pull)
        self._of_volumes = self._absent_volumes()
        progress(f"Reading {server.image}")
        self.install = read_install(server, self.image.id, self._run_inside, progress)
        self.on_host = options.seen_from_host(server)
        as_root = user.is_root_inside(self.engine)
        self._hub_env, self._hub_mounts = options.hub_cache_of(
            server, self.shell_env | server.env, self.image.env, as_root=as_root
        )
        if pull and not as_root:  # which is to say, in no dry run
            self._take_over_volumes(progress)
        self.environ = self.shell_env | server.env | self._hub_env
        search_paths = {k: v for k, v in self.image.env.items() if k in ("PATH", "PYTHONPATH")}
        self.base_env = search_paths | options.portable(self.shell_env)

    def complete(self, launch: Launch) -> tuple[Launch, list[str]]:
        inside = launch.env | self._hub_env | options.gpu_variables(launch)
        inside |= user.user_variables(self.server, self.engine)
        joining, command, warnings = self._networks.joined(
            self.engine, launch.endpoint, launch.argv
        )
        container = containers.name_of(launch.name)
        mounts = [*self.server.resolved_mounts, *self._supplied(launch, inside)]
        lifeline = [str(self.install.python), "-I", str(containers.lifeline_path(launch.name))]
        argv = [
            *(self.engine.executable, *self._run_options(), *joining, "--interactive"),
            *(f"--name={container}", f"--label={containers.LABEL}={container}"),
            *options.gpu_options(launch, self.engine),
            *([f"--workdir={launch.directory}"] if self._uses_relative_paths() else []),
            *options.volume_options(mounts),
            *options.env_options(inside),
            *self.image.running([*lifeline, *command], self._engine_args),
        ]
        by_name = {k: v for k, v in inside.items() if not options.steers_the_client(k)}
        launch = replace(
            launch,
            server=replace(launch.server, engine=self.engine.name),
            argv=argv,
            env=by_name | dict(self.engine.env),
            image_id=self.image.id,
        )
        return launch, [*warnings, *self._of_volumes, *user.user_warnings(self.engine, mounts)]

    def _absent_volumes(self) -> list[str]:
        """Warn of each volume that the engine is about to make, as when another store has it."""
        return [
            f"{self.engine.name} had no volume {name}, so it begins empty. "
            "Docker, Podman and `sudo podman` each keep their own."
            for name in dict.fromkeys(m.source for m in self.server.resolved_mounts if m.is_volume)
            if self.engine.run("volume", "inspect", name).returncode
        ]

    def _take_over_volumes(self, progress: Progress) -> None:
        """Give the user what an earlier container wrote as root, which can still use it."""
        supplied = [*self._hub_mounts, *user.way_into_root(self.server, self.engine)]
        if not (volumes := user.written_volumes(self.server, supplied)):
            return
        progress("Checking its volumes")
        code = [str(self.install.python), "-I", "-c", user.HAND_OVER, str(os.getuid())]
        as_root = ["--user=0:0", "--cap-add=CHOWN", "--cap-add=DAC_OVERRIDE"]
        done = self._run_inside([*code, *(v.target for v in volumes)], *volumes, more=as_root)
        changed = set(done.stdout.split())
        self._of_volumes += [
            f"The container runs as you, so what root owned in the volume {v.source} is now yours."
            for v in volumes
            if v.target in changed and v.options != "nocopy"
        ]
        if done.returncode:
            said = last_words(done.stderr)
            self._of_volumes.append(f"It runs as you, and may not write to its volumes: {said}")

    def _run_options(self) -> list[str]:
        given = {word.partition("=")[0] for word in self.server.engine_args}
        return [
            *("run", "--rm", "--init", "--pull=never", "--no-healthcheck"),
            *("--log-driver=none", "--security-opt=label=disable"),
            *(["--pids-limit=-1"] if self.engine.is_podman else []),  # its default is 2,048 threads
            *([] if given & {"--ipc", "--shm-size"} else ["--ipc=host"]),
            *user.user_options(self.engine),
        ]

    def _run_inside(
        self, command: list[str], *extra: Mount, more: Sequence[str] = ()
    ) -> CompletedProcess[str]:
        given = {k: v for k, v in self.server.env.items() if k in ("PATH", "PYTHONPATH")}
        mounts = [m for m in self.server.resolved_mounts if m.is_volume or Path(m.source).exists()]
        return self.engine.run(
            *(*self._run_options(), network.HOSTS),
            *options.volume_options([*mounts, *extra]),
            *(f"--env={name}={value}" for name, value in given.items()),
            *self.image.running(command, [*self._engine_args, *more]),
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
            *user.way_into_root(self.server, self.engine),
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
    in_volume = options.has_hub_volume(server, environ) and not Path(on_host.model).exists()
    try:
        checkpoint = model_files.find_checkpoint(on_host, environ)
    except ModelctlError as error:
        if not in_volume:
            raise
        return None, [f"{error.message} Its volume may hold it, where modelctl cannot look."]
    return checkpoint, model_files.check_model(
        on_host, environ, replacing=replacing and not in_volume
    )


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
    engine, run, *rest = filter(_suits_a_trial, launch.argv[:python])
    return [engine, run, network.HOSTS, *network.apart_from_networks(rest)], launch.argv[python:]


def _run_trial(launch: Launch, code: str, *arguments: str) -> CompletedProcess[str]:
    """Run Python code in place of the runtime."""
    (engine, *opening), (python, *_) = second_container(launch)
    words = (*opening, python, "-c", code, *arguments)
    return Engine(engine, launch.env).run(*words, timeout=IMPORT_SECONDS)


def _suits_a_trial(word: str) -> bool:
    """Leave out the server's identity, and folders that the engine would have to make."""
    source = containers.source_of(word)
    return not word.startswith(_OF_THE_SERVER) and (source is None or source.exists())

"""From a server's definition to a launch that is known to be valid. Nothing is changed here."""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from modelctl import paths
from modelctl.budget.profiles import load_profile
from modelctl.client import Endpoint
from modelctl.errors import BadInput, DoesNotFit, ModelctlError
from modelctl.files import private_dir
from modelctl.memory.plan import Plan
from modelctl.plugin.gate_files import FOLDER_VARIABLE
from modelctl.runtimes import installs, runtime_named
from modelctl.runtimes.extras import LaunchContext, LaunchExtras
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.install import Install
from modelctl.runtimes.toolchain import search_path
from modelctl.servers import locks
from modelctl.servers.definition import keys, personal_keys, store
from modelctl.servers.definition.launch import Launch, PlanSummary
from modelctl.servers.definition.server import Server
from modelctl.servers.launch import environment, placement
from modelctl.servers.launch.bundle import Bundle, bundle_with
from modelctl.servers.launch.downloads import cached_commit, held_to
from modelctl.servers.launch.environment import load_seconds
from modelctl.servers.launch.fitting import Fitted, Fitting
from modelctl.servers.launch.keying import keyed
from modelctl.servers.launch.model_files import in_directory, require_loadable
from modelctl.servers.launch.target import read_model, target_of, try_out
from modelctl.servers.live import compiled, neighbours
from modelctl.servers.locks import Progress
from modelctl.supervisors.base import Foreground


@dataclass(frozen=True)
class LaunchOptions:
    """The circumstances of a launch, which are no part of its server's definition."""

    supervisor: str = ""
    leaving: Launch | None = None
    """A running server that this launch takes the place of."""

    force: bool = False
    dry_run: bool = False
    earlier_env: Mapping[str, str] = field(default_factory=dict)
    """What the last launch copied from its shell, which a restart keeps."""

    earlier_commit: str | None = None
    """The model's commit that a rollback returns to. Any other launch takes the newest."""

    evicted: tuple[str, ...] = ()
    """Other servers whose memory is to count as free."""

    evicting: bool = False
    """Whether they are really to be stopped for it, which calls for every check of a swap."""

    fit: bool = False
    """Take the plan's best advice, even at a cost in accuracy."""

    @property
    def replacing(self) -> bool:
        return bool(self.leaving) or self.evicting

    def gone_before(self, name: str) -> list[str]:
        """Name the servers that will not be running when `name` loads."""
        return [name, *self.evicted, *([self.leaving.name] if self.leaving else [])]


@dataclass(frozen=True)
class Prepared:
    """A launch that has been checked, with what its owner should be told about it."""

    launch: Launch
    warnings: list[str]
    notes: list[str] = field(default_factory=list)
    bundle: Bundle | None = None
    plan: Plan | None = None
    refusal: ModelctlError | None = None
    """Why it should not be launched. The caller raises it, after showing the plan."""


@contextmanager
def prepare(
    wanted: Server | Launch, options: LaunchOptions, progress: Progress
) -> Iterator[Prepared]:
    """Check and plan a server's launch, or check a recorded launch that is to be repeated.

    Its port and GPUs stay reserved until the block ends, except in a dry run.
    """
    with ExitStack() as reservation:
        with in_directory(wanted.server if isinstance(wanted, Launch) else wanted) as directory:
            if isinstance(wanted, Launch):
                place = _repeated(wanted, options)
            else:
                place = _Draft(wanted, directory, options, progress).placed
            prepared = (
                place() if options.dry_run else _reserved(place, options, reservation, progress)
            )
            launch = prepared.launch
            if options.force or not prepared.refusal:
                progress(f"Checking {launch.runtime.title} {launch.runtime_version}")
                prepared.warnings.extend(
                    try_out(
                        launch,
                        prepared.bundle,
                        replacing=options.replacing,
                        dry_run=options.dry_run,
                    )
                )
        yield prepared


def _reserved(
    place: Callable[[], Prepared], options: LaunchOptions, held: ExitStack, progress: Progress
) -> Prepared:
    """Choose and reserve a place. What a neighbour holds is known only once it has loaded."""
    while True:
        with locks.placement(progress):
            prepared = place()
            launch = prepared.launch
            gone = options.gone_before(launch.name)
            if not placement.loading_first(launch.gpus, besides=gone):
                held.enter_context(placement.reserve(launch, options.leaving))
                return prepared
        while loading := placement.loading_first(launch.gpus, besides=gone):
            neighbours.pause_for(loading[0], progress)


def _repeated(launch: Launch, options: LaunchOptions) -> Callable[[], Prepared]:
    """Check what a recorded launch needs from the disk. Its place was chosen long ago."""
    afresh = f"Launch it afresh: modelctl restart {launch.name}"
    if launch.bundle and not Path(launch.bundle).is_dir():
        raise BadInput(f"The plugin that it loads, {launch.bundle}, has been deleted.", afresh)
    if launch.gate:
        try:
            private_dir(Path(launch.gate))
        except OSError:
            raise BadInput(f"Its gate's folder, {launch.gate}, cannot be made.", afresh) from None
    as_loaded = held_to(launch.commit, launch.server, launch.shell_env)
    _, warnings = read_model(as_loaded, launch.env, replacing=options.replacing)
    return lambda: Prepared(launch, warnings)


class _Draft:
    """A launch with all but its port and GPUs. This is the slow part, so it takes no lock."""

    def __init__(
        self, server: Server, directory: Path, options: LaunchOptions, progress: Progress
    ) -> None:
        runtime = runtime_named(server.runtime)
        if server.emulate and not runtime.has_emulator:
            message = (
                f"--emulate runs vLLM on the CPU, and has nothing like it for {runtime.title}."
            )
            raise BadInput(message, "Leave it out, or rehearse with vLLM.", code="no-emulator")
        server, self.api_key, of_keys = keyed(server, options.supervisor)
        inherited = {**options.earlier_env, **environment.inherited(os.environ)}
        shell_env = keys.without_variable(server, inherited)  # the definition alone gives a key
        server, warnings = placement.within_allocation(server)
        require_loadable(server.model, server.runtime, server.flags)
        try:
            target = target_of(server, shell_env, progress, pull=not options.dry_run)
        except installs.NotInstalled as missing:
            missing.check_launch = partial(_check_before_install, server, shell_env, options)
            raise
        warnings += runtime.check_flags(server.flags, target.install, target.environ)
        progress(f"Reading {server.model}")
        self.commit = cached_commit(server, shell_env, options.earlier_commit or "main")
        as_loaded = held_to(options.earlier_commit, server, shell_env)
        checkpoint, doubts = read_model(as_loaded, target.environ, replacing=options.replacing)
        self.server, self.options, self.runtime, self.target = server, options, runtime, target
        self.directory = directory
        self.context = LaunchContext(
            flags=target.on_host.flags,
            profile=load_profile(server.profile),
            emulate=server.emulate,
            checkpoint=checkpoint,
            install=target.install,
            environ=target.environ,
            own_env=server.env,
            settings_id=settings_id(server, target.install),
            state_dir=paths.state_dir(server.name),
            gate_dir=paths.gate_dir(server.name),
            plain=server.plain,
            name=server.name,
            served_names=tuple(runtime.model_names(server.expanded_model, server.flags)),
        )
        self.checked, self.of_keys = LaunchExtras(warnings=warnings + doubts), of_keys
        self.extras = self._extras_for(self.context)

    def _extras_for(self, context: LaunchContext) -> LaunchExtras:
        return self.checked + self.runtime.extras(context) + self.of_keys

    def placed(self) -> Prepared:
        """Give it an endpoint and GPUs that are free at this moment."""
        server, options, context = self.server, self.options, self.context
        endpoint = None
        if not self.runtime.rank(server.flags):
            endpoint = placement.endpoint_for(server, options.leaving, options.evicted)
        extras = self.extras + _listening_at(endpoint)
        fitted = Fitting(
            server,
            extras.applied_to(context.flags),
            context.checkpoint,
            context.install,
            {**context.environ, **extras.env},
            options.gone_before(server.name),
            takes_advice=options.fit,
            may_save=options.supervisor != Foreground.name,
        ).fit(dry_run=options.dry_run)
        if fitted.chosen:  # They count as if typed: an fp8 cache, say, needs other kernels.
            digest = settings_id(_with_flags(server, fitted.chosen), context.install)
            context = replace(context, flags=context.flags | fitted.chosen, settings_id=digest)
            extras = self._extras_for(context) + _listening_at(endpoint)
        return self._assembled(endpoint, fitted, extras + fitted.extras, context)

    def _assembled(
        self,
        endpoint: Endpoint | None,
        fitted: Fitted,
        extras: LaunchExtras,
        context: LaunchContext,
    ) -> Prepared:
        server, runtime, target = self.server, self.runtime, self.target
        install = target.install
        flags = extras.applied_to(server.flags)
        command = runtime.command(install, server.expanded_model, flags, self.context.state_dir)
        bundle = bundle_with(extras.entry_points) if extras.entry_points else None
        own_caches = compiled.cache_env(runtime, server.name, target.shell_env)
        env = target.base_env | own_caches | server.env | extras.env | command.secret_env
        env[runtime.load_timeout_variable] = str(load_seconds(server, target.environ))
        launch = Launch(
            server=_pinned(server, endpoint, fitted),
            settings_id=context.settings_id,
            supervisor=self.options.supervisor,
            runtime_version=install.version,
            argv=command.argv,
            flags={
                name: value for name, value in flags.items() if name not in runtime.secret_flags
            },
            env=env | _search_paths(env, install, bundle, extras),
            shell_env=target.shell_env,
            directory=str(self.directory),
            endpoint=endpoint,
            api_key=self.api_key,
            gate=extras.env.get(FOLDER_VARIABLE),
            bundle=str(bundle.path) if bundle else None,
            gpus=fitted.uuids,
            plan=PlanSummary(**fitted.plan.to_json()) if fitted.plan else None,
            secret_files=command.secret_files | extras.files,
            commit=self.commit,
        )
        launch, more = target.complete(launch)
        warnings = extras.warnings + more + _overruled(server, env)
        if (checkpoint := self.context.checkpoint) and checkpoint.hub_failure:
            warnings.append(f"{checkpoint.hub_failure.message} Its cached copy was read.")
        has_key = bool(self.api_key) or personal_keys.in_force()
        if endpoint and (gap := runtime.opening(env, plain=server.plain, keyed=has_key)):
            warnings.append(str(gap))
        peers = runtime.peers(flags)
        notes = extras.notes + [f"Before it loads, it waits for {peers}."] * bool(peers)
        return Prepared(launch, warnings, notes, bundle, fitted.plan, fitted.refusal)


def _check_before_install(
    server: Server, shell_env: Mapping[str, str], options: LaunchOptions, version: str
) -> None:
    """Raise the refusals that need no vLLM, so that gigabytes are not installed for nothing."""
    environ, folder = {**shell_env, **server.env}, installs.folder_of(version)
    with in_directory(server):
        checkpoint, _ = read_model(server, environ, replacing=options.replacing)
        if options.force or server.emulate:
            return
        coming = Install(installs.executable_of(version), folder / "bin/python", version, folder)
        leaving = options.gone_before(server.name)
        fitting = Fitting(server, server.flags, checkpoint, coming, environ, leaving, options.fit)
        if refusal := fitting.fit(dry_run=options.dry_run).refusal:
            if isinstance(refusal, DoesNotFit):
                refusal.hint = (
                    f"{refusal.hint}\nFor the choices: modelctl plan-memory {server.model}"
                )
            raise refusal


def _listening_at(endpoint: Endpoint | None) -> LaunchExtras:
    if endpoint is None:
        return LaunchExtras()
    if endpoint.socket_path:
        return LaunchExtras(flags={"uds": endpoint.socket_path})
    return LaunchExtras(flags={"host": endpoint.host, "port": endpoint.port})


def _pinned(server: Server, endpoint: Endpoint | None, fitted: Fitted) -> Server:
    """Record what was left to modelctl, so that the next start chooses the same."""
    if endpoint and not endpoint.socket_path:
        server = replace(server, port=endpoint.port)
    if fitted.lasting:
        server = _with_flags(server, fitted.chosen)
    return replace(server, gpus=list(fitted.uuids)) if fitted.picked else server


def _with_flags(server: Server, flags: Flags) -> Server:
    return replace(server, flags=server.flags | flags)


def _search_paths(
    env: Mapping[str, str], install: Install, bundle: Bundle | None, extras: LaunchExtras
) -> dict[str, str]:
    """Add modelctl's entries to the search paths, keeping the user's own."""

    def joined(separator: str, *parts: str | None) -> str:
        return separator.join(filter(None, parts))

    extended = {"PATH": search_path(install, env)}
    if bundle:
        extended["PYTHONPATH"] = joined(os.pathsep, str(bundle.path), env.get("PYTHONPATH"))
    if "VLLM_PLUGINS" in env:
        ours = [name for group in extras.entry_points.values() for name in group]
        extended["VLLM_PLUGINS"] = joined(",", env["VLLM_PLUGINS"], *ours)
    return extended


def _overruled(server: Server, env: Mapping[str, str]) -> list[str]:
    """Warn of the server's own variables that another of its settings replaces."""
    replaced = [key for key, value in server.env.items() if env.get(key) != value]
    if not (server.gpus or server.emulate):  # the same GPUs are then only named another way
        replaced = [key for key in replaced if key != "CUDA_VISIBLE_DEVICES"]
    return [
        f"The {key} that it is given is not used, because modelctl sets that from its other "
        f"settings. Change those, or: --unset {key}"
        for key in replaced
    ]


def settings_id(server: Server, install: Install) -> str:
    """Digest what shapes responses, which the address and the keys do not."""
    ignored = ("host", "uds", *runtime_named(server.runtime).secret_flags)
    flags = {name: value for name, value in server.flags.items() if name not in ignored}
    shaping = [server.model, flags, repr(load_profile(server.profile)), install.version]
    return hashlib.sha256(json.dumps(shaping, sort_keys=True).encode()).hexdigest()[:8]


def refusal_without(name: str, leaving: Collection[str]) -> ModelctlError | None:
    """Tell why `name` should not start once `leaving` have stopped. An invalid launch raises.

    This is the verdict of `start`, except that a server is not squeezed below its share while
    another on-demand server could make way.
    """
    prepared = _rehearsed(name, leaving, evicting=False)
    if prepared.refusal or not (prepared.plan and prepared.plan.squeezed):
        return prepared.refusal
    staying = neighbours.on_gpus(prepared.launch.gpus, besides=[name, *leaving])
    stoppable = [launch for launch in staying if not launch.runtime.stores_responses(launch.env)]
    if sleepers := [launch.name for launch in stoppable if store.load(launch.name).on_demand]:
        return DoesNotFit(f"{name}'s share of the GPU is not free beside {', '.join(sleepers)}.")
    return None


def require_launchable(name: str, leaving: Collection[str]) -> None:
    """Make the slow checks, such as the runtime's import, before `leaving` are stopped for it."""
    _rehearsed(name, leaving, evicting=True)


def _rehearsed(name: str, leaving: Collection[str], *, evicting: bool) -> Prepared:
    options = LaunchOptions(dry_run=True, evicted=tuple(leaving), evicting=evicting)
    with prepare(store.load(name), options, lambda _: None) as prepared:
        return prepared

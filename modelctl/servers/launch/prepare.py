"""From a server's definition to a launch that is known to be valid. Nothing is changed here."""

import hashlib
import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from modelctl import paths
from modelctl.budget.profiles import load_profile
from modelctl.checkpoint import Checkpoint
from modelctl.client import Endpoint
from modelctl.errors import BadInput, DoesNotFit, ModelctlError
from modelctl.files import private_dir
from modelctl.memory.plan import Plan
from modelctl.plugin.gate_files import FOLDER_VARIABLE
from modelctl.runtimes import runtime_named
from modelctl.runtimes.extras import LaunchContext, LaunchExtras
from modelctl.runtimes.install import Install, find_install
from modelctl.runtimes.toolchain import search_path
from modelctl.servers.definition import keys, store
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import Server
from modelctl.servers.launch import environment, model_files
from modelctl.servers.launch.bundle import Bundle, bundle_with
from modelctl.servers.launch.environment import load_seconds
from modelctl.servers.launch.fitting import Fitted, Fitting
from modelctl.servers.launch.keying import keyed
from modelctl.servers.launch.model_files import in_directory, require_loadable
from modelctl.servers.launch.placement import endpoint_for, within_allocation
from modelctl.servers.launch.runtime_check import require_importable
from modelctl.servers.launch.target import target_of
from modelctl.servers.live import compiled, neighbours
from modelctl.servers.locks import Progress


@dataclass(frozen=True)
class LaunchOptions:
    supervisor: str
    leaving: Launch | None = None
    """A running server that this launch takes the place of."""

    force: bool = False
    dry_run: bool = False
    earlier_env: Mapping[str, str] = field(default_factory=dict)
    """What the last launch copied from its shell, which a restart keeps."""

    evicted: tuple[str, ...] = ()
    """Other servers whose memory is to count as free."""

    evicting: bool = False
    """Whether they are really to be stopped for it, which calls for every check of a swap."""


@dataclass(frozen=True)
class Prepared:
    launch: Launch
    bundle: Bundle | None
    plan: Plan | None
    refusal: ModelctlError | None
    """Why it should not be launched. The caller raises it, after showing the plan."""

    warnings: list[str]
    notes: list[str]


def prepare(server: Server, options: LaunchOptions, progress: Progress) -> Prepared:
    runtime = runtime_named(server.runtime)
    if server.emulate and not runtime.has_emulator:
        message = f"--emulate runs vLLM on the CPU, and has nothing like it for {runtime.title}."
        raise BadInput(message, "Leave it out, or rehearse with vLLM.", code="no-emulator")
    server, api_key, key_warnings, key_notes = keyed(server, options.supervisor)
    inherited = {**options.earlier_env, **environment.inherited(os.environ)}
    shell_env = keys.without_variable(server, inherited)  # a key comes from the definition alone
    server, warnings = within_allocation(server)
    replacing = bool(options.leaving) or options.evicting
    with in_directory(server) as directory:
        require_loadable(server.model, server.runtime, server.flags)
        target = target_of(server, shell_env, progress, pull=not options.dry_run)
        install, environ, host_flags = target.install, target.environ, target.on_host.flags
        warnings += runtime.check_flags(server.flags, install, environ)
        progress(f"Reading {server.model}")
        checkpoint, doubts = target.read_model(replacing=replacing)
        context = LaunchContext(
            flags=host_flags,
            profile=load_profile(server.profile),
            emulate=server.emulate,
            checkpoint=checkpoint,
            install=install,
            environ=environ,
            own_env=server.env,
            settings_id=settings_id(server, install),
            state_dir=paths.state_dir(server.name),
            gate_dir=paths.gate_dir(server.name),
            plain=server.plain,
            name=server.name,
            served_names=tuple(runtime.model_names(server.expanded_model, server.flags)),
        )
        additions = runtime.extras(context)
        headless = runtime.rank(server.flags)
        endpoint = None if headless else endpoint_for(server, options.leaving, options.evicted)
        additions += _listening_at(endpoint)
        leaving = [
            server.name,
            *options.evicted,
            *([options.leaving.name] if options.leaving else []),
        ]
        unfitted = additions.applied_to(host_flags)
        fitting = Fitting(server, unfitted, checkpoint, install, environ | additions.env, leaving)
        fitted = fitting.fit(progress, dry_run=options.dry_run)
    additions += fitted.additions

    flags = additions.applied_to(server.flags)
    command = runtime.command(install, server.expanded_model, flags, paths.state_dir(server.name))
    bundle = bundle_with(additions.entry_points) if additions.entry_points else None
    own_caches = compiled.cache_env(runtime, server.name, shell_env)
    env = target.base_env | own_caches | server.env | additions.env | command.secret_env
    env[runtime.load_timeout_variable] = str(load_seconds(server, environ))
    launch = Launch(
        server=_pinned(server, endpoint, fitted),
        settings_id=context.settings_id,
        supervisor=options.supervisor,
        runtime_version=install.version,
        argv=command.argv,
        flags={name: value for name, value in flags.items() if name not in runtime.secret_flags},
        env=env | _search_paths(env, install, bundle, additions),
        shell_env=target.shell_env,
        directory=str(directory),
        endpoint=endpoint,
        api_key=api_key,
        gate=additions.env.get(FOLDER_VARIABLE),
        bundle=str(bundle.path) if bundle else None,
        gpus=fitted.uuids,
        plan=fitted.plan.to_json() if fitted.plan else None,
        secret_files=command.secret_files | additions.files,
    )
    launch, more = target.complete(launch)
    warnings += doubts + additions.warnings + more + key_warnings
    warnings += _hub_warnings(checkpoint) + _overruled(server, env)
    if endpoint and (gap := runtime.opening(env, plain=server.plain, keyed=bool(launch.api_key))):
        warnings.append(str(gap))
    if options.force or not fitted.refusal:
        progress(f"Checking {runtime.title} {install.version}")
        warnings += target.try_out(launch, replacing=replacing, dry_run=options.dry_run)
    notes = additions.notes + key_notes
    return Prepared(launch, bundle, fitted.plan, fitted.refusal, warnings, notes)


def _listening_at(endpoint: Endpoint | None) -> LaunchExtras:
    if endpoint is None:
        return LaunchExtras()
    if endpoint.socket_path:
        return LaunchExtras(flags={"uds": endpoint.socket_path})
    return LaunchExtras(flags={"host": endpoint.host, "port": endpoint.port})


def _pinned(server: Server, endpoint: Endpoint | None, fitted: Fitted) -> Server:
    """What was left to modelctl is saved, so that the next start chooses the same."""
    if endpoint and not endpoint.socket_path:
        server = replace(server, port=endpoint.port)
    return replace(server, gpus=list(fitted.uuids)) if fitted.picked else server


def _search_paths(
    env: Mapping[str, str], install: Install, bundle: Bundle | None, additions: LaunchExtras
) -> dict[str, str]:
    """The user's own are extended, never replaced."""

    def joined(separator: str, *parts: str | None) -> str:
        return separator.join(filter(None, parts))

    extended = {"PATH": search_path(install, env)}
    if bundle:
        extended["PYTHONPATH"] = joined(os.pathsep, str(bundle.path), env.get("PYTHONPATH"))
    if "VLLM_PLUGINS" in env:
        ours = [name for group in additions.entry_points.values() for name in group]
        extended["VLLM_PLUGINS"] = joined(",", env["VLLM_PLUGINS"], *ours)
    return extended


def _overruled(server: Server, env: Mapping[str, str]) -> list[str]:
    """Warnings for the server's own variables that another of its settings replaces."""
    replaced = [key for key, value in server.env.items() if env.get(key) != value]
    if not (server.gpus or server.emulate):  # the same GPUs are then only named another way
        replaced = [key for key in replaced if key != "CUDA_VISIBLE_DEVICES"]
    return [
        f"The {key} that it is given is not used, because modelctl sets that from its other "
        f"settings. Change those, or: --unset {key}"
        for key in replaced
    ]


def _hub_warnings(checkpoint: Checkpoint | None) -> list[str]:
    failure = checkpoint.hub_failure if checkpoint else None
    return [f"{failure.message} Its cached copy was read."] if failure else []


def settings_id(server: Server, install: Install) -> str:
    """A digest of what shapes responses, which the address and the keys do not."""
    ignored = ("host", "uds", *runtime_named(server.runtime).secret_flags)
    flags = {name: value for name, value in server.flags.items() if name not in ignored}
    shaping = [server.model, flags, repr(load_profile(server.profile)), install.version]
    return hashlib.sha256(json.dumps(shaping, sort_keys=True).encode()).hexdigest()[:8]


_AFRESH = "Launch it afresh: modelctl restart {}"


def require_repeatable(launch: Launch) -> None:
    afresh = _AFRESH.format(launch.name)
    if launch.bundle and not Path(launch.bundle).is_dir():
        raise BadInput(f"The plugin that it loads, {launch.bundle}, has been deleted.", afresh)
    if launch.gate:
        try:
            private_dir(Path(launch.gate))
        except OSError:
            raise BadInput(f"Its gate's folder, {launch.gate}, cannot be made.", afresh) from None
    with model_files.in_directory(launch.server):
        _check_container(launch) if launch.server.image else _check_native(launch)


def _check_native(launch: Launch) -> None:
    server = launch.server
    install = find_install(server.runtime, launch.argv[0])
    model_files.find_checkpoint(server, launch.env)
    model_files.check_files(server, launch.env, replacing=True)
    if install.version != launch.runtime_version:
        changed = f"from {launch.runtime_version} to {install.version}"
        message = f"{launch.runtime.title} has changed {changed} since the launch."
        raise BadInput(message, _AFRESH.format(launch.name))
    require_importable(launch, install)


def _check_container(launch: Launch) -> None:
    from modelctl.servers.launch.container import options, target

    options.require_sources(launch.server)
    on_host = options.seen_from_host(launch.server)
    if (is_local := Path(on_host.model).is_dir()) or not on_host.model.startswith(("/", ".")):
        model_files.find_checkpoint(on_host, launch.env)
        model_files.check_model(on_host, launch.env, replacing=is_local)
    inputs = model_files.inputs_of(launch.server, launch.server.env)
    target.require_startable(launch, inputs, with_import=True)


def refusal_without(name: str, leaving: Collection[str]) -> ModelctlError | None:
    """Why `name` should not start once `leaving` have stopped. An invalid launch raises.

    This is the verdict of `start`, except that a server is not squeezed below its share while
    another on-demand server could make way.
    """
    options = LaunchOptions(supervisor="", dry_run=True, evicted=tuple(leaving))
    prepared = prepare(store.load(name), options, lambda _: None)
    if prepared.refusal or not (prepared.plan and prepared.plan.squeezed):
        return prepared.refusal
    staying = neighbours.on_gpus(prepared.launch.gpus, besides=[name, *leaving])
    if sleepers := [launch.name for launch in staying if store.load(launch.name).on_demand]:
        return DoesNotFit(f"{name}'s share of the GPU is not free beside {', '.join(sleepers)}.")
    return None


def require_launchable(name: str, leaving: Collection[str]) -> None:
    """Make the slow checks, such as the runtime's import, before `leaving` are stopped for it."""
    options = LaunchOptions(supervisor="", dry_run=True, evicted=tuple(leaving), evicting=True)
    prepare(store.load(name), options, lambda _: None)

"""Whether this machine, and the servers defined on it, are ready to serve."""

import os
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from modelctl import paths
from modelctl.errors import BadInput, ModelctlError, Problem
from modelctl.memory.gpus import survey, visible_gpus
from modelctl.runtimes import runtime_named
from modelctl.runtimes.install import Install, find_install
from modelctl.runtimes.toolchain import missing_tools
from modelctl.runtimes.vllm.abilities import has_v2_processors
from modelctl.runtimes.vllm.flag_table import TESTED_VERSION
from modelctl.runtimes.vllm.middleware import AUTHENTICATE
from modelctl.servers.definition import keys, personal_keys, store
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import ENGINES, Server
from modelctl.servers.launch import environment, keying, placement
from modelctl.servers.launch.bundle import bundle_with
from modelctl.servers.launch.container.options import toolkit_problem
from modelctl.servers.launch.container.target import ImageTarget
from modelctl.servers.launch.runtime_check import too_old
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.status import observe_all
from modelctl.servers.locks import Progress
from modelctl.supervisors.base import bus_hint
from modelctl.supervisors.engine import find_engine
from modelctl.supervisors.systemd import Systemd, linger_command, lingering
from modelctl.wording import counted, size

LOW_DISK_BYTES = 20 * 2**30
FULL_DISK_BYTES = 2**30
PLUGIN_SECONDS = 180

# Python 3.10 has no -P to keep the working directory off the path.
_LOAD_PLUGIN = """
import gc, sys; sys.path[:] = filter(None, sys.path); gc.disable()
import importlib, pkgutil, modelctl.plugin as plugin
for module in pkgutil.walk_packages(plugin.__path__, "modelctl.plugin."):
    if module.name not in sys.argv:
        importlib.import_module(module.name)
import modelctl_kernels.launcher
"""


Level = Literal["ok", "warning", "problem"]


class Finding(NamedTuple):
    """One line of `doctor`'s report."""

    check: str
    level: Level
    detail: str
    fix: str | None = None

    @classmethod
    def of(cls, check: str, problem: Problem, level: Level = "problem") -> "Finding":
        return cls(check, level, problem.message, problem.hint)


def examine(executable: str | None, progress: Progress) -> Iterator[Finding]:
    servers, running = [], {}
    for name in store.names():
        try:
            servers.append(store.load(name))
        except ModelctlError as error:
            yield Finding.of("server file", error.problem)
        try:
            if instance := Instance.of(name):
                running[name] = instance.launch
        except ModelctlError as error:
            yield Finding.of("launch record", error.problem)
    yield from _hangs(list(running))
    yield from _user_manager()
    yield from _driver(servers)
    native = [server for server in servers if not server.image]
    if native or executable or not servers:
        yield from _runtimes(native, executable, progress)
        yield from _build_tools(native, executable)
    in_images = (found for s in servers if s.image for found in _image(s, progress))
    yield from dict.fromkeys(in_images)
    yield from _disks()
    yield from list(_port_clashes(servers, running)) or [Finding("ports", "ok", "None clash.")]
    # As each runs, even if its file is broken, or else as its file would start it.
    in_force = {s.name: s for s in servers} | {name: each.server for name, each in running.items()}
    exposed = [found for s in in_force.values() if (found := _exposure(s, running.get(s.name)))]
    yield from exposed or [Finding("exposure", "ok", "No server is beyond loopback without a key.")]
    yield from filter(None, (_open_routes(s, running.get(s.name)) for s in in_force.values()))


def _hangs(running: list[str]) -> Iterator[Finding]:
    for status in observe_all(running):
        if (problem := status.problem) and problem.code == "hung":
            yield Finding(
                "hang", "problem", f"{status.name} hangs. {problem.message}", problem.hint
            )


def _user_manager() -> Iterator[Finding]:
    if not Systemd().reachable():
        detail = "None answers, so servers run detached and do not start at boot."
        hint = bus_hint() or "On a systemd machine, log in over SSH."
        yield Finding("user manager", "warning", detail, hint)
        return
    yield Finding("user manager", "ok", "systemd answers on the user bus.")
    if lingering():
        yield Finding("lingering", "ok", "Servers outlive your logins.")
    else:
        yield Finding("lingering", "problem", "Logging out stops your servers.", linger_command())


def _driver(servers: list[Server]) -> Iterator[Finding]:
    driver, gpus, faults = survey()
    if driver and gpus:
        names = ", ".join(sorted({gpu.name for gpu in gpus}))
        yield Finding("driver", "ok", f"{driver.version}, {counted(len(gpus), 'GPU')}: {names}")
    elif not faults:
        fix = "Install NVIDIA's driver, and see that `nvidia-smi` works. Until then, use --emulate."
        faults = [BadInput("NVML shows no GPU.", fix)]
    for fault in faults:
        yield _unless_emulated(servers, "driver", fault)


def _unless_emulated(servers: list[Server], check: str, fault: BadInput) -> Finding:
    all_emulated = bool(servers) and all(server.emulate for server in servers)
    return Finding.of(check, fault.problem, "warning" if all_emulated else "problem")


def _runtimes(
    servers: list[Server], executable: str | None, progress: Progress
) -> Iterator[Finding]:
    in_use = {(server.runtime, server.executable): None for server in servers}
    for runtime, named in [("vllm", executable)] if executable or not in_use else in_use:
        title = runtime_named(runtime).title
        try:
            install = find_install(runtime, named)
        except ModelctlError as error:
            yield Finding.of(title, error.problem)
            continue
        users = [s for s in servers if (s.runtime, s.executable) == (runtime, named)]
        environs = [os.environ | server.env for server in users] or [dict(os.environ)]
        if fault := next(filter(None, (too_old(install, env) for env in environs)), None):
            yield _unless_emulated(users, "CUDA", fault)
        found = f"{install.version} at {install.executable}"
        if runtime_named(runtime).tested_release in (None, install.release[:2]):
            yield Finding(title, "ok", found)
        else:
            yield Finding(title, "warning", f"{found}. modelctl is tested with {TESTED_VERSION}.")
        if runtime_named(runtime).runs_plugin:
            progress(f"Loading the plugin into {install.python}")
            yield _plugin(install)


def _plugin(install: Install) -> Finding:
    bundle = bundle_with({})
    bundle.install()
    unused = [] if has_v2_processors(install) else ["modelctl.plugin.processor"]
    search = os.pathsep.join(filter(None, [str(bundle.path), os.environ.get("PYTHONPATH")]))
    try:
        done = subprocess.run(
            [install.python, "-c", _LOAD_PLUGIN, *unused],
            env=os.environ | {"PYTHONPATH": search},
            capture_output=True,
            errors="replace",
            timeout=PLUGIN_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Finding("plugin", "problem", f"Importing it took over {PLUGIN_SECONDS} s.")
    if done.returncode == 0:
        return Finding("plugin", "ok", "The kernel, gate and recorder import in vLLM's Python.")
    cause = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
    fix = f"Install vLLM {TESTED_VERSION} afresh, or start servers with --plain."
    return Finding("plugin", "problem", f"It does not import: {cause}", fix)


def _build_tools(servers: list[Server], executable: str | None) -> Iterator[Finding]:
    """Look for compilers in each server's own environment. An emulated one compiles nothing."""
    if executable or not servers:
        servers = [Server("any", "any", executable=executable)]
    lacking: dict[Problem, list[str]] = defaultdict(list)
    checked = False
    for server in (server for server in servers if not server.emulate):
        with suppress(ModelctlError):  # a missing runtime has its own finding
            install = find_install(server.runtime, server.executable)
            for tool in missing_tools(install, os.environ | server.env):
                lacking[tool].append(server.name)
            checked = True
    for tool, names in lacking.items():
        about = f"{', '.join(names)}: " if len(servers) > 1 else ""
        yield Finding("build tools", "warning", about + tool.message, tool.hint)
    if checked and not lacking:
        yield Finding("build tools", "ok", "What kernels are compiled with is there.")


def _image(server: Server, progress: Progress) -> Iterator[Finding]:
    try:
        engine = find_engine((server.engine,) if server.engine else ENGINES, {})
    except ModelctlError as error:
        yield Finding.of("engine", error.problem)
        return
    yield Finding("engine", "ok", f"{engine.executable} answers.")
    if not server.emulate and visible_gpus({}) and (problem := toolkit_problem(engine)):
        yield Finding("GPU toolkit", "problem", problem.message, problem.hint)
    shell = environment.inherited(os.environ)
    try:
        install = ImageTarget(server, shell, progress, pull=False).install
    except ModelctlError as error:
        absent = error.code == "unknown-image"
        yield Finding.of("image", error.problem, "warning" if absent else "problem")
        return
    title = runtime_named(server.runtime).title
    yield Finding("image", "ok", f"{server.image} holds {title} {install.version}.")


def _disks() -> Iterator[Finding]:
    from huggingface_hub.constants import HF_HUB_CACHE

    uses: dict[int, list[str]] = defaultdict(list)
    free: dict[int, int] = {}
    places = {
        "weights": Path(HF_HUB_CACHE),
        "compiled kernels": paths.compile_cache_dir(""),
        "logs": paths.host_state_dir(),
    }
    for use, path in places.items():
        existing = next(folder for folder in (path, *path.parents) if folder.exists())
        uses[existing.stat().st_dev].append(use)
        free[existing.stat().st_dev] = shutil.disk_usage(existing).free
    for device, room in free.items():
        detail = f"{size(room)} free for {', '.join(uses[device])}."
        if room >= LOW_DISK_BYTES:
            yield Finding("disk", "ok", detail)
        else:
            fix = "Free some, or point HF_HOME or XDG_CACHE_HOME at a larger disk."
            yield Finding("disk", "warning" if room >= FULL_DISK_BYTES else "problem", detail, fix)


def _port_clashes(servers: list[Server], running: Collection[str]) -> Iterator[Finding]:
    for port in dict.fromkeys(server.port for server in servers if server.port):
        sharing = [server for server in servers if server.port == port]
        names = [server.name for server in sharing]
        if len(names) > 1:
            detail = f"{', '.join(names)} share port {port}, so only one can run at a time."
            yield Finding("ports", "warning", detail, "That is fine for --replace.")
        if any(name in running for name in names):
            continue
        for server in sharing:
            try:
                placement.endpoint_for(server, leaving=None)
            except ModelctlError as error:
                fix = f"modelctl start {server.name} --port PORT"
                yield Finding("ports", "problem", f"{server.name}: {error.message}", fix)


def _open_routes(server: Server, launch: Launch | None) -> Finding | None:
    """Report the routes that modelctl cannot guard."""
    runtime = runtime_named(server.runtime)
    if runtime.rank(server.flags):
        return None
    environ = launch.env if launch else os.environ | server.env
    if launch:
        keyed = bool(launch.api_key or launch.owner_key)
    else:
        keyed = bool(keys.find(server, environ).keys) or personal_keys.in_force()
    opening = runtime.opening(environ, plain=server.plain, keyed=keyed)
    if launch and launch.gate and AUTHENTICATE not in launch.flags.get("middleware", []):
        gap = "/invocations and others need no key" if keyed else "web pages are not kept out"
        detail = f"An older modelctl launched it, so {gap}."
        opening = Problem("open-routes", detail, f"modelctl restart {server.name}")
    if opening is None:
        return None
    return Finding("open routes", "warning", f"{server.name}: {opening.message}", opening.hint)


def _exposure(server: Server, launch: Launch | None) -> Finding | None:
    """Report a server that is open to the network."""
    name = server.name
    fix = f"modelctl {'restart' if launch else 'add'} {name} --new-api-key"
    if launch:
        endpoint, key = launch.endpoint, launch.api_key
    else:
        try:
            key = keying.keyed(server, supervisor="").key
        except BadInput as refusal:
            return Finding("exposure", "problem", refusal.message, fix)
        serves = not runtime_named(server.runtime).rank(server.flags)
        endpoint = placement.wanted_endpoint(server) if serves else None
    if key or personal_keys.in_force() or not (endpoint and endpoint.exposed):
        return None
    detail = f"{name} listens on {endpoint.host} with no API key"
    if server.no_api_key:
        return Finding("exposure", "warning", f"{detail}, as --no-api-key allows.", fix)
    return Finding("exposure", "problem", f"{detail}.", fix)

"""`clear-cache`: the same launch again under a new pid, or only its prefixes dropped."""

from functools import partial
from pathlib import Path

from modelctl.errors import Busy, ModelctlError
from modelctl.plugin.gate_files import RESET_PREFIXES_PATH
from modelctl.servers import gate, locks
from modelctl.servers.launch.prepare import LaunchOptions, prepare
from modelctl.servers.live.compiled import clear as clear_compiled
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.status import observe
from modelctl.servers.operations.apply import apply
from modelctl.servers.operations.guard import DrainOptions, Guard
from modelctl.servers.operations.reporter import Outcome, Reporter
from modelctl.servers.operations.stopping import require_restartable


def clear_all(name: str, drain: DrainOptions, reporter: Reporter, *, compiled: bool) -> Outcome:
    """Repeat a server's launch, which empties every cache that it holds in memory."""
    with locks.server(name, drain.lock_timeout, reporter.progress):
        guard = Guard(name, drain, reporter)
        guard.check_ownership()
        guard.check_load()
        old = observe(name)
        launch = require_restartable(old)
        options = LaunchOptions(leaving=launch, dry_run=drain.dry_run)
        with prepare(launch, options, reporter.progress) as prepared:
            reporter.passed("its executable and model still make a valid launch")
            if drain.dry_run:
                return Outcome(launch, changed=False, ready=True, pid=old.pid)
            delete = partial(clear_compiled, name) if compiled else lambda: None
            return apply(prepared, reporter, replacing=guard, once_stopped=delete)


def clear_prefixes(name: str, drain: DrainOptions, reporter: Reporter) -> Outcome:
    """Have a server drop its reusable prefixes, with no restart."""
    with locks.server(name, drain.lock_timeout, reporter.progress):
        guard = Guard(name, drain, reporter)
        instance = guard.check_ownership()
        guard.check_load()
        launch, pid = instance.launch, instance.pid
        path, headers = _prefix_route(instance)
        if not drain.dry_run:
            with guard.emptied(stopping=False):
                status = launch.client.send("POST", path, headers).status
            if status in (400, 409):
                message = f"{name} kept its prefixes, because a running request is using some."
                raise Busy(message, "Add --wait to let it finish first.")
            if status != 200:
                message = f"{name} answered HTTP {status} when asked to drop its prefixes."
                raise ModelctlError(message, f"modelctl logs {name}")
        if launch.runtime.offloads_prefixes(launch.flags):
            reporter.warn(
                f"{name} also offloads prefixes through a KV connector. "
                "Some connectors ignore a reset, and their prefixes can still hit."
            )
        return Outcome(launch, not drain.dry_run, ready=True, pid=pid, previous_pid=pid)


def _prefix_route(instance: Instance) -> tuple[str, dict[str, str]]:
    launch = instance.launch
    if path := launch.runtime.flush_path:
        return path, launch.runtime.flush_headers(launch.server.flags, launch.env)
    if launch.gate and (header := gate.owner_header(Path(launch.gate), instance.pids())):
        return RESET_PREFIXES_PATH, header
    message = f"Prefixes are dropped through modelctl's gate, and {launch.name} has none."
    raise ModelctlError(message, f"Restart it instead: modelctl clear-cache {launch.name}")

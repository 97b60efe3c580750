"""The servers that a request can name, as their files and launches stand."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from modelctl import paths
from modelctl.budget.policy import Profile
from modelctl.budget.profiles import ROUTED_VARIABLE, profile_in
from modelctl.errors import ModelctlError
from modelctl.runtimes import runtime_named
from modelctl.runtimes.base import Scheduling
from modelctl.runtimes.vllm.middleware import COUNT_USAGE
from modelctl.servers import gate
from modelctl.servers.definition import keys, store
from modelctl.servers.definition import remote as remote_file
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.remote import Remote
from modelctl.servers.definition.server import Server, pending_changes
from modelctl.servers.live import record
from modelctl.servers.live.instance import Instance


class Entry(NamedTuple):
    """A server as requests see it: the names that reach it, and the keys that open it."""

    name: str
    saved: Server | None
    """None if its file is missing or wrong, as `problem` then says."""

    models: list[str]
    """The names that the server itself answers to, its served name first."""

    keys: list[str]
    problem: ModelctlError | None = None
    stores_responses: bool = False
    counts_usage: bool = False
    """It was launched with the recorder that writes its own ledger."""
    profile: Profile | None = None
    """What the router applies to its requests, where its runtime cannot."""
    remote: Remote | None = None
    """Set for a server on another machine, which has no `saved`."""
    scheduling: Scheduling = Scheduling()

    @property
    def on_demand(self) -> bool:
        return bool(self.saved and self.saved.on_demand)


def names() -> list[str]:
    return [*store.names(), *store.remote_names()]


def read_all() -> dict[str, Entry]:
    """Read the servers of this machine."""
    return {entry.name: entry for entry in map(read, store.names()) if entry}


def stamps() -> dict[str, int]:
    """Sum up, by server, the files that a command or an edit changes. It only looks at folders."""
    state, found = paths.host_state_dir(), defaultdict[str, int](int)
    for folder, prefix, suffix in (
        (paths.servers_dir(), "", ".toml"),
        (paths.remotes_dir(), "", ".toml"),
        (paths.secrets_dir(), "", ".toml"),
        (state / "servers", "", ""),
        (state / "locks", "server-", ""),
    ):
        with suppress(OSError), os.scandir(folder) as files:
            for file in files:
                with suppress(OSError):
                    stat, name = file.stat(), file.name.removeprefix(prefix).removesuffix(suffix)
                    found[name] += hash((stat.st_ino, stat.st_size, stat.st_ctime_ns))
    return found


def context_of(saved: Server) -> int | None:
    """Work out the context that a stopped server will have. It may have to ask the Hub."""
    from modelctl.memory.fields import Unsizable

    with suppress(ModelctlError, OSError, Unsizable):
        return _planned_context(saved)
    return None


def _planned_context(saved: Server) -> int | None:
    from modelctl.memory.facts import read_config
    from modelctl.memory.model import read_model
    from modelctl.servers.launch.container.options import seen_from_host
    from modelctl.servers.launch.model_files import open_as_launched

    asked = saved.flags.get("max-model-len", saved.flags.get("context-length"))
    if isinstance(asked, int) and asked > 0:
        return asked
    last = record.read_if_sound(saved.name)
    if last and last.plan and last.plan.max_model_len and not pending_changes(last.server, saved):
        return last.plan.max_model_len
    if asked is not None:  # it takes what fits
        return None
    server = seen_from_host(saved) if saved.image else saved
    folder = server.working_directory / server.expanded_model
    model = str(folder) if folder.exists() else server.expanded_model
    checkpoint = open_as_launched(model, server.flags, waking_environ(saved.name) | server.env)
    return read_model(read_config(checkpoint, server.flags)).context_limits.default


def of_launch(launch: Launch, saved: Server | None = None) -> Entry:
    server, runtime = launch.server, launch.runtime
    models = runtime.model_names(server.expanded_model, launch.flags)
    stores = runtime.stores_responses(launch.env)
    counts = COUNT_USAGE in launch.flags.get("middleware", ())
    profile = profile_in(launch.env, ROUTED_VARIABLE)
    scheduling = runtime.scheduling(launch.flags)
    if launch.plan and not scheduling.slots:
        scheduling = scheduling._replace(slots=launch.plan.request_limit)
    if launch.gate and gate.ranks_callers(Path(launch.gate)):
        scheduling = scheduling._replace(ranks_callers=True)
    entry = Entry(launch.name, saved, models, launch.api_keys, None, stores, counts, profile)
    return entry._replace(scheduling=scheduling)


def waking_environ(name: str) -> dict[str, str]:
    """Make a wake's environment. It keeps what the last launch had from its shell, but its key."""
    last = record.read_if_sound(name)
    environ = keys.without_variable(last.server, last.shell_env) if last else {}
    with suppress(ModelctlError):
        return environ | _routers_environ(store.load(name), last)
    return environ | dict(os.environ)


def _routers_environ(server: Server, last: Launch | None) -> dict[str, str]:
    """Copy the router's environment, less a key in it that would replace the server's own."""
    has_own = keys.find(server, {}, last.api_keys if last else []).keys
    return keys.without_variable(server, os.environ) if has_own else dict(os.environ)


def read(name: str) -> Entry | None:
    """Read one server's entry. A headless rank has none, since it serves no HTTP."""
    if remote := remote_file.find(name):
        return Entry(name, None, [remote.model] if remote.model else [], [], remote=remote)
    saved, instance, problem = None, None, None
    try:
        instance = Instance.of(name)
        saved = store.load(name)
    except ModelctlError as error:
        problem = error
    if instance:
        return of_launch(instance.launch, saved) if instance.launch.endpoint else None
    if saved is None:
        return Entry(name, None, [], [], problem)
    runtime = runtime_named(saved.runtime)
    if runtime.rank(saved.flags):
        return None
    models = runtime.model_names(saved.expanded_model, saved.flags)
    last = record.read_if_sound(name)
    found = keys.find(saved, _routers_environ(saved, last), last.api_keys if last else [])
    return Entry(name, saved, models, found.keys)

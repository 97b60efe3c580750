"""Finding the way to a server for a verb that talks to it, and getting it ready."""

import sys
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from typing import NamedTuple

from modelctl.cli import output
from modelctl.cli.names import alias_for
from modelctl.client import Client, session_errors
from modelctl.errors import ModelctlError, NotReady
from modelctl.router import catalog, discovery
from modelctl.servers.definition import remote, store
from modelctl.servers.definition.edits import StartRequest
from modelctl.servers.definition.launch import Launch
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.remote import observe_remote
from modelctl.servers.live.status import observe

_WAKE_SECONDS = 3600


class Reached(NamedTuple):
    client: Client
    model: str
    """What a request calls it."""


def default_server() -> str:
    """Name the server that is meant when none is named: the only one, or the only one running."""
    running = []
    for name in store.names():
        with suppress(ModelctlError):  # Another server's broken record is no obstacle.
            if Instance.of(name):
                running.append(name)
    return store.resolve_name(running[0] if len(running) == 1 else None, or_remote=True)


def is_elsewhere(name: str | None) -> bool:
    """Tell whether a name is a remote server's or an alias, so that there is nothing to start."""
    return bool(name and (name in store.remote_names() or alias_for(name)))


def elsewhere(name: str, *, router: bool = False) -> Reached:
    """Go straight to a remote server, or through the router if asked to, or to an alias."""
    if not router and (found := remote.find(name)):
        status = observe_remote(found)
        if status.problem:
            raise NotReady(status.problem.message, status.problem.hint, code=status.problem.code)
        return Reached(found.client, status.model or name)
    if (client := discovery.client()) is None:
        raise NotReady(f"The router is not running, and {name} needs it.", "modelctl router start")
    return Reached(client, name)


def through_router(name: str, *, asked: bool = False) -> Reached | None:
    """Go through the router if asked to, or if it may stop this server while we talk to it."""
    router = discovery.client()
    if router is None and asked:
        raise NotReady("The router is not running.", "modelctl router start")
    entry = catalog.read_all().get(name) if router else None
    if entry is None and asked:
        raise NotReady(f"The router does not serve {name}.", f"modelctl status {name}")
    if not (router and entry and (asked or entry.on_demand)):
        return None
    # The server's own key opens less than the router's does.
    return Reached(replace(router, key=next(iter(entry.keys), router.key)), name)


def directly(launch: Launch) -> Reached:
    """Go straight to a server. A Hub id tells clients the model's family, and a path nothing."""
    is_path = launch.served_name.startswith(("/", "."))
    has_own_name = launch.name in catalog.of_launch(launch).models
    return Reached(launch.client, launch.name if is_path and has_own_name else launch.served_name)


def made_ready(
    request: StartRequest, *, yes: bool = False, force: bool = False, new_key: bool = False
) -> Launch:
    """Start a server as `start` does unless it serves already, and keep stdout for the caller."""
    name, status = request.name, observe(request.name)
    if not (request.edits.changes_settings or new_key):
        if status.state == "ready" and status.launch:
            return status.launch
        if routed := through_router(name):
            _wake(routed)
            return observe(name).require_ready("a client")
    from modelctl.cli.narration import Narrator
    from modelctl.cli.start import start_server

    with redirect_stdout(sys.stderr):
        narrator = Narrator(as_json=False)
        return start_server(request, narrator, yes=yes, force=force, new_api_key=new_key).launch


def _wake(routed: Reached) -> None:
    """Have the router start the server, since it also makes room for it."""
    with (
        output.progress() as progress,
        session_errors("The router"),
        routed.client.http(_WAKE_SECONDS) as http,
    ):
        progress(f"Waking {routed.model}")
        reply = http.post("/tokenize", json={"model": routed.model, "prompt": "a"})
    if reply.status_code == 503:
        raise NotReady(f"The router could not wake {routed.model}.", "modelctl router logs")


def way_to_lengthen(name: str, tokens: int | str = "TOKENS") -> str:
    """Say how to give a model a longer context, which only its own server can be given."""
    if is_elsewhere(name):
        return f"raise --max-model-len on the server behind {name}"
    return f"modelctl restart {name} --max-model-len {tokens}"


def say_what_runs(name: str) -> None:
    status = observe(name)
    if status.active:
        output.note(f"{name} is still running at {status.url}. To stop it: modelctl stop {name}")

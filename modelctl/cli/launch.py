"""The `launch` verb, which becomes a coding agent that is pointed at a server."""

import os
import shlex
import shutil
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated
from urllib.parse import quote, urlsplit

import typer

from modelctl import paths
from modelctl.cli import output, reaching
from modelctl.cli.names import server_named
from modelctl.client import Client, ProbeError, RemoteClient
from modelctl.errors import BadInput, ModelctlError, NotReady
from modelctl.files import private_dir, write_atomically
from modelctl.router import catalog, discovery, tls
from modelctl.servers.definition import store
from modelctl.servers.definition.edits import Edits, StartRequest
from modelctl.servers.definition.launch import Launch
from modelctl.servers.live.remote import context_in
from modelctl.servers.live.status import observe
from modelctl.servers.responses.agents import CLIENTS, NO_KEY, ClientSetup, KnownClient, ServedModel
from modelctl.servers.responses.history import evidence_from
from modelctl.wording import did_you_mean

_ALIASES = {"claude-code": "claude", "openwebui": "open-webui"}
_ASSUMED_CONTEXT = 32_768


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="CLIENT [NAME] [-- ARGS...]",
            help="claude, codex, opencode or aider; the server; and the client's own arguments.",
        ),
    ] = None,
    only_print: Annotated[
        bool,
        typer.Option(
            "--print", help="Print the settings instead. Also for open-webui, openai and anthropic."
        ),
    ] = False,
    router: Annotated[
        bool,
        typer.Option("--router", help="Go through the router, as for a server that is on demand."),
    ] = False,
) -> None:
    """Run a coding agent on a server's model, with its address, key and true context length.

    A stopped server is started. None of the client's own files is changed.
    Exits with the client's status. What --print gives includes the key.
    """
    program, name, arguments = _split(words or [])
    client, name = CLIENTS[program], name or reaching.default_server()
    is_here = not reaching.is_elsewhere(name)
    name = server_named(name, f"launch {program} NAME") if is_here else name
    executable = None if only_print else _executable(program, client)
    if is_here:
        reached, launch = _reach(name, router=router, may_start=not only_print)
        served = _served(name, reached, _context_here(name, launch), paths.state_dir(name))
    else:
        reached, launch = reaching.elsewhere(name, router=router), None
        state = discovery.folder() / f"for-{quote(name, safe='')}"
        served = _served(name, reached, _context_elsewhere(name, reached), state)
    served, trusted = _verifiable(served, reached.client)
    setup = client.setup(served)
    setup = setup.trusting(trusted, served.folder) if trusted else setup
    for file, text in setup.files.items():
        private_dir(file.parent)
        write_atomically(file, text)
    where = f"{served.model} at {served.url}, with a context of {served.context:,} tokens"
    output.note(f"For {client.title}: {where}.")
    if setup.remark and setup.before(arguments) == setup.arguments + arguments:
        output.note(setup.remark)
    obstacles = _obstacles(client, name, served, launch)
    for obstacle in obstacles:
        output.warn(obstacle)
    argv = [program, *setup.before(arguments)]
    if executable is None:
        output.say(_script(client, setup, argv))
        return
    if obstacles and output.can_ask():  # The client may clear the screen.
        print("Press Enter to go on, or Ctrl-C to stop. ", end="", file=sys.stderr, flush=True)
        with suppress(EOFError):
            input()
    if is_here:
        output.note(f"{name} stays running afterwards. To stop it: modelctl stop {name}")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(executable, argv, setup.environ(os.environ, urlsplit(served.url).hostname or ""))


def _split(words: list[str]) -> tuple[str, str | None, list[str]]:
    at = words.index("--") if "--" in words else len(words)
    ours, listing = words[:at], f"Clients: {', '.join(CLIENTS)}"
    if not ours:
        raise BadInput("Name a client, as in: modelctl launch claude", listing, code="usage")
    if len(ours) > 2:
        hint = "modelctl launch CLIENT NAME -- ARGS"
        raise BadInput("The client's own arguments go after --.", hint, code="usage")
    program = _ALIASES.get(ours[0].lower(), ours[0].lower())
    if program not in CLIENTS:
        hint = did_you_mean(program, CLIENTS) or listing
        raise BadInput(f"There is no client named {ours[0]!r}.", hint, code="unknown-client")
    return program, next(iter(ours[1:]), None), words[at + 1 :]


def _executable(program: str, client: KnownClient) -> str:
    if client.install is None:
        message = f"modelctl does not run {client.title}, but it can print the settings."
        raise BadInput(message, f"modelctl launch {program} --print", code="usage")
    if found := shutil.which(program):
        return found
    message = f"{client.title} is not installed: there is no `{program}` on PATH."
    raise ModelctlError(message, f"Get it with: {client.install}", code="no-client")


def _reach(name: str, *, router: bool, may_start: bool) -> tuple[reaching.Reached, Launch | None]:
    routed, status = reaching.through_router(name, asked=router), observe(name)
    if may_start:
        launch = reaching.made_ready(StartRequest(name, Edits()))
    elif routed and not status.active:
        return routed, None
    else:
        launch = status.require_ready("--print")
    return routed or reaching.directly(launch), launch


def _context_here(name: str, launch: Launch | None) -> int:
    live = launch and launch.client.context_of(launch.served_name)
    known = live or evidence_from(name).server.context
    if context := known or catalog.context_of(store.load(name)):
        return context
    message = f"The context length of {name} is not known until it runs."
    raise NotReady(message, f"modelctl start {name}")


def _context_elsewhere(name: str, reached: reaching.Reached) -> int:
    client, model = reached
    with suppress(ProbeError):
        if context := context_in(client.model(model) or client.models().get(model, {})):
            return context
    output.warn(f"{name} does not tell its context length, so {_ASSUMED_CONTEXT:,} is assumed.")
    return _ASSUMED_CONTEXT


def _served(name: str, reached: reaching.Reached, context: int, state: Path) -> ServedModel:
    client, hint = reached.client, "Run `modelctl router start`, and add --router."
    if client.endpoint.socket_path:
        raise BadInput(f"{name} listens on a Unix socket, which these clients cannot use.", hint)
    if not (path := client.path("/v1/")).endswith("/v1/"):
        raise BadInput(f"The address of {name} does not end in /v1, as these clients need.", hint)
    folder = state / "clients" / str(client.endpoint.port)
    url = client.endpoint.http_url + path.removesuffix("/v1/")
    return ServedModel(url, client.key or NO_KEY, reached.model, context, folder)


def _verifiable(served: ServedModel, way: Client) -> tuple[ServedModel, Path | None]:
    """Give an address that a client can verify, and any certificate that it must trust for that."""
    trusted = way.ca_file if isinstance(way, RemoteClient) else None
    if way.endpoint.tls and (router := discovery.running()) and router.endpoint == way.endpoint:
        trusted, key = router.settings["tls_cert"], router.settings["tls_key"]
        host = tls.certified_host(str(trusted), key, way.endpoint.local_host)
        served = replace(served, url=way.endpoint._replace(host=host).http_url)
    return served, Path(trusted).expanduser() if trusted else None


def _obstacles(
    client: KnownClient, name: str, served: ServedModel, launch: Launch | None
) -> list[str]:
    found = []
    if client.calls_tools and launch and not launch.runtime.calls_tools(launch.flags):
        found.append(
            f"Tools are off on {name}, and {client.title} cannot work without them. "
            f"To see why, and what turns them on: modelctl check {name}"
        )
    if served.context < client.least_context:
        found.append(
            f"A context of {served.context:,} tokens is too short for {client.title}. Its own "
            f"prompt takes about {client.prompt_tokens:,}, before any file or answer. Choose "
            "another model or, if this one allows more: "
            + reaching.way_to_lengthen(name, client.least_context)
        )
    return found


def _script(client: KnownClient, setup: ClientSetup, argv: list[str]) -> str:
    """Write the settings for a shell, with no comment: an interactive zsh would run it."""
    lines = [f"unset {' '.join(setup.unset)}"] if setup.unset else []
    lines += [f"export {name}={shlex.quote(value)}" for name, value in setup.env.items()]
    return "\n".join([*lines, shlex.join(argv)] if client.install else lines)

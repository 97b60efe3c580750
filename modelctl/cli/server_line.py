"""Reading which server a command line names, and the runtime's flags that follow."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from modelctl.cli import clashes
from modelctl.cli.names import refuse_if_elsewhere, server_named
from modelctl.cli.runtime_line import first_saved, install_for, read
from modelctl.cli.settings import ServerOptions
from modelctl.errors import BadInput
from modelctl.router import aliases
from modelctl.runtimes import RUNTIMES, runtime_named
from modelctl.servers.definition import store
from modelctl.servers.definition.edits import StartRequest
from modelctl.servers.definition.server import check_name, name_for
from modelctl.servers.launch.model_files import require_loadable
from modelctl.wording import did_you_mean

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="MODEL|NAME [FLAGS]...",
        help="A Hub id, a folder or a saved server, and any flags of `vllm serve`.",
    ),
]
Name = Annotated[str | None, typer.Option(metavar="NAME", help="By default taken from the model.")]
RuntimeName = Annotated[
    str | None, typer.Option(metavar="RUNTIME", help="vllm, the default, or sglang.")
]


def request_from(
    verb: str, words: list[str], name: str | None, runtime: str | None, settings: ServerOptions
) -> StartRequest:
    """Read what a line of `start`, `add`, `chat` or `pull` asks for."""
    if runtime not in (None, *RUNTIMES):
        raise BadInput(f"--runtime must be {' or '.join(RUNTIMES)}.")
    runtime = runtime or _pasted_runtime(words)
    saved = first_saved([name or "", *words[:1], *words[-1:]])
    parser = runtime_named(runtime or (saved.runtime if saved else RUNTIMES[0]))
    _require_vllm(settings, parser.name)
    likely = saved or first_saved([*words, *(name_for(word) for word in words if "/" in word)])
    find = partial(install_for, parser, likely, settings.edits({}))
    target, flags = read(words, parser, find, named=name in store.names())
    require_loadable(target or "", parser.name, flags)
    name, model = _name_and_model(verb, target, name)
    aliases.refuse_as_server(name)
    clashes.check(settings, flags, first_saved([name]))
    return StartRequest(name, settings.edits(flags, model=model, runtime=parser.name))


def changes_from(words: list[str], model: str | None, settings: ServerOptions) -> StartRequest:
    """Read the server that a line of `restart` names, and the flags to change."""
    saved = first_saved([*words[:1], *reversed(words), *store.names()[:1]])
    parser = runtime_named(saved.runtime if saved else RUNTIMES[0])
    target, flags = read(words, parser, partial(install_for, parser, saved, settings.edits({})))
    name = server_named(target, "restart NAME")
    _require_vllm(settings, parser.name)
    clashes.check(settings, flags, first_saved([name]))
    return StartRequest(name, settings.edits(flags, model=model))


def _require_vllm(settings: ServerOptions, runtime: str) -> None:
    if settings.vllm and runtime != "vllm":
        message = f"--vllm chooses a version of vLLM, and this server runs on {runtime}."
        raise BadInput(message, "Name its command with --executable.")


def _pasted_runtime(words: list[str]) -> str | None:
    if words[1:3] == ["-m", "sglang.launch_server"]:
        return "sglang"
    program = Path(words[0]).name if words[1:2] == ["serve"] else None
    return program if program in RUNTIMES else None


def _name_and_model(verb: str, target: str | None, name: str | None) -> tuple[str, str | None]:
    known = store.names()
    if target is None:
        return server_named(name, f"{verb} NAME"), None
    if name in (None, target) and "/" not in target:  # an alias may take a Hub id for its name
        refuse_if_elsewhere(target, f"{verb} NAME")
    if target in known and name in (None, target):
        return target, None
    if "/" not in target and not Path(target).exists() and did_you_mean(target, known):
        store.resolve_name(target)  # a mistyped server, more likely than a model with no owner
    return check_name(name_for(target) if name is None else name), target

"""Reading which server a command line names, and the runtime's flags that follow."""

from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

from modelctl.cli.settings import Settings
from modelctl.errors import BadInput, ModelctlError
from modelctl.runtimes import RUNTIMES, runtime_named
from modelctl.runtimes.base import Runtime
from modelctl.runtimes.flags import Flags
from modelctl.servers.definition import store
from modelctl.servers.definition.server import check_name, name_for
from modelctl.servers.operations.starting import StartRequest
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
    words: list[str], name: str | None, runtime: str | None, settings: Settings
) -> StartRequest:
    """What a line of `start` or `add` asks for."""
    parser = parser_for(runtime or _pasted_runtime(words), [name, *words[:1]])
    target, flags = parser.parse(words)
    if target is None and name not in store.names():
        require_unswallowed(words, flags)
    name, model = _name_and_model(target, name)
    return StartRequest(name, settings.edits(flags, model=model, runtime=parser.name))


def parser_for(runtime: str | None, names: list[str | None]) -> Runtime:
    """The runtime that was asked for, else that of the saved server that was named."""
    if runtime not in (None, *RUNTIMES):
        raise BadInput(f"--runtime must be {' or '.join(RUNTIMES)}.")
    for name in names:
        if runtime is None and name is not None and name in store.names():
            with suppress(ModelctlError):  # reported later, if the file is needed at all
                runtime = store.load(name).runtime
    return runtime_named(runtime or RUNTIMES[0])


def require_unswallowed(words: list[str], flags: Flags) -> None:
    """For a line that names no server: in `--api-key KEY qwen`, the name would become a key."""
    for flag, value in flags.items():
        if isinstance(value, list) and tuple(value[-2:]) in pairwise(words):
            message = f"--{flag} takes every word after it, so no model or server is named."
            raise BadInput(message, "Put the name before the flags.")


def _pasted_runtime(words: list[str]) -> str | None:
    if words[1:3] == ["-m", "sglang.launch_server"]:
        return "sglang"
    program = Path(words[0]).name if words[1:2] == ["serve"] else None
    return program if program in RUNTIMES else None


def _name_and_model(target: str | None, name: str | None) -> tuple[str, str | None]:
    known = store.names()
    if target is None:
        return store.resolve_name(name), None
    if target in known and name in (None, target):
        return target, None
    if "/" not in target and not Path(target).exists() and did_you_mean(target, known):
        store.resolve_name(target)  # a mistyped server, more likely than a model with no owner
    return check_name(name_for(target) if name is None else name), target

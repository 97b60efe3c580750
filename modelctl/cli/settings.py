"""The options with which `start` and `restart` describe a server."""

import os
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import typer

from modelctl.errors import BadInput, ModelctlError
from modelctl.runtimes import RUNTIMES, runtime_named
from modelctl.runtimes.base import Runtime
from modelctl.runtimes.flags import Flags
from modelctl.servers.definition import store
from modelctl.servers.definition.edits import Edits
from modelctl.servers.definition.mounts import Mount

Port = Annotated[
    int | None, typer.Option(metavar="PORT", help="By default the first free one from 8000.")
]
Profile = Annotated[
    str | None,
    typer.Option(metavar="PROFILE", help="The thinking budget: open, action, corpus or your own."),
]
Gpus = Annotated[
    str | None,
    typer.Option(metavar="LIST", help="Indices or UUIDs, such as 0,1. By default those with room."),
]
Env = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Set a variable. KEY alone copies it from this shell."),
]
Unset = Annotated[
    list[str] | None, typer.Option(metavar="FLAG", help="Remove a saved flag, variable or setting.")
]
Emulate = Annotated[
    bool | None,
    typer.Option("--emulate/--no-emulate", help="Run vLLM on the CPU, slowly, to rehearse."),
]
Executable = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="The vllm or sglang command. By default the one on PATH."),
]
Plain = Annotated[
    bool | None,
    typer.Option("--plain/--no-plain", help="Load nothing of modelctl's into the runtime."),
]
OnDemand = Annotated[
    bool | None,
    typer.Option("--on-demand/--no-on-demand", help="Let the router start and stop it."),
]
IdleStop = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="With --on-demand, stop it when idle this long: 10s, 15m."),
]
Image = Annotated[
    str | None, typer.Option("--image", metavar="IMAGE", help="Run it from this container image.")
]
Engine = Annotated[
    str | None,
    typer.Option("--engine", metavar="ENGINE", help="docker or podman. By default the one found."),
]
Mounts = Annotated[
    list[str] | None,
    typer.Option("--mount", metavar="FROM:TO[:ro]", help="Show the container a folder or volume."),
]
EngineArgs = Annotated[
    list[str] | None,
    typer.Option(
        "--engine-arg",
        metavar="WORD",
        help="A word for `docker run`. These replace the saved ones.",
    ),
]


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


def edits_from(
    flags: Flags, env: list[str] | None, unset: list[str] | None, **scalars: Any
) -> Edits:
    given = {key: value for key, value in scalars.items() if value is not None}
    if "gpus" in given:
        words = given["gpus"].replace(",", " ").split()
        given["gpus"] = [int(word) if word.isdecimal() else word for word in words]
    if "mounts" in given:
        given["mounts"] = [str(Mount.parse(text).resolved(Path.cwd())) for text in given["mounts"]]
    if "/" in given.get("executable", "") and not given["executable"].startswith("~"):
        given["executable"] = str(Path(given["executable"]).absolute())
    return Edits(given, flags, dict(map(_variable, env or [])), unset or [])


def _variable(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if equals:
        return key, value
    if key not in os.environ:
        raise BadInput("--env takes KEY=VALUE, or the name of a variable that this shell exports.")
    return key, os.environ[key]

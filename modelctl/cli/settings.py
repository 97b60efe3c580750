"""The options with which `start`, `restart` and `add` describe a server."""

import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from modelctl.errors import BadInput, Exit
from modelctl.runtimes import installs
from modelctl.runtimes.flags import Flags
from modelctl.servers.definition.edits import Edits
from modelctl.servers.definition.mounts import Mount
from modelctl.servers.definition.server import gpu_list


def _valued(name: str, metavar: str, meaning: str) -> Any:
    return Option(name, metavar=metavar, help=meaning)


def _switch(name: str, meaning: str) -> Any:
    return Option(f"--{name}/--no-{name}", help=meaning)


@dataclass
class ServerOptions:
    """The options that describe a server. None is one that was not given."""

    port: Annotated[
        int | None, _valued("--port", "PORT", "By default the first free one from 8000.")
    ] = None
    profile: Annotated[
        str | None,
        _valued("--profile", "PROFILE", "The thinking budget: open, action, corpus or your own."),
    ] = None
    gpus: Annotated[
        str | None,
        _valued("--gpus", "LIST", "Indices or UUIDs, such as 0,1. By default those with room."),
    ] = None
    env: Annotated[
        list[str] | None,
        _valued("--env", "KEY=VALUE", "Set a variable. KEY alone copies it from this shell."),
    ] = None
    unset: Annotated[
        list[str] | None, _valued("--unset", "FLAG", "Remove a saved flag, variable or setting.")
    ] = None
    no_api_key: Annotated[
        bool | None,
        Option("--no-api-key", help="Serve without a key, even beyond loopback. It is saved."),
    ] = None
    emulate: Annotated[
        bool | None, _switch("emulate", "Run vLLM on the CPU, slowly, to rehearse.")
    ] = None
    executable: Annotated[
        str | None,
        _valued("--executable", "PATH", "The vllm or sglang command. By default the one on PATH."),
    ] = None
    vllm: Annotated[
        str | None,
        _valued("--vllm", "VERSION", "Run this version of vLLM, and install it if need be."),
    ] = None
    plain: Annotated[
        bool | None, _switch("plain", "Load nothing of modelctl's into the runtime.")
    ] = None
    image: Annotated[
        str | None, _valued("--image", "IMAGE", "Run it from this container image.")
    ] = None
    engine: Annotated[
        str | None, _valued("--engine", "ENGINE", "docker or podman. By default the one found.")
    ] = None
    mounts: Annotated[
        list[str] | None,
        _valued("--mount", "FROM:TO[:ro]", "Show the container a folder or volume."),
    ] = None
    engine_args: Annotated[
        list[str] | None,
        _valued("--engine-arg", "WORD", "A word for `docker run`. These replace the saved ones."),
    ] = None
    load_timeout: Annotated[
        str | None, _valued("--load-timeout", "TIME", "How long a load may take. 2h unless given.")
    ] = None
    hang_timeout: Annotated[
        str | None,
        _valued("--hang-timeout", "TIME", "Restart an engine stuck this long: 5m, or never."),
    ] = None
    on_demand: Annotated[bool | None, _switch("on-demand", "Let the router start and stop it.")] = (
        None
    )
    idle_stop: Annotated[
        str | None,
        _valued("--idle-stop", "TIME", "With --on-demand, stop it when idle this long: 10s, 15m."),
    ] = None
    fit: Annotated[
        bool | None,
        Option("--fit", help="Take the plan's best advice, even at a cost in accuracy or context."),
    ] = None

    def edits(self, flags: Flags, **more: str | None) -> Edits:
        typed: dict[str, Any] = more | asdict(self)
        given = {key: value for key, value in typed.items() if value is not None}
        env, unset = given.pop("env", []), given.pop("unset", [])
        fit = given.pop("fit", False)
        if self.gpus is not None:
            given["gpus"] = gpu_list(self.gpus)
        if self.mounts:
            given["mounts"] = [str(Mount.parse(text).resolved(Path.cwd())) for text in self.mounts]
        if self.executable and "/" in self.executable and not self.executable.startswith("~"):
            given["executable"] = str(Path(self.executable).absolute())
        if self.vllm is not None:
            version = installs.version_named(given.pop("vllm"))
            given["executable"] = str(installs.executable_of(version))
        return Edits(given, flags, dict(map(_variable, env)), unset, fit=fit)


def with_settings(command: Callable[..., Exit | None]) -> Callable[..., Exit | None]:
    """Show Typer one option for each field, where the command takes `settings`."""
    own = inspect.signature(command).parameters
    options = inspect.signature(ServerOptions).parameters

    @functools.wraps(command)
    def collecting(**given: Any) -> Exit | None:
        settings = ServerOptions(**{name: given.pop(name) for name in options if name in given})
        return command(settings=settings, **given)

    spliced = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name in own
        for parameter in (options.values() if name == "settings" else [own[name]])
    ]
    collecting.__signature__ = inspect.Signature(spliced)  # type: ignore[attr-defined]
    collecting.__annotations__ = {parameter.name: parameter.annotation for parameter in spliced}
    return collecting


def _variable(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if equals:
        return key, value
    if key not in os.environ:
        raise BadInput("--env takes KEY=VALUE, or the name of a variable that this shell exports.")
    return key, os.environ[key]

"""An image on this machine: its id, its variables, and how to run a command in it."""

import json
from dataclasses import dataclass
from pathlib import PurePath

from modelctl.errors import BadInput
from modelctl.servers.definition.server import Server
from modelctl.servers.launch.container.engine_args import option, without
from modelctl.servers.locks import Progress
from modelctl.supervisors.engine import Engine

_NO_WRAPPERS = ("vllm", "sglang", "python", "sh", "bash")


@dataclass(frozen=True)
class Image:
    id: str
    entrypoint: list[str]
    env: dict[str, str]

    def running(self, command: list[str], engine_args: list[str]) -> list[str]:
        """The end of an engine's `run` line that runs `command` in it."""
        given = option(engine_args, "--entrypoint")
        wrapper = _wrapper_in(self.entrypoint if given is None else _words(given))
        others = without(engine_args, "--entrypoint")
        if wrapper == self.entrypoint:
            return [*others, self.id, *command]
        first, *rest = [*wrapper, *command]
        return [*others, f"--entrypoint={first}", self.id, *rest]


def find_image(server: Server, engine: Engine, progress: Progress, *, pull: bool) -> Image:
    name = str(server.image)
    found = engine.inspect("image", name)
    if found is None and pull:
        platform = option(server.engine_args, "--platform")
        engine.pull(name, [f"--platform={platform}"] if platform else [], progress)
        found = engine.inspect("image", name)
    if found is None:
        message = f"The image {name} is not here, so what it holds cannot be checked."
        hint = f"`modelctl start` pulls it, as does: {engine.name} pull {name}"
        raise BadInput(message, hint, code="unknown-image")
    config = found.get("Config") or {}
    return Image(
        id=f"sha256:{found['Id'].removeprefix('sha256:')}",
        entrypoint=config.get("Entrypoint") or [],
        env=dict(pair.partition("=")[::2] for pair in config.get("Env") or []),
    )


def _wrapper_in(entrypoint: list[str]) -> list[str]:
    """The part of an entry point that prepares for a command. NVIDIA's is all of that kind."""
    for place, word in enumerate(entrypoint):
        program = PurePath(word).name.rstrip("0123456789.")
        runs_a_script = program != "vllm" and "/" in "".join(entrypoint[place + 1 : place + 2])
        if program in _NO_WRAPPERS and not runs_a_script:
            return entrypoint[:place]
    return entrypoint


def _words(entrypoint: str) -> list[str]:
    try:
        return [str(word) for word in json.loads(entrypoint)]  # Podman takes a JSON list
    except (ValueError, TypeError):
        return [entrypoint] if entrypoint else []

"""Read what a Dockerfile says of how its image starts."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from modelctl.importing.calls import Container
from modelctl.servers.definition.mounts import Mount

_INSTRUCTION = re.compile(
    r"(?im)^[ \t]*(FROM(?!.* import )|ENTRYPOINT|CMD|ENV|WORKDIR|COPY)[ \t]+(.*)"
)


def take_dockerfile(container: Container, text: str, context: Path, target: str | None) -> None:
    """Give a container the entry point, command and variables of the stage that is built."""
    stages: dict[str, list[tuple[str, str]]] = {}
    stage: list[tuple[str, str]] = []
    text = re.sub(r"\\[ \t]*\n", "", re.sub(r"(?m)^[ \t]*#.*\n", "", text))
    for keyword, rest in _INSTRUCTION.findall(text):
        if keyword.upper() == "FROM":
            words = [word for word in rest.split() if not word.startswith("--")] or [""]
            stage = stages[words[-1]] = [*stages.get(words[0], [("FROM", words[0])])]
        else:
            stage.append((keyword.upper(), rest.strip()))
    for keyword, rest in stages.get(target or "", stage):
        match keyword:
            case "FROM":
                container.base_image = rest
            case "ENTRYPOINT":
                container.entrypoint = _command(rest)
                container.engine_args = ["--entrypoint="]  # It would start a server of its own.
            case "CMD":
                container.command = _command(rest)
            case "WORKDIR" if rest.startswith("/") and "$" not in rest:
                container.workdir = rest
            case "ENV":
                container.file_env |= _plain_variables(rest)
            case "COPY" if "--from" not in rest:
                container.copied[:0] = _copies(rest, context, container.workdir)


def _copies(text: str, context: Path, workdir: str | None) -> Iterator[Mount]:
    """Say where the build's files are in the image, so that a script among them can be read."""
    *sources, place = [word for word in text.split() if not word.startswith("--")] or [""]
    inside = Path(workdir or "/vllm-workspace", place)
    for source in (context / name for name in sources):
        into_folder = source.is_file() and (place.endswith(("/", ".")) or len(sources) > 1)
        yield Mount(str(source), str(inside / source.name if into_folder else inside))


def _command(text: str) -> list[str]:
    with suppress(ValueError):
        if isinstance(words := json.loads(text), list):
            return list(map(str, words))
    return ["/bin/sh", "-c", text]


def _plain_variables(text: str) -> dict[str, str]:
    """Read those that refer to no other. The image supplies the rest by itself."""
    with suppress(ValueError, IndexError):
        words = shlex.split(text)
        pairs = words if "=" in words[0] else [f"{words[0]}={' '.join(words[1:])}"]
        return dict(pair.partition("=")[::2] for pair in pairs if "$" not in pair)
    return {}

"""Read what a Dockerfile says of how its image starts."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from modelctl.errors import BadInput
from modelctl.importing.calls import Call, Container, json_list
from modelctl.importing.unknown import unknown
from modelctl.servers.definition.mounts import Mount
from modelctl.servers.definition.server import name_for

_INSTRUCTION = re.compile(
    r"(?im)^[ \t]*(FROM(?!.* import )|ENTRYPOINT|CMD|ARG|ENV|WORKDIR|COPY|ADD)[ \t]+(.*)"
)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::-([^${}]*))?\})")


def dockerfile_call(text: str, path: Path | None, arguments: list[str], here: Call) -> Call:
    """Give the call that a Dockerfile's image makes, if it is run with these arguments."""
    file = path or Path(here.directory, "Dockerfile")
    container = Container(f"localhost/{name_for(file.parent.name)}", host_network=True)
    take_dockerfile(container, text, {"context": file.parent})
    container.command = arguments or container.command
    if not (container.command or container.entrypoint):
        hint = "Give what `docker run` has after the image: modelctl import FILE -- ARGUMENT..."
        raise BadInput("The Dockerfile has no CMD or ENTRYPOINT.", hint, code="no-launch")
    build = ["docker", "build", "-t", container.image, "-f", str(file), str(file.parent)]
    container.warnings.append(
        "A Dockerfile does not say how it was run, so add any ports, mounts and variables that "
        f"`docker run` gave it. Nor does it name its image. Build that first: {shlex.join(build)}"
    )
    return container.call(here.written_as(text))


def take_dockerfile(container: Container, text: str, build: dict[str, Any]) -> None:
    """Give a container the entry point, command and variables of the stage that is built."""
    stages: dict[str, list[tuple[str, str]]] = {}
    stage = opening = list[tuple[str, str]]()
    text = re.sub(r"\\[ \t]*\n", "", re.sub(r"(?m)^[ \t]*#.*\n", "", text))
    for keyword, rest in _INSTRUCTION.findall(text):
        if keyword.upper() == "FROM":
            words = [word for word in rest.split() if not word.startswith("--")] or [""]
            stage = stages[words[-1]] = [*stages.get(words[0], [("FROM", words[0])])]
        else:
            stage.append((keyword.upper(), rest.strip()))
    given = {name: value for name, value in build.get("args", {}).items() if value is not None}
    arguments: dict[str, str] = {}
    for keyword, rest in [*opening, *stages.get(build.get("target", ""), stage)]:
        of_image = {name: f"${name}" for name in container.set_by_image}
        filled = _filled(rest, known := of_image | arguments | container.file_env)
        match keyword:
            case "FROM":
                container.base_image = filled
            case "ENTRYPOINT":
                container.entrypoint = _command(rest)
                container.engine_args = ["--entrypoint="]  # It would start a server of its own.
            case "CMD":
                container.command = _command(rest)
            case "WORKDIR" if filled.startswith("/") and "$" not in filled:
                container.workdir = filled
            case "ARG":
                arguments |= (dict(_assignments(rest)) if "=" in rest else {}) | given
            case "ENV":
                _take_variables(container, rest, known)
            case "COPY" | "ADD" if not re.search("--from|://", rest):
                container.copied[:0] = _copies(filled, Path(build["context"]), container.workdir)


def _copies(text: str, context: Path, workdir: str | None) -> Iterator[Mount]:
    """Say where the build's files are in the image, so that a script among them can be read."""
    text = re.sub(r"(?<!\S)--\S+", "", text)
    *sources, place = json_list(text, otherwise=text.split()) or [""]
    inside = Path(workdir or "/vllm-workspace", place)
    for source in (each for name in sources for each in _matches(context / name)):
        into_folder = source.is_file() and (place.endswith(("/", ".")) or len(sources) > 1)
        yield Mount(str(source), str(inside / source.name if into_folder else inside))


def _matches(path: Path) -> list[Path]:
    return sorted(path.parent.glob(path.name)) if path.name.count("*") == 1 else [path]


def _filled(text: str, known: dict[str, str]) -> str:
    """Fill in variables and their defaults. One that only the base image could know stays."""

    def value_of(found: re.Match[str]) -> str:
        value = known.get(found[1] or found[2], found[0] if found[3] is None else "")
        return value or found[3] or ""

    return _VARIABLE.sub(value_of, text)


def _command(text: str) -> list[str]:
    unexpanded = unknown(
        "its Dockerfile has a variable in a [list], where Docker does not expand it",
        "Write the value in its place, or the command without brackets.",
    )
    words = json_list(text, otherwise=["/bin/sh", "-c", text])
    return [unexpanded if re.fullmatch(r"(--[\w-]+=)?\$\S+", word) else word for word in words]


def _take_variables(container: Container, text: str, known: dict[str, str]) -> None:
    for name, written in _assignments(text):
        if "$" in (value := _filled(written, known)):
            container.set_by_image.append(name)
            container.file_env.pop(name, None)
        else:
            container.file_env[name] = value


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    with suppress(ValueError, IndexError):
        words = shlex.split(text)
        pairs = words if "=" in words[0] else [f"{words[0]}={' '.join(words[1:])}"]
        yield from (pair.partition("=")[::2] for pair in pairs)

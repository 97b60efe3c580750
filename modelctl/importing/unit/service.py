"""A service unit, or a Podman Quadlet, as the calls that it would make."""

import glob
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from modelctl.importing.calls import Call, Reading, read_source
from modelctl.importing.unit.specifiers import Manager, has_bad_specifier
from modelctl.importing.unit.syntax import (
    assignments,
    commands,
    directives,
    environment_file,
    split,
    substituted,
)
from modelctl.importing.unknown import require_known

Section = dict[str, list[str]]

_READ = ("ExecStart", "Environment", "EnvironmentFile", "UnsetEnvironment", "WorkingDirectory")
_QUADLET_OPTIONS = {
    **{"Environment": "env", "EnvironmentFile": "env-file", "PublishPort": "publish"},
    **{"Volume": "volume", "Mount": "mount", "AddDevice": "device", "Network": "network"},
    **{"Entrypoint": "entrypoint", "WorkingDir": "workdir", "Ulimit": "ulimit"},
}


def file_of(path: Path) -> Path:
    """An instance, such as vllm@qwen.service, is defined by its template."""
    template = path.with_name(re.sub(r"@.*(?=\.(service|container)$)", "@", path.name or "."))
    return template if template.exists() and not path.exists() else path


def read_unit(text: str, path: Path | None, reading: Reading) -> None:
    sections = _sections([text, *map(read_source, _drop_ins(path))])
    service = sections.get("Service", {})
    user, place = service.get("User", [None])[-1], path.parent.parts if path else ()
    at_boot = sections.get("Install", {}).get("WantedBy", [])
    manager = Manager(path, "user" not in place[-1:] and bool(user or "system" in place[-1:]), user)
    as_root = manager.is_system or ("user" not in place[-1:] and "multi-user.target" in at_boot)
    systemctl = "sudo systemctl" if as_root else "systemctl --user"
    stop = f"{systemctl} disable --now {shlex.quote(path.stem)}.service" if path else None
    folder = manager.expanded(service.get("WorkingDirectory", [""])[-1].removeprefix("-"))
    home = manager.environ["HOME"]
    call = Call(
        (),
        home if folder == "~" else folder or ("/" if manager.is_system else home),
        moved=bool(folder),
        env=_variables(service, manager, reading),
        inherited=manager.environ,
        stop=stop,
        at_boot=bool(at_boot),
    )
    call = _with_key_signs(call, sections, manager)
    for name, section in sections.items():
        read = {"Service": _READ, "Container": (*_QUADLET_OPTIONS, "Image", "Exec", "PodmanArgs")}
        reading.left_out += [
            f"{key}=" for key in section if key not in read.get(name, ("Description",))
        ]
    if "Container" in sections:
        words = substituted(_podman_run(sections["Container"], manager), call.environ, reading)
        stop = f"{systemctl} stop {shlex.quote(path.stem)}.service" if path else None
        directory = str(path.parent) if path else call.directory
        reading.follow(replace(call, words=tuple(words), directory=directory, stop=stop))
    for line in service.get("ExecStart", []):
        for command in filter(None, commands(line)):
            reading.follow(replace(call, words=tuple(_command(command, manager, call, reading))))


def _with_key_signs(call: Call, sections: dict[str, Section], manager: Manager) -> Call:
    """Note the ways in which systemd may give it a key that cannot be read from here."""
    service, container = sections.get("Service", {}), sections.get("Container", {})
    given = [*service.items(), *container.items()]
    lines = [line for key, values in given if key != "UnsetEnvironment" for line in values]
    credentials = [line for key in service if "Credential" in key for line in service[key]]
    call = call.written_as("\n".join(lines))
    for setting in service.get("EnvironmentFile", []):
        if not glob.glob(pattern := manager.expanded(setting.removeprefix("-"))):  # noqa: PTH207
            call = call.missing(pattern)
    return call.given_secrets([*credentials, *container.get("Secret", [])])


def _drop_ins(path: Path | None) -> list[Path]:
    owners = [file_of(path), path] if path else []
    files = {f.name: f for owner in owners for f in Path(f"{owner}.d").glob("*.conf")}
    return [files[name] for name in sorted(files)]


def _sections(texts: list[str]) -> dict[str, Section]:
    sections: dict[str, Section] = {}
    for section, name, value in (each for text in texts for each in directives(text)):
        if value:
            sections.setdefault(section, {}).setdefault(name, []).append(value)
        else:  # An empty value resets the list.
            sections.get(section, {}).pop(name, None)
    return sections


def _assignments(service: Section, manager: Manager, reading: Reading) -> Iterator[str]:
    def ignore(word: str, cause: str) -> None:
        if named := re.match(r"\w+=", word):
            reading.warnings.append(f"Environment={named[0]} is left out, as by systemd: {cause}.")

    for line in service.get("Environment", []):
        counted, ignored = assignments(line)
        for word in ignored:
            ignore(word, "its line has a \\ that should be \\\\")
        for word in counted:
            if has_bad_specifier(word):
                ignore(word, "it has a % that should be %%")
            else:
                yield manager.expanded(word)


def _variables(service: Section, manager: Manager, reading: Reading) -> dict[str, str]:
    pairs = (word.partition("=") for word in _assignments(service, manager, reading))
    variables = {name: value for name, equals, value in pairs if equals and name.isidentifier()}
    for setting in service.get("EnvironmentFile", []):  # These win, wherever they stand.
        require_known([pattern := manager.expanded(setting.removeprefix("-"))])
        found = sorted(glob.glob(pattern))  # noqa: PTH207
        for file in found or ([] if setting.startswith("-") else [pattern]):
            variables |= environment_file(read_source(Path(file)))
    unset = [word for line in service.get("UnsetEnvironment", []) for word in split(line)]
    return {k: v for k, v in variables.items() if k not in unset and f"{k}={v}" not in unset}


def _command(words: list[str], manager: Manager, call: Call, reading: Reading) -> list[str]:
    first, *arguments = map(manager.expanded, words)
    program = first.lstrip("@-:+!")
    prefixes = first.removesuffix(program)
    arguments = arguments["@" in prefixes :]
    if ":" not in prefixes:
        arguments = substituted(arguments, call.environ, reading)
    return [program, *arguments]


def _podman_run(container: Section, manager: Manager) -> list[str]:
    words = ["podman", "run"]
    for key, option in _QUADLET_OPTIONS.items():
        for line in container.get(key, []):
            words += [f"--{option}={v}" for v in (split(line) if key == "Environment" else [line])]
    for key in ("PodmanArgs", "Image", "Exec"):
        words += [word for line in container.get(key, []) for word in split(line)]
    return list(map(manager.expanded, words))

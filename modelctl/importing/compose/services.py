"""Read each service of a Compose file as the container that it would run."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from modelctl.errors import BadInput
from modelctl.importing.calls import Call, Container, SourceReading, first_gpus, read_source
from modelctl.importing.compose.project import Project, Table, listed, read_dotenv, table
from modelctl.importing.engine_line import CARRIED, raw_env_file, take_option
from modelctl.importing.unknown import first_unknown, unknown
from modelctl.servers.definition.server import gpu_list

# Where the option of `docker run` is not simply the key with hyphens.
_OPTIONS = {"network_mode": "network", "working_dir": "workdir", "devices": "device"}
_OPTIONS |= {"mem_limit": "memory", "memswap_limit": "memory-swap", "cpuset": "cpuset-cpus"}
_OPTIONS |= {"extra_hosts": "add-host", "sysctls": "sysctl", "ulimits": "ulimit"}


def read_compose(text: str, path: Path | None, here: Call, reading: SourceReading) -> None:
    folder, environ = path.parent if path else Path(here.directory), here.environ
    dotenv = read_dotenv(folder / ".env", environ, reading) if (folder / ".env").is_file() else {}
    project = Project(folder, dotenv | environ, reading)
    document = project.load(text, path)
    title = project.variables.get("COMPOSE_PROJECT_NAME") or project.expanded(document.get("name"))
    title = title or re.sub(r"[^a-z0-9_-]", "", folder.name.lower()).lstrip("_-")
    project.variables["COMPOSE_PROJECT_NAME"] = title
    for entry in listed(document.get("include")):
        files = listed(entry.get("path") if isinstance(entry, dict) else entry)
        reading.left_out.append("include")
        reading.warnings.append(
            f"Compose's include is not followed: if vLLM is in {' or '.join(map(str, files))}, "
            "import that file."
        )
    compose = ["docker", "compose", *(["-f", str(path)] if path else [])]
    for name, definition in document["services"].items():
        stop = shlex.join([*compose, "stop", str(name)])
        outer = Call((), str(folder), inherited=project.variables, label=str(name), stop=stop)
        outer = outer.written_as(str(definition))
        told = len(reading.warnings), len(reading.left_out)
        service = ComposeService(
            project, document, project.expanded(table(definition, name)), outer
        )
        if service.launches():
            service.read_env_files(required=True)
        else:
            del reading.warnings[told[0] :], reading.left_out[told[1] :]
            reading.left_out.append(f"the service {name}")


class ComposeService:
    """One service, read into a `Container`."""

    def __init__(self, project: Project, document: Table, keys: Table, outer: Call) -> None:
        self.project, self.document, self.outer = project, document, outer
        self.keys = {key: value for key, value in keys.items() if value is not None}
        self.title = project.variables["COMPOSE_PROJECT_NAME"]
        self.container = Container()

    def launches(self) -> bool:
        """Say whether it launches vLLM. A fault in another program's service is no obstacle."""
        try:
            return self.project.reading.follow(self.call())
        except BadInput:
            identity = [self.keys.get(key) for key in ("image", "entrypoint", "command")]
            if re.search(r"(?i)vllm(?!\w*:\d{4})|--model", str(identity)) or "build" in self.keys:
                raise
            return False

    def call(self) -> Call:
        keys, container = dict(self.keys), self.container
        label = self.outer.label
        built = f"{self.title}-{label}" if "build" in keys else unknown(f"{label} has no image")
        container.image = str(keys.pop("image", "") or built)
        container.command = _words(keys.pop("command", []))
        if "entrypoint" in keys:
            container.entrypoint = _words(keys.pop("entrypoint"))
        keys.pop("env_file", None)
        self.outer = self.outer.given_secrets(map(str, listed(keys.get("secrets"))))
        container.file_env = self.read_env_files(required=False)
        for name, value in table(keys.pop("environment", None), "environment").items():
            self._take("env", self.project.expanded(name) + ("" if value is None else f"={value}"))
        container.ports = [_port(port) for port in listed(keys.pop("ports", None))]
        container.source_text += [container.image, *container.ports]
        for volume in listed(keys.pop("volumes", None)):
            self._take_volume(volume)
        self._take_gpus(keys)
        for key, value in keys.items():
            option = _OPTIONS.get(key, key.replace("_", "-"))
            if option in (*CARRIED, "network", "workdir"):
                for word in _option_values(option, value):
                    self._take(option, word, key)
            elif not key.startswith("x-"):
                self.outer = self.outer.without(key)
        container.restart = keys.get("restart")
        return container.call(self.outer)

    def read_env_files(self, *, required: bool) -> dict[str, str]:
        """Read its files of variables. Those of another program's service may be missing."""
        variables: dict[str, str] = {}
        for entry in listed(self.keys.get("env_file")):
            entry = entry if isinstance(entry, dict) else {"path": entry}
            path = self.project.folder / Path(str(entry.get("path"))).expanduser()
            needed = required and str(entry.get("required")).lower() != "false"
            if not needed and (first_unknown(str(path)) or not path.is_file()):
                self.outer = self.outer.missing(path.name)
                continue
            self.outer = self.outer.written_as(read_source(path))
            if entry.get("format") == "raw":
                variables |= raw_env_file(path, self.outer)
            else:
                known = variables | self.project.variables
                variables |= read_dotenv(path, known, self.project.reading)
        return variables

    def _take(self, option: str, value: str, key: str = "") -> None:
        self.container.source_text.append(value)
        if not take_option(self.container, option, value, self.outer):
            self.outer = self.outer.without(key)

    def _take_volume(self, volume: Any) -> None:
        if isinstance(volume, dict):
            source, target = str(volume.get("source") or ""), volume.get("target")
            if volume.get("type") == "bind" and not source.startswith(("/", "~", ".")):
                source = f"./{source}"
            mode = ":ro" * (str(volume.get("read_only")).lower() == "true")
            volume = f"{source}:{target}{mode}" if source else target
        source, colon, rest = str(volume).partition(":")
        if colon and not source.startswith(("/", "~", ".")) and "/" not in source:
            source = self._volume_name(source)
        self.container.mounts = [
            mount for mount in self.container.mounts if mount.target != rest.partition(":")[0]
        ]
        self._take("volume", f"{source}{colon}{rest}", f"the unnamed volume at {source}")

    def _volume_name(self, key: str) -> str:
        """Name a volume as the engine does, so that the weights in it are found again."""
        volumes = table(self.document.get("volumes"), "volumes")
        volume = table(self.project.expanded(volumes.get(key)), f"The volume {key}")
        external = volume.get("external")
        name = volume.get("name") or (external.get("name") if isinstance(external, dict) else None)
        return str(name or (key if str(external).lower() == "true" else f"{self.title}_{key}"))

    def _take_gpus(self, keys: Table) -> None:
        deploy = dict(table(keys.pop("deploy", None), "deploy"))
        resources = table(deploy.pop("resources", None), "deploy.resources")
        reserved = dict(table(resources.get("reservations"), "deploy.resources.reservations"))
        requests = [*listed(reserved.pop("devices", None)), *listed(keys.pop("gpus", None))]
        for request in (request for request in requests if isinstance(request, dict)):
            named = ",".join(map(str, listed(request.get("device_ids"))))
            named, count = named.replace("nvidia.com/gpu=", ""), str(request.get("count"))
            self.container.source_text += [named, count]
            if gpus := gpu_list(named) if named not in ("", "all") else first_gpus(count):
                self.container.gpus = [*(self.container.gpus or []), *gpus]
        for key, value in table(resources.get("limits"), "deploy.resources.limits").items():
            self._take(key, str(value), f"deploy.resources.limits.{key}")
        rest = [*deploy, *(f"resources.reservations.{key}" for key in reserved)]
        self.outer = self.outer.without(*(f"deploy.{key}" for key in rest))


def _words(command: Any) -> list[str]:
    if isinstance(command, list):
        return [str(word or "") for word in command]
    try:
        words = shlex.split(str(command))
    except ValueError:
        raise BadInput("A service's command has a quote that is never closed.") from None
    # A backslash at the end of a line of a YAML block, as in a script, escapes only a space.
    return [re.sub(r"^\s+(?=-)", "", word) for word in words if not word.isspace()]


def _port(port: Any) -> str:
    if not isinstance(port, dict):
        return str(port)
    outer = f"{port.get('host_ip') or ''}:{port.get('published') or ''}"
    return f"{outer}:{port.get('target')}/{port.get('protocol') or 'tcp'}"


def _option_values(option: str, value: Any) -> Iterator[str]:
    if option == "privileged":
        yield from [""] * (str(value).lower() == "true")
    elif isinstance(value, dict):
        for name, item in value.items():
            limits = f"{item.get('soft')}:{item.get('hard')}" if isinstance(item, dict) else item
            yield f"{name}{':' if option == 'add-host' else '='}{limits}"
    else:
        for item in listed(value):
            yield ":".join(map(str, item.values())) if isinstance(item, dict) else str(item)

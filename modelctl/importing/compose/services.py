"""Read each service of a Compose file as the container that it would run."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from modelctl.errors import BadInput
from modelctl.importing.calls import Call, Container, SourceReading, read_source
from modelctl.importing.compose.project import CANNOT_READ, Project, Table, variables_in
from modelctl.importing.dockerfile import take_dockerfile
from modelctl.importing.engine_line import KEY, shared_address, take_option
from modelctl.importing.unknown import unknown
from modelctl.servers.definition.mounts import Mount

# Where the option of `docker run` is not simply the key with hyphens.
_OPTIONS = {"network_mode": "network", "working_dir": "workdir", "devices": "device"}
_OPTIONS |= {"mem_limit": "memory", "memswap_limit": "memory-swap", "cpuset": "cpuset-cpus"}
_OPTIONS |= {"extra_hosts": "add-host", "sysctls": "sysctl", "ulimits": "ulimit"}
_OPTIONS |= {"environment": "env", "ports": "publish"}
_READ_APART = {
    *("image", "build", "command", "entrypoint", "env_file", "volumes", "networks", "deploy"),
    *("gpus", "configs", "secrets"),
}


def read_compose(text: str, path: Path | None, here: Call, reading: SourceReading) -> None:
    project = Project(text, path, reading.unset_as)
    for name in project.model.get("services") or {}:
        told = len(reading.warnings), len(reading.left_out)
        if not ComposeService(project, name, here, reading).launches():
            del reading.warnings[told[0] :], reading.left_out[told[1] :]
            reading.left_out.append(f"the service {name}")


class ComposeService:
    """One service, read into a `Container`."""

    def __init__(self, project: Project, name: str, here: Call, reading: SourceReading) -> None:
        self.project, self.name, self.reading = project, name, reading
        self.others: Table = dict(project.model["services"])
        own = self.others.pop(name)
        self.keys = {key: value for key, value in own.items() if value is not None}
        files = [word for file in project.files for word in ("-f", str(file))]
        stop = shlex.join([*project.program, *files, "stop", name])
        self.outer = Call((), str(project.folder), inherited=here.environ, label=name, stop=stop)
        self.container = Container(restart=self.keys.get("restart"))

    def launches(self) -> bool:
        """Say whether it launches vLLM. A fault in another program's service is no obstacle."""
        try:
            return self.reading.follow(self._call())
        except BadInput:
            identity = [self.keys.get(key) for key in ("image", "entrypoint", "command")]
            if re.search(r"(?i)(vllm|sglang)(?!\w*:\d{4})|--model", str(identity)):
                raise
            return False

    def _call(self) -> Call:
        keys, container = self.keys, self.container
        self._take_env_files()
        self._check_variables()
        self._take_image()
        self.outer = self.outer.given_secrets(each["source"] for each in keys.get("secrets", []))
        for key, value in keys.items():
            if key not in _READ_APART and not key.startswith("x-"):
                option = _OPTIONS.get(key, key.replace("_", "-"))
                for word in _option_values(option, value):
                    self._take(option, word, key)
        for volume in keys.get("volumes", []):
            self._take_volume(volume)
        self._take_files()
        self._take_resources()
        self._take_networks()
        return container.call(self.outer)

    def _take(self, option: str, value: str, key: str) -> None:
        if not take_option(self.container, option, value, self.outer):
            self.outer = self.outer.without(key)

    def _take_image(self) -> None:
        keys, container, build = self.keys, self.container, self.keys.get("build")
        built = f"{self.project.model['name']}-{self.name}"
        hint = "Give it one. If this file adds to another, export COMPOSE_FILE=OTHER:THIS."
        absent = unknown(f"{self.name} has no image", hint)
        container.image = keys.get("image") or (built if build else absent)
        container.source_text.append(container.image)
        if build:
            file = Path(build["context"], build.get("dockerfile", ""))
            text = build.get("dockerfile_inline") or (read_source(file) if file.is_file() else "")
            take_dockerfile(container, text, build)
        if "entrypoint" in keys:
            container.entrypoint, container.command = _words(keys["entrypoint"]), []
        if "command" in keys:
            container.command = _words(keys["command"])

    def _take_env_files(self) -> None:
        """Note what its files of variables say of a key, and resolve them if that is still due."""
        for entry in self.project.written.get(self.name, {}).get("env_file", []):
            file = self.project.folder / (entry["path"] if isinstance(entry, dict) else entry)
            if file.is_file():
                self.outer = self.outer.written_as(read_source(file))
            elif isinstance(entry, dict) and str(entry.get("required")).lower() == "false":
                self.outer = self.outer.missing(file.name)
        if "env_file" in self.keys:
            try:
                self.keys["environment"] = self.project.environment_of(self.keys)
            except BadInput as error:
                reason = error.message.removesuffix(".").removeprefix(CANNOT_READ)
                self.container.source_text.append(unknown(reason, str(error.hint)))

    def _check_variables(self) -> None:
        project, source = self.project, self.project.source_of(self.name)
        self.outer = self.outer.written_as(source)
        elsewhere = variables_in("".join(map(project.source_of, self.others)))
        if KEY not in json.dumps(project.written) and re.search(rf"{KEY}\b(?!=)", project.text):
            self.outer = self.outer.written_as(project.text)  # Older releases drop a bare name.
        for name in sorted(variables_in(source) & project.lacking):
            hint = f"Export {name}, or put it in {project.folder / '.env'}."
            self.container.source_text.append(unknown(f"it needs ${name}, which is not set", hint))
        for name in sorted(project.unset - project.lacking - (elsewhere - variables_in(source))):
            self.reading.unset(name)

    def _take_volume(self, volume: Table) -> None:
        source, target = volume.get("source"), volume["target"]
        if not source or volume["type"] not in ("bind", "volume"):
            self.outer = self.outer.without(f"the unnamed volume at {target}")
            return
        options = ["ro"] if volume.get("read_only") else []
        if volume["type"] == "volume":
            declared = self.project.model.get("volumes", {}).get(source) or {}
            driver, below = declared.get("driver_opts", {}), volume.get("volume", {}).get("subpath")
            if "bind" in driver.get("o", "") and driver.get("device", "").startswith("/"):
                source = str(Path(driver["device"], below or ""))  # which the host can read too
            else:
                source = declared.get("name") or f"{self.project.model['name']}_{source}"
                options += [f"subpath={below}"] if below else []
        self.container.mounts.append(Mount(source, target, ",".join(options)))

    def _take_files(self) -> None:
        """Mount its configs and secrets, which Compose also mounts if they are files."""
        for kind, folder in ("configs", "/"), ("secrets", "/run/secrets"):
            for entry in self.keys.get(kind, []):
                name = entry["source"]
                declared = self.project.model.get(kind, {}).get(name, {})
                target = str(Path(folder, entry.get("target") or name))
                if "file" in declared:
                    self.container.mounts.append(Mount(declared["file"], target, "ro"))
                else:
                    self.outer = self.outer.without(f"{kind}.{name}")
                    absent = unknown(f"it reads {target}, which Compose fills as it starts")
                    self.reading.written[target] = declared.get("content") or absent

    def _take_resources(self) -> None:
        deploy = {key: value for key, value in self.keys.get("deploy", {}).items() if value}
        resources = deploy.pop("resources", {})
        reserved = dict(resources.get("reservations", {}))
        for request in (*reserved.pop("devices", []), *self.keys.get("gpus", [])):
            named = ",".join(request.get("device_ids", [])).replace("nvidia.com/gpu=", "")
            self.container.add_gpus(named, str(request.get("count")))
        for key, value in resources.get("limits", {}).items():
            self._take(key, str(value), f"deploy.resources.limits.{key}")
        rest = [*deploy, *(f"resources.reservations.{key}" for key in reserved)]
        self.outer = self.outer.without(*(f"deploy.{key}" for key in rest))

    def _take_networks(self) -> None:
        """Keep the networks that another service is on, or that another project may be."""
        container, model, publishes = self.container, self.project.model, False
        others = map(self.keys.get, ("container_name", "hostname"))
        container.names = [self.name, *filter(None, others)]
        for key, attached in self.keys.get("networks", {}).items():
            network, settings = model.get("networks", {}).get(key) or {}, dict(attached or {})
            name = network.get("name", f"{model['name']}_{key}")
            sharers = [other for other in self.others if self._is_neighbour(other, key)]
            if sharers or network.get("external") or name != f"{model['name']}_{key}":
                container.networks.append(name)
                container.neighbours += [n for n in sharers if n not in container.neighbours]
                container.names += settings.pop("aliases", [])
                publishes |= not network.get("internal")
                self.outer = self.outer.without(*(f"networks.{key}.{each}" for each in settings))
        container.upkeep = (
            f"Take {self.name} out of the Compose file and of any depends_on, "
            "or `up` will start the old one beside it."
        )
        if container.networks and not publishes:
            container.warnings.append(
                f"{', '.join(container.neighbours) or 'Other containers'} will no longer reach "
                f"{self.name} by name, nor it them, since no port can be published from an "
                "internal network. Put them also on one that is not internal, and import again."
            )
            container.networks = []
        container.warnings += self._cut_off()

    def _cut_off(self) -> Iterator[str]:
        """Warn of the neighbours for which a shared network is not enough."""
        for name, other in self.others.items():
            if other.get("network_mode") == f"service:{self.name}":
                yield shared_address(name)
            if name in self.container.neighbours and "prometheus" in other.get("image", ""):
                yield f"If it has an API key, give that to {name} too, for /metrics now needs it."
        if any(label.startswith(("traefik.", "caddy")) for label in self.keys.get("labels", {})):
            yield (
                "Its labels are left out, so a proxy that went by them will not find it. "
                "Add each to engine_args, as --label=NAME=VALUE."
            )

    def _is_neighbour(self, name: str, network: str) -> bool:
        """Any service on the network may call it, from a mounted file too. Its twins would say."""
        other = self.others[name]
        is_twin = other.get("image", 0) == self.keys.get("image")
        in_touch = _mentions(other, self.name) or _mentions(self.keys, name)
        return network in other.get("networks", {}) and (in_touch or not is_twin)


def _mentions(service: Table, name: str) -> bool:
    text = json.dumps([service.get(key) for key in ("command", "entrypoint", "environment")])
    return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", text))


def _words(command: list[str]) -> list[str]:
    # A backslash at the end of a line of a YAML block, as in a script, escapes only a space.
    return [re.sub(r"^\s+(?=-)", "", word) for word in command if not word.isspace()]


def _option_values(option: str, value: Any) -> Iterator[str]:
    """Spell a key's value as `docker run` takes it."""
    if isinstance(value, dict):
        for name, item in value.items():
            text = f"{item.get('soft')}:{item.get('hard')}" if isinstance(item, dict) else item
            yield name if item is None else f"{name}={text}"
        return
    for item in value if isinstance(value, list) else [value]:
        if option == "publish":
            outer = f"{item['host_ip']}:" if "host_ip" in item else ""
            outer += f"{item.get('published', '')}:" if outer or "published" in item else ""
            yield f"{outer}{item['target']}/{item.get('protocol', 'tcp')}".removesuffix("/tcp")
        elif option == "device" and isinstance(item, dict):
            plain = item.get("target") in (None, item["source"])
            yield item["source"] if plain else f"{item['source']}:{item['target']}"
        else:
            yield str(item).replace("=", ":", option == "add-host")

"""Read a Podman Quadlet as the service that Podman would generate from it.

The rules are those of podman-systemd.unit(5). The tests hold them to Podman's own generator, which
is not run here because the Podman of Debian 12 and Ubuntu 22.04 has none.
"""

import json
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from modelctl.errors import BadInput
from modelctl.importing.calls import SourceReading, read_source
from modelctl.importing.unit import Section, read_unit, sections_of, split, words_in

_ONE_A_LINE = {"PublishPort": "publish", "Ulimit": "ulimit", "AddHost": "add-host", "DNS": "dns"}
_ONE_A_LINE |= {"NetworkAlias": "network-alias", "Tmpfs": "tmpfs", "GroupAdd": "group-add"}
_ONE_A_WORD = {"Environment": "env", "Secret": "secret", "Sysctl": "sysctl"}
_ONE_A_WORD |= {"AddCapability": "cap-add", "DropCapability": "cap-drop"}
_THE_LAST = {"Entrypoint": "entrypoint", "WorkingDir": "workdir", "Memory": "memory"}
_THE_LAST |= {"EnvironmentHost": "env-host"}
_READ_APART = ("Image", "Exec", "PodmanArgs", "ContainerName", "Pod", "Network", "Volume")
_READ = {*_ONE_A_LINE, *_ONE_A_WORD, *_THE_LAST, *_READ_APART}
_READ |= {"Mount", "AddDevice", "EnvironmentFile"}
_VOLUME = re.compile("^[^:]+(?=:)")
_MOUNT = re.compile(r"(?:(?<=\bsource=)|(?<=\bsrc=))[^,]+")
_PLACES = {
    "user": r"(\.config|/run/user/\d+)/containers/systemd/|/containers/systemd/users/",
    "system": r"/(etc|run|usr/share)/containers/systemd/",
}
_NAMED_BY = {".volume": "VolumeName", ".network": "NetworkName", ".pod": "PodName"}
_NAMED_BY |= {".image": "ImageTag", ".build": "ImageTag", ".container": "ContainerName"}


def read_quadlet(sections: dict[str, Section], path: Path | None, reading: SourceReading) -> None:
    quadlet = Quadlet(sections.pop("Container", {}), path)
    reading.left_out += [f"{key}=" for key in quadlet.keys if key not in _READ]
    line = " ".join(json.dumps(word, ensure_ascii=False) for word in quadlet.podman_run())
    sections.setdefault("Service", {})["ExecStart"] = [line]
    place = next((name for name, folder in _PLACES.items() if re.search(folder, str(path))), "")
    read_unit(sections, path, reading, stopped_by="stop", place=place)
    if "Install" in sections:
        reading.warnings.append(
            "A quadlet cannot be disabled, and comes back at boot. Move its file away once the new "
            "server works."
        )


@dataclass
class Quadlet:
    """The [Container] section of a file."""

    keys: Section
    path: Path | None

    def podman_run(self) -> list[str]:
        if not (images := _lines(self.keys, "Image")):
            raise BadInput("The quadlet has no Image=.")
        words = partial(words_in, self.keys)
        unnamed = "systemd-%p_%i" if self.path and "@" in self.path.name else "systemd-%N"
        options = [("network-alias", _lines(self.keys, "ContainerName", unnamed)[-1])]
        for key, option in _ONE_A_LINE.items():
            options += [(option, line) for line in _lines(self.keys, key)]
        for key, option in _ONE_A_WORD.items():
            options += [(option, word) for word in words(key)]
        for key, option in _THE_LAST.items():
            options += [(option, line) for line in _lines(self.keys, key)[-1:]]
        options += [("env-file", self._absolute(file)) for file in words("EnvironmentFile")]
        options += [("volume", _VOLUME.sub(self._source, v)) for v in _lines(self.keys, "Volume")]
        options += [("mount", _MOUNT.sub(self._source, word)) for word in words("Mount")]
        for device in words("AddDevice"):  # After a -, it is added only if it is there.
            if not device.startswith("-") or Path(device[1:].partition(":")[0]).exists():
                options.append(("device", device.removeprefix("-")))
        return [
            *("podman", "run", *(f"--{name}={value}" for name, value in options)),
            *self._network_options(),
            *words("PodmanArgs"),
            self._name_of(images[-1]),
            *split(self.keys.get("Exec", [""])[-1]),
        ]

    def _network_options(self) -> list[str]:
        """List its networks. In a pod, it has the pod's networks, name and published ports."""
        keys, options = self.keys, []
        for pod in _lines(keys, "Pod")[-1:]:
            keys, name = self._section_of(pod), self._name_of(pod)
            options += [f"--pod={name}", f"--network-alias={name}"]
            options += [f"--publish={port}" for port in _lines(keys, "PublishPort")]
        for line in _lines(keys, "Network"):
            name, colon, rest = line.partition(":")
            shared = "container:" * name.endswith(".container")
            options.append(f"--network={shared}{self._name_of(name)}{colon}{rest}")
        return options

    def _source(self, found: re.Match[str]) -> str:
        """Resolve the source of a volume or a mount."""
        if (name := found[0]).startswith("."):
            return self._absolute(name)
        return self._name_of(name) if name.endswith(".volume") else name

    def _name_of(self, reference: str) -> str:
        """Name what another quadlet makes, such as systemd-hub for hub.volume."""
        file = Path(reference)
        if file.suffix not in _NAMED_BY or "/" in reference:
            return reference
        keys = self._section_of(reference)
        pulled = _lines(keys, "Image") if file.suffix == ".image" else []
        unnamed = pulled[-1] if pulled else f"systemd-{file.stem}"
        return _lines(keys, _NAMED_BY[file.suffix], unnamed)[-1].replace("%N", file.stem)

    def _section_of(self, reference: str) -> Section:
        folder = Path(self._absolute("."))
        found = [folder / reference, folder.parent / reference, *folder.glob(f"*/{reference}")]
        if not (file := next(filter(Path.is_file, found), None)):
            message = f"The quadlet refers to {reference}, which is not in {folder}."
            raise BadInput(message, "Put that file beside it.", code="missing-file")
        return sections_of(read_source(file), file).get(file.suffix[1:].title(), {})

    def _absolute(self, name: str) -> str:
        folder = self.path.parent if self.path else Path.cwd()
        return name if name.startswith("%") else str(folder / name)


def _lines(keys: Section, key: str, *default: str) -> list[str]:
    return [re.sub(r'^"(.*)"$', r"\1", line) for line in keys.get(key, default)]

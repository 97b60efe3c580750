"""Read a Podman Quadlet as the service that Podman would generate from it."""

import json
import re
from pathlib import Path

from modelctl.importing.calls import SourceReading
from modelctl.importing.unit import Section, read_service, sections_of, split

_OPTIONS = {
    **{"Environment": "env", "EnvironmentFile": "env-file", "PublishPort": "publish"},
    **{"Volume": "volume", "Mount": "mount", "AddDevice": "device", "Network": "network"},
    **{"Entrypoint": "entrypoint", "WorkingDir": "workdir", "Ulimit": "ulimit", "Secret": "secret"},
}
_WORDS = ("PodmanArgs", "Image", "Exec")


def is_quadlet(text: str) -> bool:
    return bool(re.search(r"(?m)^[ \t]*\[Container\][ \t]*$", text))


def read_quadlet(text: str, path: Path | None, reading: SourceReading) -> None:
    sections = sections_of(text, path)
    container = sections.pop("Container", {})
    reading.left_out += [f"{key}=" for key in container if key not in (*_OPTIONS, *_WORDS)]
    line = " ".join(json.dumps(word, ensure_ascii=False) for word in _podman_run(container))
    service = sections.setdefault("Service", {})
    service["ExecStart"] = [line]
    if path:
        service["WorkingDirectory"] = [str(path.parent).replace("%", "%%")]
    read_service(sections, path, reading, stopped_by="stop")


def _podman_run(container: Section) -> list[str]:
    words = ["podman", "run"]
    for key, option in _OPTIONS.items():
        for line in container.get(key, []):
            words += [f"--{option}={v}" for v in (split(line) if key == "Environment" else [line])]
    return words + [
        word for key in _WORDS for line in container.get(key, []) for word in split(line)
    ]

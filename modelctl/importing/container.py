"""A container as `docker run` or a Compose service describes it."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from modelctl.errors import BadInput
from modelctl.importing.calls import Call
from modelctl.importing.unknown import unknown
from modelctl.runtimes.vllm.flag_table import FLAGS
from modelctl.servers.definition.mounts import Mount

ALL_ADDRESSES = "0.0.0.0"

_PUBLISHED = re.compile(r"(?:(?:\[?(.*?)\]?:)?(?:(\d+)(?:-\d+)?)?:)?(\d+)(?:-(\d+))?(?:/(\w+))?")
_SERVING_IMAGE = re.compile(r"vllm-(openai|cpu)")
_OTHER_IMAGE = re.compile(
    r"litellm|llama.?cpp|ollama|sglang|text-(generation|embeddings)|router|proxy|gateway|exporter"
)
_ANY_SERVERS_FLAGS = {"model", "host", "port", "api-key", "config", "seed", "dtype", "revision"}
_SET_BY_THE_IMAGE = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")


class Published(NamedTuple):
    host: str
    port: int | None
    """None when the engine picks one."""


@dataclass
class Container:
    image: str = ""
    engine: str | None = None
    entrypoint: list[str] | None = None
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    file_env: dict[str, str] = field(default_factory=dict)
    passed_on: list[str] = field(default_factory=list)
    """The variables that were named without a value."""

    mounts: list[Mount] = field(default_factory=list)
    ports: list[str] = field(default_factory=list)
    """As -p takes them."""

    host_network: bool = False
    gpus: list[int | str] | None = None
    """None for all of them, or none."""

    workdir: str | None = None
    restart: str | None = None
    engine_args: list[str] = field(default_factory=list)
    source_text: list[str] = field(default_factory=list)
    """The words that described it, any of which may be unknown."""

    def call(self, outer: Call) -> Call:
        """The command that runs inside."""
        entrypoint = self.entrypoint
        if entrypoint is None:
            entrypoint = ["vllm", "serve"] if self._starts_vllm(outer.label or "") else []
        preset = {name: unknown(f"only the image knows its ${name}") for name in _SET_BY_THE_IMAGE}
        return replace(
            outer,
            words=(*entrypoint, *self.command),
            directory=self.workdir or "/vllm-workspace",
            moved=bool(self.workdir),
            env=self.file_env | self.env,
            inherited={"HOME": "/root", **preset},
            environment=None,
            container=self,
            at_boot=outer.at_boot or self.restart in ("always", "unless-stopped"),
        )

    def host_path(self, seen: Path) -> Path | None:
        for mount in sorted(self.mounts, key=lambda mount: -len(mount.target)):
            if seen.is_relative_to(mount.target):
                return None if mount.is_volume else mount.source / seen.relative_to(mount.target)
        return None

    def published(self, port: int) -> tuple[Published | None, list[str]]:
        """Where clients reach a port of the container, and the other publications."""
        for text in self.ports:
            if not (parsed := _PUBLISHED.fullmatch(text)):
                raise BadInput(f"{text!r} is not a port to publish.")
            host, outer, first, last, protocol = parsed.groups()
            if int(first) <= port <= int(last or first) and protocol in (None, "tcp"):
                found = Published(
                    host or ALL_ADDRESSES, int(outer) + port - int(first) if outer else None
                )
                return found, [other for other in self.ports if other != text]
        return None, self.ports

    def _starts_vllm(self, label: str) -> bool:
        """Whether the image's own entry point is vLLM's, going by its name and its arguments."""
        first = self.command[0].rpartition("/")[2] if self.command else "-"
        if re.fullmatch(r"vllm|python[\d.]*|(ba|da|z)?sh|env|.*\.sh", first):
            return False
        if _SERVING_IMAGE.search(self.image):
            return True
        if _OTHER_IMAGE.search(self.image.partition("@")[0].rpartition("/")[2]):
            return False
        spellings = [re.split("[=.]", word)[0] for word in self.command if word.startswith("--")]
        flags = [FLAGS.look_up(spelling.replace("_", "-"))[0] for spelling in spellings]
        known = {flag.name for flag in flags if flag.kind != "unknown"}
        names_model = bool(known & {"model", "config"}) or not first.startswith("-")
        if "vllm" in f"{self.image} {label}".lower():
            return names_model and 2 * len(known) > len(flags)
        return names_model and len(known) == len(flags) and bool(known - _ANY_SERVERS_FLAGS)


def first_gpus(count: str) -> list[int | str] | None:
    """An engine that is asked for a number of GPUs gives the first ones."""
    return list(range(min(int(count), 64))) or None if count.isdecimal() else None

"""Describe what a source would run: a command, its surroundings and its container.

The readers of Compose files, units and scripts all yield these.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from modelctl.errors import BadInput
from modelctl.files import read_settings
from modelctl.importing.unknown import first_unknown, require_known, unknown
from modelctl.runtimes.vllm.flag_table import FLAGS
from modelctl.servers.definition.mounts import Mount
from modelctl.servers.definition.server import gpu_list

MAX_STEPS = 20_000
MAX_CHARACTERS = 2**20

_COMMENT = re.compile(r"(?<!\S)#.*")
_KEY_SPOKEN_OF = re.compile(r"(?<!unset )(?<!-u )\bVLLM_API_KEY|--api[-_]key")
_ANOTHER_SECRET = re.compile(r"(?i)(?<![a-z])(hf|hugging|ssl|tls|ssh|aws|s3|wandb)")

SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")

_SERVING_IMAGE = re.compile(r"vllm-(openai|cpu)")
_OTHER_IMAGE = re.compile(
    r"litellm|llama.?cpp|ollama|sglang|text-(generation|embeddings)|router|proxy|gateway|exporter"
)
_ANY_SERVERS_FLAGS = {"model", "host", "port", "api-key", "config", "seed", "dtype", "revision"}
_MOUNT_IT = "Mount the file from this machine."
_BRING_IT = "Put that file in its place, or import the launch on the machine that has it."


@dataclass(frozen=True)
class Call:
    """A command that the source would run, and its surroundings."""

    words: tuple[str, ...]
    directory: str
    """Where its relative paths start from."""

    moved: bool = False
    """Whether the source chose that directory."""

    env: Mapping[str, str] = field(default_factory=dict)
    """The variables that the source gives it."""

    inherited: Mapping[str, str] = field(default_factory=dict)
    """Those that it has without the source's doing."""

    unset: frozenset[str] = frozenset()
    """Those that the source takes away."""

    environment: str | None = None
    """The activated Python environment: its folder, or the bare name of a conda one."""

    container: "Container | None" = None
    runtime: str = "vllm"
    """What it starts, once it is known to be a launch."""

    config: str = ""
    """The text that its --config file has at that moment."""

    label: str | None = None
    left_out: tuple[str, ...] = ()
    stop: str | None = None
    """The command that stops the old launch."""

    at_boot: bool = False
    key_sign: str | None = None
    """Why to think that it has an API key, should none be found."""

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2] if self.words else ""

    @property
    def environ(self) -> dict[str, str]:
        return {**self.inherited, **self.env}

    def without(self, *things: str) -> "Call":
        return replace(self, left_out=(*self.left_out, *things))

    def unsetting(self, variables: Iterable[str]) -> "Call":
        gone = frozenset(variables)
        env = {name: value for name, value in self.env.items() if name not in gone}
        inherited = {name: value for name, value in self.inherited.items() if name not in gone}
        return replace(self, env=env, inherited=inherited, unset=self.unset | gone)

    def written_as(self, text: str) -> "Call":
        """Note whether its source speaks of a key, which an unset variable may then hide."""
        found = _KEY_SPOKEN_OF.search(_COMMENT.sub("", text))
        return replace(self, key_sign=f"{found[0]} has no value here") if found else self

    def missing(self, env_file: object) -> "Call":
        """Note a file of variables that could not be read."""
        return replace(self, key_sign=f"{env_file} could not be read")

    def given_secrets(self, secrets: Iterable[str]) -> "Call":
        """Note secrets that an engine or systemd hands over, unless they are plainly others."""
        if all(_ANOTHER_SECRET.search(secret) for secret in secrets):
            return self
        return replace(self, key_sign="it is handed a secret that modelctl cannot read")

    def absolute(self, path: str) -> str:
        """Spell out a path as the command sees it. With any part unknown, all of it is."""
        whole = os.path.join(self.directory, path)  # noqa: PTH118 (Path would keep a "..")
        return first_unknown(whole) or os.path.normpath(whole)

    def real_path(self, path: str) -> str:
        """Spell out a path with its links followed, as far as they are on this machine."""
        if first_unknown(absolute := self.absolute(path)) or self.container:
            return absolute
        return os.path.realpath(Path(self.directory, path))

    def host_path(self, path: str) -> Path | None:
        """Find a file that it names on this machine. None means that only its image has it."""
        seen = Path(self.directory, path)
        return self.container.host_path(seen) if self.container else seen

    def folder_with(self, name: str, start: str) -> str | None:
        """Find the nearest folder that holds `name`, from `start` upwards."""
        for folder in (Path(start), *Path(start).parents):
            if (file := self.host_path(str(folder / name))) and os.path.exists(file):  # noqa: PTH110
                return str(folder)
        return None


@dataclass
class SourceReading:
    """What is gathered while one source is read."""

    follow: Callable[[Call], bool]
    """Looks for launches in a call, and says whether it found one."""

    left_out: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    written: dict[str, str] = field(default_factory=dict)
    """The files that the source itself writes, by their `place_of`."""

    steps: int = 0
    unset_as: str = ""
    """What a variable that is not set is read as."""

    met_unset: bool = False

    def step(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise BadInput(f"It takes over {MAX_STEPS:,} steps to read, which is the limit.")

    def place_of(self, call: Call, file: str) -> str:
        seen = call.absolute(file)
        return seen if first_unknown(seen) else str(call.host_path(seen) or seen)

    def content(self, call: Call, file: str, reader: str = "it") -> str:
        """Give the text that a call would find in a file, which may be unknown."""
        if first_unknown(place := self.place_of(call, file)) or place in self.written:
            return self.written.get(place, place)
        if place == os.devnull:
            return ""
        if not call.host_path(file):
            return unknown(f"{reader} reads {file}, which is only in the container", _MOUNT_IT)
        if not os.path.isfile(place):  # noqa: PTH113 (never raises)
            return unknown(f"{reader} reads {file}, which is not here", _BRING_IT)
        try:
            return read_source(Path(place))
        except BadInput as error:
            return unknown(error.message.removesuffix("."), error.hint or "Mend that file.")

    def pass_over(self, call: Call, line: int) -> None:
        """Note a script's command that is no launch as left out."""
        name = "a command" if first_unknown(call.program) else call.program
        place = "in the container" if call.container else f"on line {line}"
        self.left_out.append(f"{name}, {place}")
        if call.words[:2] == ("module", "load"):
            self.warnings.append("It loads modules. Load them too in the shell that starts it.")
        if call.container and "install" in call.words:
            self.warnings.append(
                "The old container installed packages as it started, and the new one will not. "
                "If vLLM needs them, build an image that has them."
            )

    def unset(self, variable: str) -> str:
        self.warnings.append(f"${variable} is not set, so it was read as empty.")
        self.met_unset = True
        return self.unset_as


def read_source(path: Path) -> str:
    require_known([str(path)])
    text = read_settings(path)
    if "\0" in text:
        raise BadInput(f"{path} is not UTF-8 text.", "Save it as UTF-8.")
    return text


def bounded(value: str) -> str:
    """Refuse a value that has grown too long, as a variable that keeps doubling does."""
    if len(value) > MAX_CHARACTERS:
        raise BadInput(f"A value in it grows past {MAX_CHARACTERS:,} characters, the limit.")
    return value


@dataclass
class Container:
    """A container, as `docker run` or a Compose service describes it."""

    image: str = ""
    base_image: str = ""
    """What its Dockerfile builds on."""

    engine: str | None = None
    entrypoint: list[str] | None = None
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    file_env: dict[str, str] = field(default_factory=dict)
    set_by_image: list[str] = field(default_factory=lambda: [*SEARCH_PATHS])
    """The variables whose values only its image knows."""

    passed_on: list[str] = field(default_factory=list)
    """The variables that were named without a value."""

    mounts: list[Mount] = field(default_factory=list)
    copied: list[Mount] = field(default_factory=list)
    """The files of this machine that its Dockerfile puts into the image."""

    ports: list[str] = field(default_factory=list)
    """As -p takes them."""

    host_network: bool = False
    networks: list[str] = field(default_factory=list)
    """Those that it shares with its `neighbours`, who know it by `names`."""

    names: list[str] = field(default_factory=list)
    neighbours: list[str] = field(default_factory=list)
    upkeep: str = ""
    """What its owner must do to keep those networks."""

    warnings: list[str] = field(default_factory=list)
    gpus: list[int | str] = field(default_factory=list)
    """Empty for all of them, or none."""

    workdir: str | None = None
    restart: str | None = None
    engine_args: list[str] = field(default_factory=list)
    source_text: list[str] = field(default_factory=list)
    """The words that described it, any of which may be unknown."""

    def call(self, outer: Call) -> Call:
        """Give the command that runs inside the container."""
        entrypoint = self.entrypoint
        if entrypoint is None:
            verb = [] if self.command[:1] == ["serve"] else ["serve"]
            entrypoint = ["vllm", *verb] if self._starts_vllm(outer.label or "") else []
        preset = {name: unknown(f"only the image knows its ${name}") for name in self.set_by_image}
        return replace(
            outer,
            words=(*entrypoint, *self.command),
            directory=self.workdir or "/vllm-workspace",
            moved=bool(self.workdir),
            env=self.file_env | self.env,
            inherited={"HOME": "/root", **preset},
            unset=frozenset(),
            environment=None,
            container=self,
            at_boot=outer.at_boot or self.restart in ("always", "unless-stopped"),
        )

    def add_gpus(self, named: str, count: str = "") -> None:
        """Give it the GPUs in a list. Asked for a count, an engine gives the first ones."""
        first = range(min(int(count), 64) if count.isdecimal() else 0)
        gpus = dict.fromkeys([*self.gpus, *(gpu_list(named) or first)])
        self.gpus = [gpu for gpu in gpus if gpu != "all"]

    def host_path(self, seen: Path) -> Path | None:
        for mount in (*sorted(self.mounts, key=lambda mount: -len(mount.target)), *self.copied):
            if seen.is_relative_to(mount.target):
                return None if mount.is_volume else mount.source / seen.relative_to(mount.target)
        return None

    def _starts_vllm(self, label: str) -> bool:
        """Guess from the image's name and arguments whether its own entry point is vLLM."""
        first = self.command[0].rpartition("/")[2] if self.command else "-"
        if re.fullmatch(r"vllm|sglang|python[\d.]*|(ba|da|z)?sh|env|.*\.sh", first):
            return False
        if _SERVING_IMAGE.search(self.base_image or self.image):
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


def conda_folder(root: str, name: str) -> str:
    return os.path.normpath(Path(root, "" if name == "base" else f"envs/{name}"))


def json_list(text: str, otherwise: list[str]) -> list[str]:
    """Read a command that is written as a JSON list, as a Dockerfile and Podman allow."""
    with suppress(ValueError):
        if isinstance(words := json.loads(text), list):
            return list(map(str, words))
    return otherwise

"""What modelctl needs to know about a runtime. Nothing here touches a process or a socket."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from modelctl.errors import Problem
from modelctl.runtimes.command_line import CommandLine
from modelctl.runtimes.flags import Flags, KnownFlags
from modelctl.runtimes.install import Install, RunPython
from modelctl.runtimes.logs import KnownFailure
from modelctl.runtimes.metrics import Load, Metrics
from modelctl.runtimes.secrets import holds_secret

if TYPE_CHECKING:
    from modelctl.runtimes.extras import LaunchContext, LaunchExtras

TLS_FILES = ("ssl-certfile", "ssl-keyfile", "ssl-ca-certs")

SECRET_FLAGS_FILE = "secret-flags.yaml"


class ServeCommand(NamedTuple):
    argv: list[str]
    secret_env: dict[str, str]
    """What the secret flags became, since anyone on the machine can read a command line."""

    secret_files: dict[str, str]
    """By path: the same, for a runtime that reads them from no variable."""

    def with_config(self, secrets: Mapping[str, Any], private_dir: Path) -> "ServeCommand":
        """The command, reading these flags from a --config file that only its owner can read."""
        if not secrets:
            return self
        import yaml

        path = str(private_dir / SECRET_FLAGS_FILE)
        earlier = self.secret_files.get(path, "")
        files = self.secret_files | {path: earlier + yaml.safe_dump(dict(secrets), sort_keys=False)}
        argv = self.argv if earlier else [*self.argv, "--config", path]
        return ServeCommand(argv, self.secret_env, files)


class Input(NamedTuple):
    """A file or folder that a launch will read, and the setting that names it."""

    setting: str
    path: str


class Scheduling(NamedTuple):
    """How a running server chooses among the requests that it has been sent."""

    slots: int | None = None
    """The most that it runs at once, if that is known."""

    by_priority: bool = False
    ranks_callers: bool = False
    """Its plugin gives every request a fair priority. No flag proves that, so its gate tells."""


class Rank(NamedTuple):
    """A node that serves no HTTP, and the port on which it joins its head."""

    number: int
    head_port: int
    loaded_line: str = "Model loading took"


class Peers(NamedTuple):
    """The ranks that a head needs before it can load, and the port on which they join it."""

    ranks: range
    port: int

    def __str__(self) -> str:
        first, last = self.ranks[0], self.ranks[-1]
        ranks = f"rank {first}" if first == last else f"ranks {first} to {last}"
        return f"{ranks} to join on port {self.port}"


class GpuNeeds(NamedTuple):
    """All that is known of a launch whose memory modelctl cannot plan."""

    gpus: int
    """How many to pick on this node."""

    limit_flag: str
    """Must be given where memory is shared."""


class Runtime(ABC):
    """A program that serves models. Callers ask what it can do, and never test its name."""

    name: str
    title: str
    secret_flags: tuple[str, ...]
    health_path: str
    """Cheap to call: it must not make the engine generate."""

    engine_ping_path: str
    """Answers once the engine's loop has, and adds no request to any count."""

    load_timeout_variable: str
    """The runtime's own limit on its start, in seconds."""

    has_emulator = False

    counts_every_step = False
    """Whether its gauges move with every step, so that standing still means no progress."""

    runs_plugin = False
    """Whether modelctl's plugin can run inside it: the gate, the recorder and the kernel."""

    gives_token_ids = False
    """Whether a request can have its token ids and its own budget, as `check` and `tune` need."""

    has_load_generator = False
    """Whether its command has `bench serve`. If not, `bench` takes a vLLM's."""

    has_memory_plan = False
    """Whether the planner follows its allocator."""

    tested_release: tuple[int, int] | None = None
    """The release whose internals the plugin is tested with."""

    key_variable: str | None = None
    """The variable from which it takes an API key when it is given no --api-key."""

    flush_path: str | None = None
    """The runtime's own route for dropping prefixes. Without one, the gate does it."""

    phases: dict[str, str]
    """Each phase of a start, in order, and a pattern for the log line that begins it."""

    cache_variables: Mapping[str, str]
    """Each variable that places compiled kernels, and the name of its folder."""

    failures: Sequence[KnownFailure]

    tested_flags: KnownFlags

    @abstractmethod
    def read_line(self, words: Sequence[str], known: KnownFlags) -> CommandLine:
        """A pasted command line, as the release with those flags would read it."""

    def flags_of(self, install: Install, run: RunPython) -> KnownFlags | None:
        """The flags that this install has, or None where that cannot be known."""
        return None

    @abstractmethod
    def from_table(self, table: Mapping[str, Any], folder: Path) -> Flags:
        """The flags of a server's file."""

    @abstractmethod
    def canonical_name(self, spelling: str) -> str: ...

    @abstractmethod
    def check_flags(self, flags: Flags, install: Install, environ: Mapping[str, str]) -> list[str]:
        """Raise for what this install is sure to reject, and return warnings."""

    @abstractmethod
    def extras(self, context: "LaunchContext") -> "LaunchExtras":
        """What modelctl's features add to a launch. Their code is loaded here, on use."""

    @abstractmethod
    def command(
        self, install: Install, model: str, flags: Flags, private_dir: Path
    ) -> ServeCommand: ...

    @abstractmethod
    def inputs(self, flags: Flags, environ: Mapping[str, str]) -> Iterator[Input]:
        """The files and folders that it will read, other than the model's."""

    @abstractmethod
    def model_names(self, model: str, flags: Flags) -> list[str]:
        """All that a request may give as its `model`: served names, then adapters."""

    @abstractmethod
    def opening(self, environ: Mapping[str, str], *, plain: bool, keyed: bool) -> Problem | None:
        """What such a launch leaves open. None if it asks every request for its key."""

    @abstractmethod
    def rank(self, flags: Flags) -> Rank | None: ...

    @abstractmethod
    def peers(self, flags: Flags) -> Peers | None: ...

    @abstractmethod
    def load(self, metrics: Metrics) -> Load | None:
        """Count running and waiting requests. None means unknown, never idle."""

    def loads_by_rank(self, metrics: Metrics) -> dict[str, Load]:
        """Give each data-parallel engine's load, if the engines can hang one by one."""
        return {}

    def served_name(self, model: str, flags: Flags) -> str:
        """The name that its replies and metrics carry."""
        return self.model_names(model, flags)[0]

    def is_secret(self, flag: str, value: object) -> bool:
        return flag in self.secret_flags or holds_secret(flag, value)

    def split_secrets(self, flags: Flags) -> tuple[Flags, Flags]:
        """Part the flags that anyone may see from those that hold a secret."""
        secret = {name: value for name, value in flags.items() if self.is_secret(name, value)}
        return {name: value for name, value in flags.items() if name not in secret}, secret

    def reads_gpu_uuids(self, install: Install) -> bool:
        """Whether CUDA_VISIBLE_DEVICES may hold UUIDs, and not only indices."""
        return False

    def loads_any_address(self, flags: Flags) -> bool:
        """Whether it may have a loader for a kind of URL that modelctl does not know."""
        return True

    def sleep_path(self, env: Mapping[str, str]) -> str | None:
        """The route that says whether the engine sleeps, if a client can put it to sleep."""
        return None

    def calls_tools(self, flags: Flags) -> bool:
        """Whether the model's tool calls come back as calls."""
        return bool(flags.get("tool-call-parser"))

    def stores_responses(self, env: Mapping[str, str]) -> bool:
        """Whether it keeps responses in memory for clients to fetch later."""
        return False

    def offloads_prefixes(self, flags: Flags) -> bool:
        """Whether prefixes are also kept outside the engine, where a flush may not reach."""
        return False

    def flush_headers(self, flags: Flags, env: Mapping[str, str]) -> dict[str, str]:
        """What `flush_path` needs, where the API key will not do."""
        return {}

    def scheduling(self, flags: Flags) -> Scheduling:
        return Scheduling()

    def unplanned(self, flags: Flags) -> GpuNeeds | None:
        """Say what a launch needs of its GPUs. None where the memory plan says that."""
        return None


def always_paths(flags: Flags, *names: str) -> Iterator[Input]:
    given = (name for name in names if flags.get(name) not in (None, "", "None"))
    return (Input(f"--{name}", str(flags[name])) for name in given)


def maybe_paths(flags: Flags, *names: str) -> Iterator[Input]:
    """Find the paths in flags that also take a Hub id, a module, a name or a template's text."""
    for name in names:
        for text in locations(flags.get(name)):
            is_file = text.endswith((".py", ".jinja", ".json")) or text.count("/") > 1
            is_text = "{" in text or "\n" in text or "://" in text
            if (text.startswith(("/", "./", "../", "~")) or is_file) and not is_text:
                yield Input(f"--{name}", text)


def locations(value: Any) -> Iterator[str]:
    """Where a value says to look: itself, each adapter's NAME=PATH, or the path in its JSON."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from locations(value.get("path") or value.get("lora_path") or value.get("model"))
    elif isinstance(value, list):
        for adapter in map(str, value):
            described = adapter.partition("=")[2] or adapter
            with suppress(ValueError, RecursionError):
                described = json.loads(adapter)
            yield from locations(described)

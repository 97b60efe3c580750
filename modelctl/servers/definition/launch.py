"""A launch, which is exactly what runs, and its record. The guard and restarts trust it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from modelctl import paths, schema
from modelctl.client import Client, Endpoint
from modelctl.errors import ModelctlError, NotReady
from modelctl.files import private_dir, write_atomically
from modelctl.runtimes import RUNTIMES, runtime_named
from modelctl.runtimes.base import Runtime
from modelctl.runtimes.flags import Flags
from modelctl.servers.definition import keys, personal_keys
from modelctl.servers.definition.server import Server

FORMAT = 1


class BadRecord(ModelctlError):
    code = "bad-record"


class NewerRecord(BadRecord):
    pass


@dataclass(frozen=True)
class PlanSummary:
    """A launch's memory plan, with the keys of `plan-memory --json`. None is a figure unknown."""

    model: str = ""
    verdict: str = "unknown"
    reason: str = ""
    vllm_version: str = ""
    compile_cache: str = "cold"
    weights_source: str | None = None
    measured: bool = False
    weights_bytes: int | None = None
    overhead_bytes: int | None = None
    activation_bytes: int | None = None
    cuda_graph_bytes: int | None = None
    kv_cache_bytes: int | None = None
    request_bytes: int | None = None
    recurrent_state_bytes: int | None = None
    other_processes_bytes: int | None = None
    cuda_context_bytes: int | None = None
    unused_bytes: int | None = None
    kv_cache_tokens: int | None = None
    max_concurrency: float | None = None
    longest_context: int | None = None
    max_model_len: int | None = None
    max_num_seqs: int | None = None
    max_num_batched_tokens: int | None = None
    kv_cache_dtype: str | None = None
    block_size: int | None = None
    blocks: int | None = None
    gpu_memory_utilization: float | None = None
    replicas: int | None = None
    requests_at: list[Any] = field(default_factory=list)
    kv_cache_tokens_range: list[int] | None = None
    gpus: list[Any] = field(default_factory=list)
    changes: list[Any] = field(default_factory=list)
    start_choice: Mapping[str, Any] | None = None
    quantizations: list[Any] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    basis: Mapping[str, Any] | None = None
    speed: Mapping[str, Any] | None = None

    @property
    def request_limit(self) -> int | None:
        """How many requests can run at once."""
        return self.max_num_seqs and self.max_num_seqs * (self.replicas or 1)

    @property
    def total_bytes(self) -> int:
        """How much the server will hold on each of its GPUs."""
        runtime = (self.cuda_context_bytes, self.activation_bytes, self.cuda_graph_bytes)
        return sum(filter(None, (self.weights_bytes, self.kv_cache_bytes, *runtime)))


@dataclass(frozen=True)
class Launch:
    server: Server
    """The definition as it stood."""

    settings_id: str
    """Differs between launches whose responses could differ."""

    supervisor: str
    runtime_version: str
    argv: list[str]
    flags: Flags
    """As in `argv`: the user's flags with modelctl's additions, and no secrets."""

    env: dict[str, str]
    shell_env: dict[str, str]
    """What was inherited, kept so that a restart from another shell does not lose it."""

    directory: str
    endpoint: Endpoint | None
    """None for a headless rank."""

    api_key: str | None
    gate: str | None
    bundle: str | None
    gpus: list[str]
    plan: PlanSummary | None
    secret_files: dict[str, str] = field(default_factory=dict)
    """Written anew at each start, so that a launch which is brought back has its own keys."""

    image_id: str | None = None
    """What the server's `image` named then. `argv` is the engine's command, and runs this."""

    commit: str | None = None
    """What the model's `main` named on the Hub then. Each run of this launch is held to it."""

    owner_key: str | None = field(default=None, repr=False, compare=False)
    """What the runtime was given at its last start, for want of an `api_key`. It is never saved
    as the server's own."""

    @property
    def name(self) -> str:
        return self.server.name

    @property
    def runtime(self) -> Runtime:
        return runtime_named(self.server.runtime)

    @property
    def api_keys(self) -> list[str]:
        """Every key that opens it. One that came from a unit's drop-in is only in `api_key`."""
        return keys.find(self.server, self.env).keys or list(filter(None, [self.api_key]))

    @property
    def served_name(self) -> str:
        return self.runtime.served_name(self.server.expanded_model, self.flags)

    @property
    def client(self) -> Client:
        if self.endpoint is None:
            message = f"{self.name} is a headless rank, so it serves no HTTP."
            raise NotReady(message, "Ask its head.")
        owners = partial(personal_keys.owner_key, self.gate)
        key, root_path = self.api_key or self.owner_key or owners(), self.flags.get("root-path", "")
        return Client(self.endpoint, key, str(root_path), later_key=owners)

    def as_text(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=2)

    def save(self) -> None:
        private_dir(paths.state_dir(self.name))
        write_atomically(record_path(self.name), self.as_text())


def record_path(name: str) -> Path:
    return paths.state_dir(name) / "launch.json"


def read_record(path: Path) -> Launch:
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise NewerRecord(f"A newer modelctl wrote {path}.", "Upgrade this one.")
        launch = schema.restore(Launch, stored)
        if launch.server.runtime not in RUNTIMES:
            raise ValueError(launch.server.runtime)
        return launch
    except (ValueError, LookupError, TypeError, RecursionError):
        raise BadRecord(f"{path} is damaged.") from None
    except (PermissionError, IsADirectoryError) as error:
        raise BadRecord(f"Cannot read {path}: {error.strerror}.") from None

"""A plan: where each GPU's memory goes, what the cache then holds, the verdict and the speed."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from modelctl.memory.gpus import Gpu
from modelctl.memory.settings.conditions import Conditions
from modelctl.memory.speed import Estimate, SpeedPlan, Workload, estimate_json

FitVerdict = Literal["fits", "tight", "does-not-fit", "unknown"]

TOO_SHORT = "Only a context under 16K fits at full accuracy, and that cuts reasoning short."

FIGURES = (
    "weights_bytes",
    "overhead_bytes",
    "activation_bytes",
    "cuda_graph_bytes",
    "kv_cache_bytes",
    "request_bytes",
    "recurrent_state_bytes",
    "other_processes_bytes",
    "cuda_context_bytes",
    "unused_bytes",
)


class GpuBreakdown(NamedTuple):
    """Where one GPU's memory goes."""

    gpu: Gpu
    stage: int
    weights_bytes: int
    overhead_bytes: int
    """Everything else that counts against the fraction."""
    activation_bytes: int
    cuda_graph_bytes: int
    cuda_context_bytes: int
    kv_cache_bytes: int
    request_bytes: int
    recurrent_state_bytes: int
    """The part of `request_bytes` that holds recurrent state."""

    @property
    def other_processes_bytes(self) -> int:
        return self.gpu.total_bytes - self.gpu.free_bytes

    @property
    def unused_bytes(self) -> int:
        runtime = self.activation_bytes + self.cuda_graph_bytes + self.cuda_context_bytes
        return max(0, self.gpu.free_bytes - self.weights_bytes - runtime - self.kv_cache_bytes)


class Capacity(NamedTuple):
    """What the cache holds, for one data parallel replica."""

    kv_cache_tokens: int
    max_concurrency: float
    longest_context: int
    max_model_len: int
    max_num_seqs: int
    max_num_batched_tokens: int
    kv_cache_dtype: str
    block_size: int
    blocks: int
    gpu_memory_utilization: float
    replicas: int
    requests_at: dict[int, int]
    """How many requests of each length the cache holds at once."""
    kv_cache_tokens_range: tuple[int, int]


class Suggestion(NamedTuple):
    """Flags that would make a launch fit, as planned again with them."""

    flags: dict[str, Any]
    cost: str
    verdict: FitVerdict
    kv_cache_tokens: int
    max_model_len: int
    speed: Estimate | None = None
    """Tokens a second for one user."""

    @property
    def words(self) -> str:
        return " ".join(_spelled(name, value) for name, value in self.flags.items())

    def to_json(self) -> dict[str, Any]:
        return _with_speed(self) | {"flags": self.words}


class QuantizedFit(NamedTuple):
    """A format in which weights that are too large would fit, as estimated from the config."""

    formats: tuple[str, ...]
    weights_bytes: int
    longest_context: int
    checkpoints: tuple[str, ...] = ()
    """The Hub's checkpoints of the same model in that format."""
    speed: Estimate | None = None

    def to_json(self) -> dict[str, Any]:
        return _with_speed(self) | {"formats": [*self.formats], "checkpoints": [*self.checkpoints]}


class Plan(NamedTuple):
    """The prediction for one launch, as `plan-memory` and `start` show it."""

    model: str
    flags: Mapping[str, Any]
    gpus: list[Gpu]
    """This node's GPUs that the launch uses, with a replaced server's memory counted as free."""
    conditions: Conditions
    verdict: FitVerdict
    reason: str
    weights_source: Literal["safetensors", "config"] | None = None
    breakdowns: tuple[GpuBreakdown, ...] = ()
    capacity: Capacity | None = None
    """None when the model could not be sized at all."""
    warnings: tuple[str, ...] = ()
    changes: tuple[Suggestion, ...] = ()
    start_choice: Suggestion | None = None
    """What `start` changes by itself, where no context was given."""
    quantizations: tuple[QuantizedFit, ...] = ()
    outgrows_the_card: bool = False
    too_short_to_reason: bool = False
    """A shorter context would fit, but `start` does not take it for a reasoning model."""
    limit: Mapping[str, Any] = {}
    """The fraction that `start` adds to the flags, where the server must leave room for others."""
    squeezed: bool = False
    """It runs on demand, and its share is not free."""
    measured: bool = False
    """The figures rest on an earlier start on this machine."""
    basis: Mapping[str, Any] | None = None
    speed: SpeedPlan = SpeedPlan(Workload(), unknown_reason="The model could not be sized.")

    @property
    def refused(self) -> bool:
        """Whether `start` would refuse it, even after fitting it."""
        return self.verdict == "does-not-fit" and not self.start_choice

    @property
    def served_context(self) -> int | None:
        """The context that `start` would serve. None if it would refuse, or cannot tell."""
        if self.refused or self.verdict == "unknown" or not self.capacity:
            return None
        return (self.start_choice or self.capacity).max_model_len

    @property
    def fullest(self) -> GpuBreakdown | None:
        """The GPU that stands for all of them, where one set of figures is wanted."""
        return max(self.breakdowns, key=lambda s: (s.weights_bytes, -s.unused_bytes), default=None)

    def to_json(self) -> dict[str, Any]:
        capacity = {name: getattr(self.capacity, name, None) for name in Capacity._fields}
        held = self.capacity.requests_at if self.capacity else {}
        capacity["requests_at"] = [{"context": n, "requests": held[n]} for n in held]
        capacity["kv_cache_tokens_range"] = self.capacity and [*self.capacity.kv_cache_tokens_range]
        shared = {name: capacity[name] for name in Capacity._fields[:3]} | {"verdict": self.verdict}
        gpus = [
            _described(breakdown.gpu, breakdown.stage) | _figures(breakdown)
            for breakdown in self.breakdowns
        ]
        gpus = gpus or [_described(gpu, None) | _figures(None) for gpu in self.gpus]
        return {
            "model": self.model,
            "verdict": self.verdict,
            "reason": self.reason,
            "vllm_version": ".".join(map(str, self.conditions.release)),
            "compile_cache": "warm" if self.conditions.warm else "cold",
            "weights_source": self.weights_source,
            "measured": self.measured,
            **_figures(self.fullest),
            **capacity,
            "gpus": [gpu | shared for gpu in gpus],
            "speed": self.speed.to_json(),
            "changes": [change.to_json() for change in self.changes],
            "start_choice": self.start_choice and self.start_choice.to_json(),
            "quantizations": [each.to_json() for each in self.quantizations],
            "warnings": list(self.warnings),
            "basis": self.basis,
        }


def _with_speed(advice: Suggestion | QuantizedFit) -> dict[str, Any]:
    fields = advice._asdict()
    speed = estimate_json("tokens_per_second_each", fields.pop("speed"))
    return fields | speed


def _spelled(name: str, value: object) -> str:
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    if isinstance(value, dict):  # vLLM prefers dotted keys to JSON, whichever comes last.
        return " ".join(_spelled(f"{name}.{key}", inner) for key, inner in value.items())
    return f"--{name} {value}"


def _described(gpu: Gpu, stage: int | None) -> dict[str, Any]:
    return {
        "index": gpu.index,
        "name": gpu.name,
        "total_bytes": gpu.total_bytes,
        "unified": gpu.unified,
        "stage": stage,
    }


def _figures(breakdown: GpuBreakdown | None) -> dict[str, int | None]:
    return {name: getattr(breakdown, name, None) for name in FIGURES}

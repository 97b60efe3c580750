"""What this host's starts showed about memory, kept for later plans to rest on."""

import json
import time
from contextlib import suppress
from pathlib import Path

from modelctl import paths, schema
from modelctl.errors import BadInput
from modelctl.files import read_settings, write_atomically
from modelctl.memory.gpus import Gpu, visible_gpus
from modelctl.memory.settings.conditions import Measurement
from modelctl.memory.units import MIB
from modelctl.runtimes.vllm.log import LoggedMemory, read_memory
from modelctl.servers.definition.launch import Launch, PlanSummary

FORMAT = 1
MOST_KEPT = 200
LOOK_SECONDS = 0.5
TOLERANCE = 64 * MIB
LARGEST_FIGURE = 2**44


def path() -> Path:
    return paths.host_state_dir() / "measurements.json"


def load() -> tuple[tuple[Measurement, ...], list[str]]:
    """Read the measurements, oldest first, with a warning if the store is damaged."""
    if not path().exists():
        return (), []
    try:
        stored = json.loads(read_settings(path()))
        if stored["format"] != FORMAT:
            raise ValueError(stored["format"])
        return tuple(
            _in_range(schema.restore(Measurement, entry)) for entry in stored["starts"]
        ), []
    except (BadInput, ValueError, TypeError, KeyError, RecursionError):
        return (), [f"{path()} is damaged, so earlier starts are ignored. The next replaces it."]


def add(new: Measurement) -> None:
    """Keep it in place of any earlier start of the same launch."""
    others = [old for old in load()[0] if old.launch != new.launch]
    starts = [measurement._asdict() for measurement in [*others, new][-MOST_KEPT:]]
    write_atomically(path(), json.dumps({"format": FORMAT, "starts": starts}, indent=1))


def _in_range(entry: Measurement) -> Measurement:
    if not all(0 <= value < LARGEST_FIGURE for value in entry if not isinstance(value, str)):
        raise ValueError(entry)
    return entry


class MemoryWatch:
    """Learns a launch's true weights, overhead and cache from its start.

    vLLM measures the whole device, so a start tells nothing if a neighbour changed meanwhile.
    """

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.plan = launch.plan or PlanSummary()
        self.basis = self.plan.basis or {}
        self.applies = bool(launch.gpus and self.basis)
        self._own: set[int] = set()
        self._foreign: list[list[int]] = []
        self._next_look = 0.0

    def look(self) -> None:
        """Note what others hold on its GPUs. Call it often while the server loads."""
        if self.applies and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + LOOK_SECONDS
            self._read_gpus()

    def finish(self) -> list[str]:
        """Keep what the log shows, ready or failed. Warn of a cache outside the plan's range."""
        from modelctl.servers.live import logfile

        if not self.applies:
            return []
        logged, undisturbed = read_memory(logfile.head(self.launch.name)), self._undisturbed()
        if (cache := self._cache_bytes(logged)) is None:
            return []
        basis, context = self.basis, self.plan.max_model_len or 0
        as_assumed = logged.compiled in (None, self.plan.compile_cache == "cold")
        kept = undisturbed and as_assumed and self._keep(logged, cache)
        tokens = int(cache // basis["block_bytes"] / basis["request_blocks"] * context)
        low, high = self.plan.kv_cache_tokens_range or (0, 0)
        if low <= tokens <= high:
            return []
        if kept:
            sequel = "Later plans will rest on this start."
        elif not undisturbed:
            sequel = "Another process's memory on the GPU changed meanwhile."
        else:
            sequel = "" if as_assumed else "Its compile cache was not as the plan assumed."
        outside = f"outside the planned range of {low:,} to {high:,}"
        return [f"Its KV cache holds {tokens:,} tokens, {outside}. {sequel}".strip()]

    def _cache_bytes(self, logged: LoggedMemory) -> int | None:
        basis = self.basis
        if requests := logged.requests.get(self.plan.max_model_len or 0):
            return int((requests * basis["request_blocks"] + 0.5) * basis["block_bytes"])
        return logged.measured_cache if basis["extensible"] else logged.profiled_cache

    def _keep(self, logged: LoggedMemory, cache: int) -> bool:
        basis = self.basis
        weights = logged.weights or self.plan.weights_bytes or 0
        overhead = basis["usable_bytes"] - weights - cache
        if overhead < 0 or weights < 0:
            return False
        with suppress(OSError):  # A full disk must not fail a start that worked.
            add(Measurement(**basis["launch"])._replace(weights=weights, overhead=overhead))
            return True
        return False

    def _undisturbed(self) -> bool:
        gpus = self._read_gpus()
        steady = all(
            max(held) - min(held) <= TOLERANCE for held in zip(*self._foreign, strict=False)
        )
        planned = {gpu["index"]: gpu["other_processes_bytes"] for gpu in self.plan.gpus}
        # On unified memory the server's own use of RAM cannot be told from the others'.
        drifts = (
            abs(gpu.total_bytes - gpu.free_bytes - self._own_bytes(gpu) - planned[gpu.index])
            for gpu in gpus
            if gpu.index in planned and not gpu.unified
        )
        return steady and all(drift <= TOLERANCE for drift in drifts)

    def _read_gpus(self) -> list[Gpu]:
        from modelctl.servers.live.instance import pids_of  # `plan-memory` needs only the store

        gpus = visible_gpus({"CUDA_VISIBLE_DEVICES": ",".join(self.launch.gpus)})
        self._own |= pids_of(self.launch.name)
        held = (sum(count for _, count in gpu.holders) - self._own_bytes(gpu) for gpu in gpus)
        self._foreign.append(list(held))
        return gpus

    def _own_bytes(self, gpu: Gpu) -> int:
        return sum(count for pid, count in gpu.holders if pid in self._own)

"""Follow vLLM's start-up arithmetic to what is left for the cache on each GPU, in blocks."""

from collections.abc import Mapping
from math import ceil
from typing import Any, NamedTuple

from modelctl.memory import uncertainty
from modelctl.memory.facts import ModelFacts
from modelctl.memory.gpus import Gpu
from modelctl.memory.kv_cache import CacheLayout
from modelctl.memory.overhead import Overhead, stage_overhead
from modelctl.memory.plan import Capacity, GpuBreakdown
from modelctl.memory.settings import MemorySettings
from modelctl.memory.settings.conditions import Conditions
from modelctl.memory.uncertainty import Correction, ErrorRange
from modelctl.memory.units import GIB, MIB
from modelctl.memory.weights import stage_weights

SHOWN_CONTEXTS = (4096, 8192, 16384, 32768, 65536, 131072, 262144)
EMULATOR_SMALLEST_CACHE = 256 * MIB


class WorkerMemory(NamedTuple):
    """What one of vLLM's workers holds on its GPU before the cache is sized."""

    gpu: Gpu
    stage: int
    weights: int
    overhead: Overhead
    counted: int
    """The overhead that counts against the fraction."""
    requested: int
    block_bytes: int
    error: ErrorRange

    @property
    def free(self) -> int:
        """What vLLM finds free when it first looks."""
        return self.gpu.free_bytes - self.overhead.context

    @property
    def physical_room(self) -> int:
        """The most cache that the device could hold, whatever the flags say."""
        overhead = self.overhead
        return self.free - self.weights - overhead.peak - overhead.buffers - overhead.graphs

    def corrected(self, correction: Correction) -> "WorkerMemory":
        buffers = max(self.overhead.buffers + correction.overhead, -self.overhead.peak)
        graphs = self.overhead.graphs + self.overhead.buffers + correction.overhead - buffers
        return self._replace(
            weights=self.weights + correction.weights,
            overhead=self.overhead._replace(buffers=buffers, graphs=max(0, graphs)),
            counted=self.counted + correction.overhead,
            error=correction.error or self.error,
        )


class Allocation:
    """Sizes one launch on this node's `gpus`. Other nodes are taken to have the same."""

    def __init__(
        self, facts: ModelFacts, flags: Mapping[str, Any], gpus: list[Gpu], conditions: Conditions
    ) -> None:
        self.settings = settings = MemorySettings(facts, flags, gpus[0], conditions)
        stages = settings.parallel.stages(len(facts.model.layers))
        weights = [stage_weights(settings, stage) for stage in stages]
        self.layout = CacheLayout(settings, stages)
        self.workers = []
        for rank in range(settings.parallel.workers):
            stage, gpu = settings.parallel.stage_of(rank), gpus[rank % len(gpus)]
            gpu = gpu if rank < len(gpus) else gpu._replace(index=rank, uuid="")
            self.workers.append(self._worker(gpu, stage, stages[stage], weights[stage]))
        first = self.workers[0]
        self.estimate = uncertainty.as_measured(settings, first.weights, first.counted)
        self.correction = uncertainty.find_correction(settings, self.estimate)
        if self.correction:
            self.workers = [worker.corrected(self.correction) for worker in self.workers]
        self.blocks = self.blocks_with(0)
        self.context = settings.context
        if settings.fits_context:
            self.context = self.layout.longest_context(self.blocks, self.context) or self.context

    def room(self, worker: WorkerMemory) -> int:
        """Count the bytes that are left for the cache, which can be negative."""
        settings = self.settings
        if settings.pool_blocks:
            return settings.pool_blocks * worker.block_bytes
        if settings.emulated:  # It holds one request, as if every layer cached all of it.
            blocks = sum(settings.context // page.tokens + 2 for page in self.layout.groups)
            usual = max(blocks * worker.block_bytes, EMULATOR_SMALLEST_CACHE)
            return min(settings.pool_bytes or usual, worker.free // 2)
        if settings.pool_bytes:
            return settings.pool_bytes
        room = worker.requested - worker.weights - worker.counted
        if settings.extensible:
            margin = max(GIB, worker.overhead.peak * 3 // 4)
            room = min(room, worker.physical_room - margin)
        return room

    def blocks_with(self, errors: int) -> int:
        """Count the blocks at the range's low end (-1), as estimated (0) or at its high end (1)."""
        errors = 0 if self.settings.pool_is_fixed else errors
        pools = (
            (self.room(w) + errors * (w.error.above if errors > 0 else w.error.below))
            // w.block_bytes
            for w in self.workers
            if w.block_bytes
        )
        return max(0, min(pools))

    def tokens_in(self, blocks: int) -> int:
        """Convert blocks to tokens, as vLLM does when it logs the cache's size."""
        return int(blocks / self.layout.request_blocks(self.context) * self.context)

    def capacity(self) -> Capacity:
        settings, layout = self.settings, self.layout
        concurrency = self.blocks / layout.request_blocks(self.context)
        lengths = [*[n for n in SHOWN_CONTEXTS if n < self.context][-4:], self.context]
        limit = max(settings.model.context_limits.limit, self.context)
        return Capacity(
            kv_cache_tokens=self.tokens_in(self.blocks),
            max_concurrency=concurrency,
            longest_context=layout.longest_context(self.blocks, limit),
            max_model_len=self.context,
            max_num_seqs=settings.batch.sequences,
            max_num_batched_tokens=settings.batch.tokens,
            kv_cache_dtype=settings.cache_dtype,
            block_size=layout.block_size,
            blocks=self.blocks,
            gpu_memory_utilization=settings.fraction,
            replicas=settings.parallel.data,
            requests_at={n: max(0, self.blocks - 1) // layout.request_blocks(n) for n in lengths},
            kv_cache_tokens_range=(
                self.tokens_in(self.blocks_with(-1)),
                self.tokens_in(self.blocks_with(+1)),
            ),
        )

    def breakdowns(self) -> tuple[GpuBreakdown, ...]:
        return tuple(
            GpuBreakdown(
                gpu=worker.gpu,
                stage=worker.stage,
                weights_bytes=worker.weights,
                overhead_bytes=worker.counted,
                activation_bytes=worker.overhead.peak + worker.overhead.buffers,
                cuda_graph_bytes=worker.overhead.graphs,
                cuda_context_bytes=worker.overhead.context,
                kv_cache_bytes=self.blocks * worker.block_bytes,
                request_bytes=self.layout.checked_blocks(self.context) * worker.block_bytes,
                recurrent_state_bytes=self.layout.state_blocks(self.context) * worker.block_bytes,
            )
            for worker in self.workers
        )

    def basis(self) -> dict[str, Any] | None:
        """Gather what is needed to turn a start's log into a measurement, if it can be one."""
        settings = self.settings
        if settings.pool_is_fixed or settings.parallel.pipeline > 1:
            return None
        return {
            "launch": self.estimate._asdict(),
            "usable_bytes": min(self.room(w) + w.weights + w.counted for w in self.workers),
            "block_bytes": self.layout.block_bytes[0],
            "request_blocks": self.layout.request_blocks(self.context),
            "extensible": settings.extensible,
        }

    def _worker(self, gpu: Gpu, stage: int, layers: range, weights: int) -> WorkerMemory:
        settings = self.settings
        overhead = stage_overhead(settings, layers, gpu)
        counted = overhead.peak + overhead.buffers + overhead.graphs * settings.counts_graphs
        requested = ceil(gpu.total_bytes * settings.fraction)
        block_bytes = self.layout.block_bytes[stage]
        error = uncertainty.estimated_error(settings, weights, overhead)
        return WorkerMemory(gpu, stage, weights, overhead, counted, requested, block_bytes, error)

"""vLLM's start-up arithmetic: what is left for the cache on each GPU, and so how many blocks."""

from collections.abc import Mapping
from math import ceil
from typing import Any, NamedTuple

from modelctl.memory.cache import Layout
from modelctl.memory.gpus import Gpu
from modelctl.memory.overhead import Overhead, stage_overhead
from modelctl.memory.plan import Capacity, Share
from modelctl.memory.settings import Settings
from modelctl.memory.settings.conditions import Conditions
from modelctl.memory.subject import Subject
from modelctl.memory.units import GIB, MIB
from modelctl.memory.weights import stage_weights

SHOWN_CONTEXTS = (4096, 8192, 16384, 32768, 65536, 131072, 262144)
EMULATOR_SMALLEST_CACHE = 256 * MIB


class Worker(NamedTuple):
    gpu: Gpu
    stage: int
    weights: int
    overhead: Overhead
    counted: int
    """The overhead that counts against the fraction."""
    requested: int
    block_bytes: int

    @property
    def free(self) -> int:
        """What vLLM finds free when it first looks."""
        return self.gpu.free_bytes - self.overhead.context

    @property
    def physical_room(self) -> int:
        """The most cache that the device could hold, whatever the flags say."""
        peak, buffers, graphs, _ = self.overhead
        return self.free - self.weights - peak - buffers - graphs


class Allocation:
    """`gpus` are those of this node. Workers on other nodes are taken to have the same."""

    def __init__(
        self, subject: Subject, flags: Mapping[str, Any], gpus: list[Gpu], conditions: Conditions
    ) -> None:
        self.subject = subject
        self.settings = settings = Settings(subject, flags, gpus[0], conditions)
        stages = settings.parallel.stages(len(subject.model.layers))
        weights = [stage_weights(subject, settings, stage) for stage in stages]
        self.layout = Layout(subject.model, settings, stages)
        self.workers = []
        for rank in range(settings.parallel.workers):
            stage, gpu = settings.parallel.stage_of(rank), gpus[rank % len(gpus)]
            gpu = gpu if rank < len(gpus) else gpu._replace(index=rank, uuid="")
            self.workers.append(self._worker(gpu, stage, stages[stage], weights[stage]))
        self.blocks = self.blocks_with(0)
        self.context = settings.context
        if settings.fits_context:
            self.context = self.layout.longest_context(self.blocks, self.context) or self.context

    def room(self, worker: Worker) -> int:
        """Bytes for the cache, which can be negative."""
        settings = self.settings
        if settings.pool_blocks:
            return settings.pool_blocks * worker.block_bytes
        if settings.emulated:
            return min(settings.pool_bytes or self._emulated_pool(worker), worker.free // 2)
        if settings.pool_bytes:
            return settings.pool_bytes
        room = worker.requested - worker.weights - worker.counted
        if settings.extensible:
            margin = max(GIB, worker.overhead.peak * 3 // 4)
            room = min(room, worker.physical_room - margin)
        return room

    def error(self, worker: Worker) -> int:
        """How far off the room may be: about the 90th percentile on published launches."""
        weights_error = 0.002 if self.subject.stored else 0.005
        return int(300 * MIB + 0.1 * worker.counted + weights_error * worker.weights)

    def blocks_with(self, errors: int) -> int:
        """The pool if every GPU's room were off by that many errors. The smallest decides."""
        errors = 0 if self.settings.pool_is_fixed else errors
        caching = [worker for worker in self.workers if worker.block_bytes]
        return max(
            0, min((self.room(w) + errors * self.error(w)) // w.block_bytes for w in caching)
        )

    def capacity(self) -> Capacity:
        settings, layout = self.settings, self.layout
        concurrency = self.blocks / layout.request_blocks(self.context)
        lengths = [*[n for n in SHOWN_CONTEXTS if n < self.context][-4:], self.context]
        limit = max(self.subject.model.reach.limit, self.context)
        return Capacity(
            kv_cache_tokens=int(concurrency * self.context),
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
        )

    def shares(self) -> tuple[Share, ...]:
        return tuple(
            Share(
                gpu=worker.gpu,
                stage=worker.stage,
                weights_bytes=worker.weights,
                overhead_bytes=worker.counted,
                activation_bytes=worker.overhead.peak + worker.overhead.buffers,
                cuda_graph_bytes=worker.overhead.graphs,
                cuda_context_bytes=worker.overhead.context,
                kv_cache_bytes=self.blocks * worker.block_bytes,
                request_bytes=self.layout.request_blocks(self.context) * worker.block_bytes,
                recurrent_state_bytes=self.layout.state_blocks(self.context) * worker.block_bytes,
            )
            for worker in self.workers
        )

    def _worker(self, gpu: Gpu, stage: int, layers: range, weights: int) -> Worker:
        settings = self.settings
        overhead = stage_overhead(self.subject.model, settings, layers, gpu)
        estimated = (
            settings.conditions.environ.get("VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS") != "0"
        )
        counts_graphs = settings.extensible or (settings.rules.graphs_counted and estimated)
        counted = overhead.peak + overhead.buffers + (overhead.graphs if counts_graphs else 0)
        requested = ceil(gpu.total_bytes * settings.fraction)
        block_bytes = self.layout.block_bytes[stage]
        return Worker(gpu, stage, weights, overhead, counted, requested, block_bytes)

    def _emulated_pool(self, worker: Worker) -> int:
        """The emulator takes room for one request, as if every layer cached all of it."""
        blocks = sum(self.settings.context // page.tokens + 2 for page in self.layout.groups)
        return max(blocks * worker.block_bytes, EMULATOR_SMALLEST_CACHE)

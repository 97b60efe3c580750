"""Work out how much one step takes on, and which sizes of step are recorded as CUDA graphs."""

from typing import NamedTuple

from modelctl.memory.fields import Fields
from modelctl.memory.gpus import Gpu
from modelctl.memory.model import ModelShape
from modelctl.memory.parallel import ParallelSizes
from modelctl.memory.releases import ReleaseRules
from modelctl.memory.units import GIB

GB10 = (12, 1)
SIZES = (1, 2, 4, *range(8, 256, 8), *range(256, 8193, 16))
SPARSE_SIZES = (
    *(1, 2, 4, *range(8, 64, 8)),
    *(base * quarters // 4 for base in (64, 128, 256, 512) for quarters in (4, 5, 6, 7)),
    *range(1024, 8193, 256),
)


class BatchLimits(NamedTuple):
    tokens: int
    sequences: int


class CudaGraphs(NamedTuple):
    sizes: int = 0
    whole_model: bool = False
    """Decoding is recorded whole, attention included."""
    recorded: int = 0
    """A size that serves both mixed batches and decoding is recorded twice."""
    largest: int = 0


def cpu_batch(parallel: ParallelSizes) -> BatchLimits:
    workers = parallel.tensor * parallel.pipeline
    return BatchLimits(2048 * workers, 128 * workers)


def gpu_batch(gpu: Gpu, rules: ReleaseRules) -> BatchLimits:
    if gpu.total_bytes >= 160 * GIB and rules.largest_batches:
        return BatchLimits(16384, 1024)
    slow = "a100" in gpu.name.lower() or (gpu.capability == GB10 and rules.small_batches_on_unified)
    large = gpu.total_bytes >= 70 * GIB and not slow
    return BatchLimits(8192, 1024) if large else BatchLimits(2048, 256)


def read_batch(
    flags: Fields, default: BatchLimits, context: int, fewest_tokens: int
) -> BatchLimits:
    tokens, sequences = default
    if flags.text("performance-mode") == "throughput":
        tokens, sequences = 2 * tokens, 2 * sequences
    if not flags.switch("enable-chunked-prefill", default=True):
        fewest_tokens = max(fewest_tokens, context)
    most_tokens = flags.count("max-num-seqs", default=sequences) * context
    tokens = min(max(tokens, fewest_tokens), most_tokens)
    tokens = flags.count("max-num-batched-tokens", default=tokens)
    return BatchLimits(tokens, flags.count("max-num-seqs", default=min(sequences, tokens)))


def batches_in_flight(
    flags: Fields, parallel: ParallelSizes, rules: ReleaseRules, *, emulated: bool
) -> int:
    if not rules.overlaps_batches:
        return 1
    if emulated or not flags.switch("async-scheduling", default=True):
        return parallel.pipeline
    return parallel.pipeline + flags.count("async-scheduling-depth", default=2) - 1


def read_graphs(
    flags: Fields,
    batch: BatchLimits,
    speculative_tokens: int,
    model: ModelShape,
    gpu: Gpu,
    rules: ReleaseRules,
) -> CudaGraphs:
    """Work out which graphs this model records on this card."""
    compilation = flags.section("compilation-config")
    mode = str(compilation.values.get("cudagraph_mode", "FULL_AND_PIECEWISE")).upper()
    if mode in ("NONE", "0"):
        return CudaGraphs()
    decoded = batch.sequences * (1 + speculative_tokens)
    asked = compilation.count_or_zero("max_cudagraph_capture_size")
    asked = flags.count_or_zero("max-cudagraph-capture-size") or asked
    b200 = gpu.capability[0] == 10
    sparse = b200 and rules.prefill_graphs
    usual = min(2 * decoded, 1024 if b200 and rules.largest_batches else 512)
    largest = min(asked or (8192 if sparse else model.largest_graph or usual), batch.tokens)
    listed = [n for n in flags.items("cudagraph-capture-sizes", of=object) if str(n).isdecimal()]
    sizes = [int(str(n)) for n in listed] or compilation.items("cudagraph_capture_sizes", of=int)
    sizes = sizes or [n for n in (SPARSE_SIZES if sparse and not asked else SIZES) if n <= largest]
    decoding = sum(size <= decoded for size in sizes) if "FULL" in mode else 0
    mixed = 0 if mode == "FULL_DECODE_ONLY" else len(sizes)
    return CudaGraphs(len(sizes), "FULL" in mode, mixed + decoding, max(sizes))

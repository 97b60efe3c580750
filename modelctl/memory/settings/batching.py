"""How much work one step takes on, and which sizes of step are recorded as CUDA graphs."""

from typing import NamedTuple

from modelctl.memory.fields import Fields
from modelctl.memory.gpus import Gpu
from modelctl.memory.parallel import Parallel
from modelctl.memory.releases import Rules
from modelctl.memory.units import GIB


class Batch(NamedTuple):
    tokens: int
    sequences: int


class Graphs(NamedTuple):
    sizes: int = 0
    whole_model: bool = False
    """Decoding is recorded whole, attention included."""


def cpu_batch(parallel: Parallel) -> Batch:
    workers = parallel.tensor * parallel.pipeline
    return Batch(2048 * workers, 128 * workers)


def gpu_batch(gpu: Gpu, rules: Rules) -> Batch:
    if gpu.total_bytes >= 160 * GIB:
        return Batch(16384, 1024)
    slow = "a100" in gpu.name.lower() or (gpu.unified and rules.small_batches_on_unified)
    return Batch(8192, 1024) if gpu.total_bytes >= 70 * GIB and not slow else Batch(2048, 256)


def read_batch(flags: Fields, default: Batch, context: int, fewest_tokens: int) -> Batch:
    tokens, sequences = default
    if flags.text("performance-mode") == "throughput":
        tokens, sequences = 2 * tokens, 2 * sequences
    if not flags.switch("enable-chunked-prefill", default=True):
        fewest_tokens = max(fewest_tokens, context)
    most_tokens = flags.count("max-num-seqs", default=sequences) * context
    tokens = min(max(tokens, fewest_tokens), most_tokens)
    tokens = flags.count("max-num-batched-tokens", default=tokens)
    return Batch(tokens, flags.count("max-num-seqs", default=min(sequences, tokens)))


def batches_in_flight(flags: Fields, parallel: Parallel, rules: Rules, *, emulated: bool) -> int:
    if not rules.overlaps_batches:
        return 1
    if emulated or not flags.switch("async-scheduling", default=True):
        return parallel.pipeline
    return parallel.pipeline + flags.count("async-scheduling-depth", default=2) - 1


def read_graphs(flags: Fields, batch: Batch, speculative_tokens: int) -> Graphs:
    compilation = flags.section("compilation-config")
    mode = str(compilation.values.get("cudagraph_mode", "FULL_AND_PIECEWISE")).upper()
    if mode in ("NONE", "0"):
        return Graphs()
    largest = min(2 * batch.sequences * (1 + speculative_tokens), 512)
    largest = compilation.count("max_cudagraph_capture_size", default=largest)
    largest = min(flags.count("max-cudagraph-capture-size", default=largest), batch.tokens)
    # 1, 2 and 4, then steps of 8 up to 256, then steps of 16.
    stepped = 3 + min(largest, 256) // 8 + max(largest - 256, 0) // 16
    listed = len(flags.items("cudagraph-capture-sizes", of=object))
    listed = listed or len(compilation.items("cudagraph_capture_sizes", of=int))
    return Graphs(listed or stepped, whole_model="FULL" in mode)

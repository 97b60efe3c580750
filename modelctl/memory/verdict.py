"""Judge a launch: each way that vLLM refuses to start, and whether error could decide it."""

from collections.abc import Iterator

from modelctl.memory.allocation import Allocation
from modelctl.memory.gpus import AMPERE
from modelctl.memory.model.feedforward import Experts
from modelctl.memory.model.recurrent import Recurrent
from modelctl.memory.plan import FitVerdict
from modelctl.memory.releases import is_newer
from modelctl.memory.settings import MemorySettings
from modelctl.memory.units import MIB
from modelctl.wording import counted, size

NEWER_MAY_ACCEPT = "This vLLM is newer than any that modelctl knows, and may accept it."
CONTEXT_ERROR = 200 * MIB
Judgement = tuple[FitVerdict, str]


def judge(allocation: Allocation) -> Judgement:
    """Return the verdict on a launch, and the reason for it."""
    settings = allocation.settings
    if not settings.emulated and (refusal := next(_refusals(settings), None)):
        if is_newer(settings.conditions.release):
            return "unknown", f"{refusal} {NEWER_MAY_ACCEPT}"
        return "does-not-fit", refusal
    if settings.unknown_reason:
        return "unknown", settings.unknown_reason
    findings = [
        *_context_within_limit(allocation),
        *_enough_free_memory(allocation),
        *_room_for_one_request(allocation),
        *_room_for_a_fixed_pool(allocation),
        *_a_block_for_each_sequence(allocation),
    ]
    fits: Judgement = ("fits", _request_and_pool(allocation))
    return min(findings, key=lambda finding: finding[0] == "tight", default=fits)


def likely_fits(allocation: Allocation) -> bool:
    """Whether the estimate itself fits, which tells the two sides of `tight` apart."""
    return allocation.blocks >= fewest_blocks(allocation)


def fewest_blocks(allocation: Allocation) -> int:
    """Count the blocks in the smallest cache that vLLM starts with."""
    return max(_request_blocks(allocation), _sequence_blocks(allocation))


def _context_within_limit(allocation: Allocation) -> Iterator[Judgement]:
    limit = allocation.settings.model.context_limits.limit
    if allocation.settings.is_past_its_positions:
        yield (
            "does-not-fit",
            f"vLLM refuses a context of {allocation.context:,} tokens, because the model's "
            f"positions end at {limit:,}.",
        )


def _enough_free_memory(allocation: Allocation) -> Iterator[Judgement]:
    settings = allocation.settings
    if settings.extensible or settings.emulated:
        return
    worker = min(allocation.workers, key=lambda worker: worker.free - worker.requested)
    if worker.requested > worker.free:
        yield (
            "tight" if worker.requested - worker.free < CONTEXT_ERROR else "does-not-fit",
            f"A fraction of {settings.fraction:g} asks for {size(worker.requested)}, but vLLM "
            f"will find only {size(max(0, worker.free))} free on GPU {worker.gpu.index}.",
        )


def _room_for_one_request(allocation: Allocation) -> Iterator[Judgement]:
    verdict = _holds(allocation, _request_blocks(allocation))
    if verdict == "fits":
        return
    worker = min(allocation.workers, key=allocation.room)
    if (room := allocation.room(worker)) > 0:
        yield verdict, _request_and_pool(allocation)
        return
    usable = max(0, room + worker.weights + worker.counted)
    chance = " The estimate's error could leave enough." if verdict == "tight" else ""
    yield (
        verdict,
        f"Weights ({size(worker.weights)}) and overhead ({size(worker.counted)}) leave nothing "
        f"for the KV cache in the {size(usable)} that vLLM can use.{chance}",
    )


def _room_for_a_fixed_pool(allocation: Allocation) -> Iterator[Judgement]:
    """Check a cache of a given size, since vLLM would just run out of memory."""
    if not allocation.settings.pool_is_fixed:
        return
    for worker in allocation.workers:
        pool = allocation.blocks * worker.block_bytes
        spare = worker.physical_room - pool
        if spare < worker.error.below:
            yield (
                "does-not-fit" if spare < -worker.error.above else "tight",
                f"The cache is set to {size(pool)}, and weights and overhead leave "
                f"{size(max(0, worker.physical_room))} free.",
            )


def _a_block_for_each_sequence(allocation: Allocation) -> Iterator[Judgement]:
    settings = allocation.settings
    if (verdict := _holds(allocation, _sequence_blocks(allocation))) != "fits":
        low, high = allocation.blocks_with(-1), allocation.blocks_with(+1)
        yield (
            verdict,
            f"CUDA graphs need a block of recurrent state for each of {settings.batch.sequences:,} "
            f"sequences (--max-num-seqs), and the cache has {counted(allocation.blocks, 'block')}"
            + (f" (between {low:,} and {high:,})." if low < high else "."),
        )


def _request_blocks(allocation: Allocation) -> int:
    shortest = 1 if allocation.settings.fits_context else allocation.context
    return allocation.layout.checked_blocks(shortest) + 1


def _sequence_blocks(allocation: Allocation) -> int:
    settings = allocation.settings
    checked = settings.rules.checks_recurrent_blocks and settings.graphs.whole_model
    return settings.batch.sequences if checked and allocation.layout.recurrent else 0


def _holds(allocation: Allocation, blocks: int) -> FitVerdict:
    if allocation.blocks_with(-1) >= blocks:
        return "fits"
    return "tight" if allocation.blocks_with(+1) >= blocks else "does-not-fit"


def _request_and_pool(allocation: Allocation) -> str:
    block_bytes = max(allocation.layout.block_bytes)
    request = allocation.layout.checked_blocks(allocation.context) * block_bytes
    pool = allocation.blocks * block_bytes
    held_back = ", of which vLLM holds one block back" if request == pool else ""
    low, high = (allocation.blocks_with(side) * block_bytes for side in (-1, +1))
    between = f" (between {size(low)} and {size(high)})" if low < high else ""
    return (
        f"One request of {allocation.context:,} tokens needs {size(request)} of KV cache, "
        f"and there is {size(pool)}{between}{held_back}."
    )


def _refusals(settings: MemorySettings) -> Iterator[str]:
    """Yield what vLLM refuses however much memory there is."""
    model, gpu, sharding = settings.model, settings.gpu, settings.sharding
    if not gpu.is_at_least(AMPERE) and settings.quantization.method == "mxfp4":
        yield f"vLLM refuses MXFP4 weights on a {gpu.name}. They need Ampere or a later card."
    if not gpu.is_at_least(AMPERE) and settings.dtype == "bfloat16":
        yield f"vLLM refuses --dtype bfloat16 on a {gpu.name}. Leave the flag out."
    if settings.dtype in ("half", "float16") and not model.takes_float16:
        yield "vLLM refuses float16 for this architecture as unstable. Leave out --dtype."
    # An expert cannot be cut inside a block of fp8 weights, which has only one scale.
    block = 0 if settings.quantization.experts else settings.quantization.block
    gpus = 1 if sharding.whole_experts else sharding.tensor * sharding.data
    if block and gpus > 1 and not settings.rules.refines_fp8_blocks:
        for part in model.distinct_parts():
            if isinstance(part, Experts) and part.width % (gpus * block):
                yield (
                    f"vLLM refuses to share an expert's {part.width:,} channels between {gpus} "
                    f"GPUs, which would cut its fp8 blocks of {block}. "
                    "Add --enable-expert-parallel."
                )
    if settings.hybrid_manager_off and model.has(Recurrent):
        yield (
            "vLLM refuses recurrent layers without its hybrid cache manager, which "
            "--disable-hybrid-kv-cache-manager or the connector in --kv-transfer-config turns off."
        )

"""What can go wrong with a launch that vLLM accepts."""

from collections.abc import Iterator

from modelctl.memory.allocation import Allocation
from modelctl.memory.limits import free_fraction, system_reserve
from modelctl.memory.units import GIB
from modelctl.memory.verdict import likely_fits
from modelctl.wording import size

REASONING_CONTEXT = 32768


def short_context(context: int) -> str:
    spelling = " vLLM reads 32k as 32,000, and 32K as 32,768." if context == 32_000 else ""
    return (
        f"A context of {context:,} tokens is short for a reasoning model. At 8,192, "
        "DeepSeek-R1-Distill-Qwen-32B had about half its AIME traces cut and lost some 20 "
        f"points. Use --max-model-len {REASONING_CONTEXT} or more if it fits.{spelling}"
    )


def unlisted(family: str) -> str:
    return (
        f"modelctl does not know the {family!r} architecture. Its config reads as a plain "
        "transformer's, so it is sized as one, with a wider range."
    )


def missing_method(allocation: Allocation) -> Iterator[str]:
    settings = allocation.settings
    if (
        settings.quantization.method.startswith("bitsandbytes")
        and not settings.rules.has_bitsandbytes
    ):
        yield "This release of vLLM has no bitsandbytes, and starts only if a plugin adds it."
    if settings.cache_format.ssm_bytes == 1:
        yield (
            "vLLM keeps a recurrent state in 8 bits only for Mamba 2 layers, and only with "
            "--use-replayssm and --mamba-backend flashinfer."
        )


def first_launch(cold: Allocation, warm: Allocation) -> Iterator[str]:
    if likely_fits(warm) and not likely_fits(cold):
        extra = max(c.counted - w.counted for c, w in zip(cold.workers, warm.workers, strict=True))
        yield (
            f"A first launch compiles the model, which takes {size(extra)} more. "
            "The same command can fail once and then start."
        )


def little_headroom(allocation: Allocation) -> Iterator[str]:
    if allocation.settings.emulated:
        return
    share = min(allocation.shares(), key=lambda share: share.unused_bytes)
    gpu, unused = share.gpu, share.unused_bytes
    if unused < system_reserve(gpu):
        safer = f"--gpu-memory-utilization {free_fraction([gpu])}"
        yield (
            f"This leaves {size(unused)} of unified memory for the system. Start-up peaks can "
            "pass the fraction, and running out can freeze the machine. "
            f"{'A smaller cache' if allocation.settings.pool_is_fixed else safer} is safer."
        )
    elif gpu.unified:
        yield (
            "On unified memory, start-up peaks can pass the fraction. This leaves "
            f"{size(unused)} for them and the system, so start nothing large while it loads."
        )
    elif not allocation.settings.extensible and unused < min(2.5 * GIB, 0.03 * gpu.total_bytes):
        yield (
            f"Only {size(unused)} stays free, so warm-up can run out of memory after the cache is "
            "sized. If it does, lower --max-num-seqs or --gpu-memory-utilization."
        )

"""What vLLM refuses however much memory there is."""

from collections.abc import Iterator

from modelctl.memory.gpus import AMPERE
from modelctl.memory.model import Model
from modelctl.memory.model.feedforward import Experts
from modelctl.memory.model.recurrent import Recurrent
from modelctl.memory.settings import Settings


def refusals(model: Model, settings: Settings) -> Iterator[str]:
    if settings.emulated:
        return
    yield from _number_formats(model, settings)
    yield from _cut_blocks(model, settings)
    if settings.one_kind_of_block and model.has(Recurrent):
        yield (
            "vLLM refuses recurrent layers without its hybrid cache manager, which "
            "--disable-hybrid-kv-cache-manager or the connector in --kv-transfer-config turns off."
        )


def _cut_blocks(model: Model, settings: Settings) -> Iterator[str]:
    """A block of fp8 weights has one scale, so an expert cannot be cut inside it."""
    block, split = settings.quantization.block, settings.split
    gpus = 1 if split.whole_experts else split.tensor * split.data
    if not block or gpus == 1 or settings.quantization.experts or settings.rules.refines_fp8_blocks:
        return
    for part in model.distinct_parts(range(len(model.layers))):
        if isinstance(part, Experts) and part.width % (gpus * block):
            yield (
                f"vLLM refuses to share an expert's {part.width:,} channels between {gpus} GPUs, "
                f"which would cut its fp8 blocks of {block}. Add --enable-expert-parallel."
            )


def _number_formats(model: Model, settings: Settings) -> Iterator[str]:
    gpu = settings.gpu
    if not gpu.is_at_least(AMPERE) and settings.quantization.method == "mxfp4":
        yield f"vLLM refuses MXFP4 weights on a {gpu.name}. They need Ampere or a later card."
    if not gpu.is_at_least(AMPERE) and settings.dtype == "bfloat16":
        yield f"vLLM refuses --dtype bfloat16 on a {gpu.name}. Leave the flag out."
    if settings.dtype in ("half", "float16") and not model.takes_float16:
        yield "vLLM refuses float16 for this architecture as unstable. Leave out --dtype."

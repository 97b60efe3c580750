"""Time one step of the engine, as the sum of what it waits for."""

from math import hypot
from typing import NamedTuple, get_args

from modelctl.memory.settings import MemorySettings
from modelctl.memory.speed import Cause
from modelctl.memory.speed.hardware import CardSpeed
from modelctl.memory.speed.work import StepWork

CAUSES: tuple[Cause, ...] = get_args(Cause)
PCIE_3 = 15.75e9
"""Bytes a second on 16 lanes. Each generation doubles it."""

# These were chosen by judgement, as the published measurements do not settle them.
THROUGH_THE_HOST = 0.35
"""What is left of PCIe's rate for an all-reduce, whose bytes go to the host and back."""
HALVED_GAIN = 1.3
"""How much closer a GeForce comes to its peak arithmetic."""
UNFUSED = 1.5
"""How many more kernels run when the model is not compiled."""


class Efficiency(NamedTuple):
    """How close vLLM comes to a card's limits. `benchmarks/speed_fit.py` fits these."""

    bandwidth: float = 0.82
    """The share of the memory's peak that is reached. The next two are a link's and the cores'."""
    link: float = 0.45
    arithmetic: float = 0.7
    expert_arithmetic: float = 0.41
    """The share of that which experts reach, with their small matrices."""
    expert_spread: float = 0.83
    """N tokens favour the same experts, and touch as many as N to this power would at random."""
    crowding: float = 0.41
    """Among N users, a prompt is read along with or behind N to this power, itself included."""
    kernel: float = 4.1e-6
    """The seconds that any kernel takes on the GPU, besides its work."""
    launch: float = 54e-6
    """The seconds that the CPU takes to launch one, outside a CUDA graph."""
    nvlink: float = 8.7e-6
    """The seconds that an all-reduce between two GPUs takes, besides its bytes."""
    pcie: float = 24e-6
    sequence: float = 10e-6
    """The seconds to schedule, sample and send each request's token."""
    request: float = 0.018
    """The seconds to take a request in."""


class Step(NamedTuple):
    """A token for each of some requests, and perhaps a part of others' prompts."""

    requests: float
    context: float
    """How long those requests are by now."""
    prompt_tokens: float = 0
    prompt_length: int = 1


class StepTimer(NamedTuple):
    settings: MemorySettings
    work: StepWork
    card: CardSpeed
    efficiency: Efficiency

    def seconds(self, step: Step) -> dict[Cause, float]:
        """Time a step through every layer, by cause."""
        settings, work, card, efficiency = self
        bandwidth = card.bandwidth * 1e9 * efficiency.bandwidth
        share = min(1, efficiency.arithmetic * (HALVED_GAIN if card.halved else 1))
        spent = dict.fromkeys(CAUSES, 0.0)

        def run(size: float, flops: float) -> None:
            reading, multiplying = size / bandwidth, flops / (card.teraflops * 1e12 * share)
            # They overlap, though least well where they take equally long.
            cause: Cause = "bandwidth" if reading >= multiplying else "arithmetic"
            spent[cause] += hypot(reading, multiplying)

        tokens = step.requests + step.prompt_tokens
        routed = max(1, tokens) * settings.sharding.data  # Replicas share their experts.
        touched = 1 - (1 - work.chosen_share) ** routed**efficiency.expert_spread
        experts = work.experts.bytes * touched
        in_ram = settings.offloaded_bytes * settings.parallel.pipeline
        offloaded = min(1, in_ram / (work.dense.bytes + work.experts.bytes))
        run(work.dense.bytes * (1 - offloaded), work.dense.flops * tokens)
        run(experts * (1 - offloaded), work.experts.flops * routed / efficiency.expert_arithmetic)
        run(work.head.bytes, work.head.flops * step.requests)
        run(work.activation_bytes * tokens + 2 * work.state_bytes * step.requests, 0)
        for lookback in work.lookbacks:
            seen = step.requests * min(step.context, lookback.reach)
            run(seen * lookback.bytes, seen * lookback.decode_flops)
            reach = min(step.prompt_length, lookback.reach)
            pairs = step.prompt_tokens * reach * (1 - reach / step.prompt_length / 2)
            run(0, pairs * lookback.prompt_flops)
        spent["offload"] = (work.dense.bytes + experts) * offloaded / self._pcie
        spent["link"] = self._link_seconds(tokens)
        kernels = work.kernels * (1 if settings.compiles else UNFUSED)
        spent["overhead"] = kernels * efficiency.kernel + step.requests * efficiency.sequence
        if tokens > settings.graphs.largest:  # The GPU may then wait for the CPU.
            spent["overhead"] += max(0, work.kernels * efficiency.launch - sum(spent.values()))
        return spent

    @property
    def _pcie(self) -> float:
        return PCIE_3 * 2.0 ** (self.card.pcie - 3) * self.efficiency.link

    def _link_seconds(self, tokens: float) -> float:
        settings, work, card, efficiency = self
        latency, rate = efficiency.pcie, self._pcie * THROUGH_THE_HOST
        if card.nvlink:
            latency, rate = efficiency.nvlink, card.nvlink * 1e9 * efficiency.link
        size = tokens * settings.model.hidden * settings.float_bytes
        tensor, data = settings.sharding.tensor, settings.sharding.data

        def all_reduce(gpus: int, size: float) -> float:
            return 2 * (gpus - 1) / gpus * (latency + size / rate)

        return (
            work.all_reduces * all_reduce(tensor, size)
            + work.expert_layers * all_reduce(data, size * data)
            + (settings.parallel.pipeline - 1) * (latency + size / rate)
        )

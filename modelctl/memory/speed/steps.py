"""Time one step of the engine, as the sum of what it waits for."""

from math import hypot, log, sqrt
from typing import NamedTuple, get_args

from modelctl.memory.settings import MemorySettings
from modelctl.memory.speed import Cause
from modelctl.memory.speed.hardware import HALVED, CardSpeed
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
    link: float = 0.46
    arithmetic: float = 0.69
    expert_arithmetic: float = 0.42
    """The share of that which experts reach, with their small matrices."""
    unpacking: float = 23
    """The quantised values that a multiprocessor widens to 16 bits in a cycle."""
    expert_spread: float = 0.83
    """N tokens favour the same experts, and touch as many as N to this power would at random."""
    crowding: float = 0.41
    """Among N users, a prompt is read along with or behind N to this power, itself included."""
    kernel: float = 4.0e-6
    """The seconds that any kernel takes on the GPU, besides its work."""
    launch: float = 51e-6
    """The seconds that the CPU takes to launch one, outside a CUDA graph."""
    nvlink: float = 7.9e-6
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
        tokens = step.requests + step.prompt_tokens
        routed = max(1, tokens) * settings.sharding.data  # Replicas share their experts.
        touched = self._touched_experts(routed)
        in_ram = settings.offloaded_bytes * settings.parallel.pipeline
        offloaded = min(1, in_ram / (work.dense.bytes + work.experts.bytes))

        bandwidth = card.bandwidth * 1e9 * efficiency.bandwidth
        gain = HALVED_GAIN if card.flops_per_cycle == HALVED else 1
        arithmetic = card.teraflops * 1e12 * min(1, efficiency.arithmetic * gain)
        spent = dict.fromkeys(CAUSES, 0.0)

        def run(size: float, flops: float, packed: float = 0) -> None:
            reading = size / bandwidth
            computing = hypot(flops / arithmetic, packed / (card.cycles * efficiency.unpacking))
            # They overlap, though least well where they take equally long.
            cause: Cause = "bandwidth" if reading >= computing else "arithmetic"
            spent[cause] += hypot(reading, computing)

        dense, experts, head = work.dense, work.experts, work.head
        expert_flops = experts.flops * routed / efficiency.expert_arithmetic
        run(dense.bytes * (1 - offloaded), dense.flops * tokens, dense.packed)
        run(experts.bytes * touched * (1 - offloaded), expert_flops, experts.packed * touched)
        run(head.bytes, head.flops * step.requests, head.packed)
        run(work.activation_bytes * tokens + 2 * work.state_bytes * step.requests, 0)
        for lookback in work.lookbacks:
            seen = step.requests * min(step.context, lookback.reach)
            run(seen * lookback.bytes, seen * lookback.decode_flops)
            reach = min(step.prompt_length, lookback.reach)
            pairs = step.prompt_tokens * reach * (1 - reach / step.prompt_length / 2)
            run(0, pairs * lookback.prompt_flops)
        spent["offload"] = (dense.bytes + experts.bytes * touched) * offloaded / self._pcie
        spent["link"] = self._link_seconds(tokens)
        kernels = work.kernels * (1 if settings.compiles else UNFUSED)
        spent["overhead"] = kernels * efficiency.kernel + step.requests * efficiency.sequence
        # The GPU waits for the CPU, if that takes longer over its launches.
        spent["overhead"] += max(0, self._launches(step) * efficiency.launch - sum(spent.values()))
        return spent

    def _touched_experts(self, tokens: float) -> float:
        """Find the share of its experts that the busiest GPU reads."""
        settings, work, _, efficiency = self
        share: float = 1 - (1 - work.chosen_share) ** tokens**efficiency.expert_spread
        if not settings.sharding.whole_experts:
            return share
        # Whole experts fall unevenly. The most among N GPUs is about root ln N deviations up.
        gpus = settings.sharding.tensor * settings.sharding.data
        deviation = sqrt(share * (1 - share) * gpus / work.expert_count)
        return min(1, share + sqrt(log(gpus)) * deviation)

    def _launches(self, step: Step) -> int:
        """Count the kernels that no CUDA graph holds."""
        graphs = self.settings.graphs
        if step.requests + step.prompt_tokens > graphs.largest:
            return self.work.kernels
        return 0 if graphs.whole_model and not step.prompt_tokens else self.work.mixer_kernels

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

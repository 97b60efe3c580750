"""Predict what users get, from the steps that their requests and prompts share."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from math import ceil
from typing import NamedTuple

from modelctl.memory.allocation import Allocation
from modelctl.memory.cards import is_part_of_a_card
from modelctl.memory.model.feedforward import Experts
from modelctl.memory.speed import Bound, Cause, Estimate, Speed, SpeedPlan, Workload
from modelctl.memory.speed.benched import Benches
from modelctl.memory.speed.hardware import CardSpeed, card_speed
from modelctl.memory.speed.steps import CAUSES, Efficiency, Step, StepTimer
from modelctl.memory.speed.work import StepWork
from modelctl.memory.units import ceil_div
from modelctl.wording import counted

FITTED = Efficiency()
DOUBT = {
    "bandwidth": (1.16, 0.77),
    "link": (1.5, 0.7),
    "arithmetic": (1.25, 0.8),
    "unpacking": (1.3, 0.8),
    "expert_spread": (0.94, 1.04),
    "kernel": (0.72, 1.45),
    "launch": (0.65, 1.5),
    "nvlink": (0.8, 1.3),
    "pcie": (0.55, 1.8),
    "sequence": (0.6, 2),
    "request": (0.5, 2),
}
"""What a constant is multiplied by at the quick end of a range, and at the slow end."""
PACING = 0.2
"""Among N users, when their requests arrive moves the first token by N to this power."""
USUAL_NODE = 8


class Timing(NamedTuple):
    """How one replica serves its users, in seconds."""

    token: float
    first_token: float
    cause: Cause


class SpeedModel:
    """Predicts the speed of one launch under any load."""

    def __init__(self, allocation: Allocation) -> None:
        self.allocation = allocation
        self.settings = allocation.settings
        self.benches = Benches(self.settings, self._undrafted)

    def plan(self, asked: Workload) -> SpeedPlan:
        workload = asked.within(self.allocation.context)
        if self.benches.speeds and self._obstacle and asked == Workload(asked.users):
            benched = self.benches.speeds[-1].workload._replace(users=asked.users)
            workload = benched if sum(benched[1:]) <= self.allocation.context else workload
        length = workload.prompt_tokens + workload.output_tokens
        most, full = self._most_users(length) if self._held(length) else (0, "cache")
        notes = tuple(self._notes(length))
        plan = SpeedPlan(workload, self.at, self._unknown_reason(workload), most, full, notes)
        plan = plan._replace(estimated=self._undrafted, digest=self.benches.digest)
        return self._with_benches(plan) if self.benches.speeds else plan

    def at(self, workload: Workload, beside: "SpeedModel | None" = None) -> Speed | None:
        """Give the speed under a load, or None if it cannot be known. Every figure passes here.

        A launch that was not measured is corrected like the one `beside` it, so that they compare.
        """
        if (speed := self._undrafted(workload)) is None:
            return self.benches.interpolated(workload)
        benches = beside.benches if beside and not self.benches.speeds else self.benches
        return benches.corrected(speed, workload, is_own=benches is self.benches)

    def _with_benches(self, plan: SpeedPlan) -> SpeedPlan:
        users, prompt, output = self.benches.nearest(plan.workload)
        lengths = f"{counted(prompt, 'token')} of prompt and {output:,} of output"
        note = f"These figures rest on what `modelctl bench` measured here, with {lengths}."
        if self.at(plan.workload):
            return plan._replace(measured=True, unknown_reason=None, notes=(*plan.notes, note))
        scope = f"`modelctl bench` measured {counted(users, 'user')} with {lengths}, but not this."
        reason = f"{plan.unknown_reason} {scope}"
        return plan._replace(measured=bool(plan.alone), unknown_reason=reason)

    def _undrafted(self, workload: Workload) -> Speed | None:
        return None if self.settings.speculation.method else self.estimate(workload)

    def estimate(self, workload: Workload, efficiency: Efficiency = FITTED) -> Speed | None:
        """Estimate the speed from the card and the model alone, without any draft."""
        if self._obstacle:
            return None
        users, prompt, output = workload
        most, full = self._most_users(prompt + output)
        # Requests are at different points of their answers, so more run than could end together.
        running = min(users, self._most_users(prompt + output // 2)[0])
        busiest = workload._replace(users=ceil_div(running, self.settings.parallel.data))
        timers = [StepTimer(self.settings, self._work, self._card, e) for e in _ends(efficiency)]
        timings = [_serve(timer, busiest) for timer in timers]
        turns = [each.first_token + (output - 1) * each.token for each in timings]
        pacing = (1, busiest.users**-PACING, busiest.users**PACING)
        soonest = _serve(timers[1], workload._replace(users=1)).first_token
        starts = [
            max(soonest, each.first_token * paced) + (users / running - 1) * turn
            for each, paced, turn in zip(timings, pacing, turns, strict=True)
        ]
        return Speed(
            users,
            running,
            each=_spread([1 / each.token for each in timings]),
            total=_spread([running * output / turn for turn in turns]),
            first_token=_spread(starts),
            bound=full if users > most else timings[0].cause,
        )

    def _most_users(self, length: int) -> tuple[int, Bound]:
        """Count the requests of a length that run at once, and name the limit.

        A cache that holds none is taken for a launch that has yet to be made to fit.
        """
        held, replicas = self._held(length), self.settings.parallel.data
        if 0 < held <= self.settings.batch.sequences:
            return held * replicas, "cache"
        return self.settings.batch.sequences * replicas, "max-num-seqs"

    def _held(self, length: int) -> int:
        """Count the requests of a length that one replica's cache holds."""
        blocks = self.allocation.layout.request_blocks(length, decoding=True)
        return max(0, self.allocation.blocks - 1) // blocks

    @cached_property
    def _card(self) -> CardSpeed:
        """The figures of the slowest card, for which the others wait."""
        cards = [card for worker in self.allocation.workers if (card := card_speed(worker.gpu))]
        return min(cards)._replace(nvlink=min(card.nvlink for card in cards))

    @property
    def _spans_nodes(self) -> bool:
        """Whether one layer's GPUs talk over a network."""
        settings, parallel = self.settings, self.settings.parallel
        talking = parallel.tensor * (parallel.data if settings.model.has(Experts) else 1)
        if settings.flags.count("nnodes", default=1) > 1:
            return talking > parallel.local_workers
        return talking > USUAL_NODE and not settings.gpu.uuid

    @cached_property
    def _work(self) -> StepWork:
        return StepWork(self.settings)

    @cached_property
    def _obstacle(self) -> str | None:
        """Why no speed can be estimated, even without a draft."""
        quantization = self.settings.quantization
        if self.settings.emulated:
            return "The emulator runs on the CPU, whose speed modelctl does not predict."
        if self._spans_nodes:
            return "A layer that is split between nodes waits for a network of unknown speed."
        if gpu := next((w.gpu for w in self.allocation.workers if not card_speed(w.gpu)), None):
            if gpu.capability == (0, 0) and not gpu.uuid:
                return "A card's size does not tell its speed. Name the card with --gpu."
            return f"modelctl does not know the bandwidth and arithmetic of the {gpu.name}."
        if not quantization.known or quantization.method.startswith("bitsandbytes"):
            return f"modelctl does not know how quick the kernels of {quantization.method} are."
        return None

    def _unknown_reason(self, workload: Workload) -> str | None:
        plain = self.settings.speculation.method and self.estimate(workload._replace(users=1))
        if plain:
            return (
                "It depends on the draft's acceptance, which only a run on your own prompts shows. "
                f"Without the draft, one user would get {plain.each} tokens a second."
            )
        return self._obstacle

    def _notes(self, length: int) -> Iterator[str]:
        if self._obstacle or self.settings.speculation.method:
            return
        settings = self.settings
        if not self._held(length):
            yield "The cache does not hold one such request. This is the speed if it had room."
        if settings.unknown_reason:
            yield "The speed leaves out what the memory's figures leave out."
        if is_part_of_a_card(settings.gpu):
            yield "This is the whole card's speed. A MIG slice gets only its share."
        if settings.parallel.tensor > 1 and not self._card.nvlink:
            yield "The GPUs are taken to talk over 16 lanes of PCIe."
        if not settings.graphs.whole_model:
            yield "Without full CUDA graphs, the speed also depends on the CPU's."
        if settings.offloaded_bytes:
            yield "The card is taken to have all its PCIe lanes for the offloaded weights."
        if settings.lora_slots:
            yield "A request that uses a LoRA adapter is slower than this."
        if settings.conditions.shared:
            yield "This is the speed while the GPU's other servers are idle."


def _serve(timer: StepTimer, workload: Workload) -> Timing:
    """Follow one replica's users, whose prompts are read in the steps of the others' answers."""
    settings, efficiency = timer.settings, timer.efficiency
    users, prompt, output = workload
    stages = settings.parallel.pipeline
    batch = max(1, users / stages)  # Each stage works on a batch of its own.
    context = prompt + output / 2
    ahead = batch**efficiency.crowding
    # Where prompts fill every step, only so many are answered, and the rest queue to be read.
    answered = min(batch, ahead + settings.batch.tokens * output / (prompt + output))
    room = max(1, settings.batch.tokens - answered)

    # The others' prompts interrupt an answer.
    arriving = (answered - ahead) * prompt / output
    chunk = min(room, max(arriving, prompt / ceil(prompt / room)))
    interrupted = min(1, arriving / chunk)
    plain = timer.seconds(Step(answered, context))
    mixed = timer.seconds(Step(answered, context, chunk, prompt))
    token = {c: (1 - interrupted) * plain[c] + interrupted * mixed[c] for c in CAUSES}

    before = (ahead + batch - answered) * prompt
    steps = ceil(before / room)
    reading = timer.seconds(Step(answered - ahead, context, before / steps, prompt))
    overlapped = max(0, 1 - room / before) * (1 - 1 / stages)  # Stages read different chunks.
    under_way = sum(token.values()) * (1 - 1 / batch)
    first_token = efficiency.request + under_way + steps * sum(reading.values()) * (1 - overlapped)
    return Timing(sum(token.values()), first_token, max(token, key=token.__getitem__))


@lru_cache(maxsize=1)
def _ends(fitted: Efficiency) -> list[Efficiency]:
    """List the constants as fitted, at their quickest and at their slowest."""
    ends = ({name: getattr(fitted, name) * by[end] for name, by in DOUBT.items()} for end in (0, 1))
    return [fitted, *(fitted._replace(**end) for end in ends)]


def _spread(figures: list[float]) -> Estimate:
    return Estimate(figures[0], min(figures), max(figures))

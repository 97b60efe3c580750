"""The kernel agrees with the reference over random markers, drafts, rejections and preemptions."""

from collections import Counter
from dataclasses import dataclass, field
from random import Random

import pytest

from modelctl_kernels.reference import Decision, Markers, decide
from tests.kernel.engine import VOCAB_SIZE, Engine

pytestmark = pytest.mark.slow

SLOTS = 3
ALPHABET = range(7)  # Small, so that markers overlap and turn up by chance.
PLAIN = range(7, 12)


@dataclass
class Request:
    prompt: list[int]
    budget: int | None
    structured: bool
    raw_prompt: bool = False
    output: list[int] = field(default_factory=list)

    def expected(self, markers, drafts):
        if self.budget is None:
            return Decision()
        output = self.output + drafts
        return decide(markers, self.prompt, output, self.budget, **self.kind)

    @property
    def kind(self):
        return {"structured": self.structured, "raw_prompt": self.raw_prompt}


def random_markers(random):
    def marker(shortest=1, longest=3):
        return tuple(random.choices(ALPHABET, k=random.randint(shortest, longest)))

    starts, end = tuple(marker() for _ in range(random.randint(1, 2))), marker()
    return Markers(
        starts=starts,
        end=end,
        forced=marker(0, 2) + end + marker(0, 2),
        tool_calls=tuple(marker(2) for _ in range(random.randint(0, 2))),
        reopens=random.choice([starts, (marker(1, 4),), ()]),
        recurs=random.random() < 0.5,
        turn_tokens=frozenset(random.choice([[], [PLAIN[0]]])),
        utf8={t: random.randint(-3, 3) for t in [*ALPHABET, *PLAIN]}
        if random.random() < 0.6
        else {},
        headers=random.choice([(), (marker(2),)]),
        merged_before=random.choice([{}, {end[0]: frozenset({PLAIN[1]})}]),
        merged_after=random.choice([{}, {starts[0][-1]: frozenset({PLAIN[2]})}]),
    )


def random_text(random, markers, pieces, *, longest_run=3):
    """Whole markers, broken ones and runs of plain tokens."""
    text = []
    for _ in range(pieces):
        marker = random.choice([*markers.starts * 2, *markers.closers, *markers.reopens])
        run = random.choices(PLAIN, k=random.randint(1, longest_run))
        text += random.choice([marker, marker, marker[:-1], markers.forced[:2], run, run, run])
    return text


def random_request(random, markers):
    prompt = [VOCAB_SIZE + 5, *random_text(random, markers, random.randint(0, 5))]
    if random.random() < 0.6:
        prompt += random.choice(markers.starts)
    budget = random.choice([None, 0, 1, 2, 3, 5, 8, 2**40])
    return Request(
        prompt, budget, structured=random.random() < 0.2, raw_prompt=len(prompt) % 2 == 0
    )


def admit(engine, slot, request):
    engine.admit(slot, request.prompt, request.output, request.budget, **request.kind)


def random_drafts(random, markers, request):
    """Often what will be forced, so that drafts run through the whole forced text."""
    drafts = []
    for token in random_text(random, markers, 3)[: random.randint(0, 4)]:
        forced = request.expected(markers, drafts).forced
        drafts.append(forced if forced is not None and random.random() < 0.8 else token)
    return drafts + [-1] * (random.random() < 0.1)


def sample(random, drafts, decisions):
    """Accept drafts until one is rejected, then add a token of the model's own."""
    accepted = []
    for draft, decision in zip([*drafts, -1], decisions, strict=True):
        is_allowed = draft >= 0 and decision.forced in (None, draft)
        if not is_allowed or draft in decision.forbidden or random.random() < 0.15:
            own = random.choice([*ALPHABET, *PLAIN])
            return [*accepted, own if decision.forced is None else decision.forced]
        accepted.append(draft)
    raise AssertionError("the last row has no draft")


def serve_at_random(launcher, random):
    markers = random_markers(random)
    engine, requests = Engine(launcher, markers, slots=SLOTS), {}
    for _ in range(14):
        slot, other = random.sample(range(SLOTS), 2)
        if slot not in requests or random.random() < 0.2:
            requests[slot] = random_request(random, markers)
            admit(engine, slot, requests[slot])
        elif random.random() < 0.3:  # Preempted, and resumed where another request has been.
            requests[other] = requests.pop(slot)
            admit(engine, other, requests[other])

        batch = random.sample(list(requests), random.randint(1, len(requests)))
        drafts = {slot: random_drafts(random, markers, requests[slot]) for slot in batch}
        for slot, decisions in engine.step(drafts).items():
            request = requests[slot]
            for depth, decision in enumerate(decisions):
                assert decision == request.expected(markers, drafts[slot][:depth]), markers
                yield decision
            if random.random() < 0.9:  # Otherwise still in prefill: the sample is discarded.
                tokens = sample(random, drafts[slot], decisions)
                request.output += tokens
                engine.commit(slot, tokens)


def resume_at_random(launcher, random):
    markers = random_markers(random)
    engine = Engine(launcher, markers, slots=SLOTS)
    prompt = random_text(random, markers, 3) + list(markers.starts[0])
    prompt += random.choices(PLAIN[1:], k=random.randint(0, 20))
    request = Request(prompt, random.randint(0, 40), structured=False)
    for token in random_text(random, markers, 8, longest_run=25):
        forced = request.expected(markers, []).forced
        request.output.append(token if forced is None else forced)

    # Cut the output near where the decision changes, as well as anywhere.
    whole = request.output
    forced = [decide(markers, prompt, whole[:n], request.budget).forced for n in range(len(whole))]
    near = [n - random.randint(0, 4) for n, token in enumerate(forced) if token is not None]
    for cut in [*near[:2], len(whole) // 2, len(whole)]:
        request.output, drafts = whole[: max(cut, 0)], whole[max(cut, 0) :][:5]
        admit(engine, 1, request)
        for depth, decision in enumerate(engine.step({1: drafts})[1]):
            assert decision == request.expected(markers, drafts[:depth]), markers
            yield decision


@pytest.mark.parametrize("first_seed", [0, 2000])
@pytest.mark.parametrize("scenario", [serve_at_random, resume_at_random])
def test_the_kernel_decides_as_the_reference_does(scenario, first_seed, launcher, monkeypatch):
    monkeypatch.setattr(launcher, "SCAN_BLOCK", 16)  # Markers then straddle blocks.
    seen = Counter()
    for seed in range(first_seed, first_seed + 12):
        for decision in scenario(launcher, Random(seed)):
            seen["forced" if decision.forced is not None else bool(decision.forbidden)] += 1
    assert min(seen["forced"], seen[True], seen[False]) >= 5, "the scenarios have gone stale"

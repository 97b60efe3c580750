"""`check --load`: a short ramp of longer inputs, then of more requests at once."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

from modelctl.errors import Busy
from modelctl.records.endings import COMPLETE, CUT_BY_A_LIMIT
from modelctl.runtimes.metrics import Load
from modelctl.servers.checks.probe import JudgedReply, LayerFailed, Probe
from modelctl.servers.definition.launch import Launch
from modelctl.servers.live.instance import Instance
from modelctl.servers.operations.guard import GAUGE_LAG_SECONDS
from modelctl.wording import counted

PROMPT_TOKENS = (128, 1024, 8192, 32768)
CONCURRENCY = (2, 4, 8, 16)
OUTPUT_TOKENS = 64
SPARE_TOKENS = 32
"""A prompt's text may tokenise to a little more than it was cut to."""
SLOW_STEP_SECONDS = 10
SCRAPE_SECONDS = 0.25
WORDS = ("the", "river", "ran", "past", "a", "quiet", "town", "and", "on", "to", "sea", "where")


@dataclass(frozen=True)
class RampStep:
    prompt_tokens: int
    concurrency: int
    first_token_seconds: float
    """The median."""
    tokens_per_second: float
    visible_tokens_per_second: float
    kv_usage: float | None
    """The highest seen."""
    preemptions: int | None


def refuse_if_busy(launch: Launch, way_out: str = "leave out --load") -> None:
    time.sleep(GAUGE_LAG_SECONDS)
    load, hint = _scrape(launch), f"The test load would slow other requests. Wait, or {way_out}."
    if load is None:
        raise Busy(f"{launch.name}'s load is unknown.", hint, code="load-unknown")
    if requests := load.running + load.waiting:
        raise Busy(f"{launch.name} is busy with {counted(requests, 'request')}.", hint)


def ramp(probe: Probe, announce: Callable[[str], None]) -> Iterator[RampStep]:
    template = len(probe.tokenize(messages=[{"role": "user", "content": "Hi"}]))
    room = (probe.server.context or PROMPT_TOKENS[1]) - OUTPUT_TOKENS - template - SPARE_TOKENS
    lengths = sorted({min(tokens, max(room, 1)) for tokens in PROMPT_TOKENS})
    for climb in ([(n, 1) for n in lengths], [(lengths[0], n) for n in CONCURRENCY]):
        for prompt_tokens, concurrency in climb:
            announce(f"load: {concurrency} at once, with prompts of {prompt_tokens:,} tokens")
            started = time.monotonic()
            yield _step(probe, prompt_tokens, concurrency)
            if time.monotonic() - started > SLOW_STEP_SECONDS:
                break


def _step(probe: Probe, prompt_tokens: int, concurrency: int) -> RampStep:
    prompts = [_prompt(probe, prompt_tokens) for _ in range(concurrency)]
    loads = [_scrape(probe.launch)]
    with ThreadPoolExecutor(concurrency) as pool:
        pending = [pool.submit(_generate, probe, prompt) for prompt in prompts]
        while wait(pending, SCRAPE_SECONDS).not_done:
            loads.append(_scrape(probe.launch))
    replies = [each.result() for each in pending]
    before, after = loads[0], _scrape(probe.launch)
    seconds = max(reply.seconds for reply in replies)
    # A step can be over before the first scrape, and then the usage is unknown, not zero.
    usage = [load.kv_usage for load in loads[1:] if load and load.kv_usage is not None]
    return RampStep(
        prompt_tokens=max(reply.choice.prompt_tokens or prompt_tokens for reply in replies),
        concurrency=concurrency,
        first_token_seconds=statistics.median(reply.first_token_seconds for reply in replies),
        tokens_per_second=sum(reply.choice.output_tokens or 0 for reply in replies) / seconds,
        visible_tokens_per_second=sum(_visible(probe, reply) for reply in replies) / seconds,
        kv_usage=max(usage, default=None),
        preemptions=_preemptions(before, after),
    )


def _prompt(probe: Probe, tokens: int) -> str:
    """Make a random prompt, so that the prefix cache cannot shorten the wait for a first token."""
    filler = " ".join(random.choices(WORDS, k=tokens))
    return probe.detokenize(probe.tokenize(prompt=f"Continue this story: {filler}")[:tokens])


def _generate(probe: Probe, prompt: str) -> JudgedReply:
    reply = probe.answer(prompt, stream=True, max_tokens=OUTPUT_TOKENS, min_tokens=OUTPUT_TOKENS)
    if (ending := reply.verdict.ending) not in COMPLETE | CUT_BY_A_LIMIT:
        raise LayerFailed(f"Under load, a request ended as {ending}.", probe.logs)
    return reply


def _visible(probe: Probe, reply: JudgedReply) -> int:
    choice = reply.choice
    hidden = choice.reasoning_tokens or 0
    if choice.reasoning and not hidden:  # Some parsers do not count.
        hidden = len(probe.tokenize(prompt=choice.reasoning))
    return max(0, (choice.output_tokens or 0) - hidden) if choice.content else 0


def _scrape(launch: Launch) -> Load | None:
    instance = Instance.of(launch.name)
    return instance.load() if instance else None


def _preemptions(before: Load | None, after: Load | None) -> int | None:
    if not before or not after or before.preemptions is None or after.preemptions is None:
        return None
    return int(after.preemptions - before.preemptions)

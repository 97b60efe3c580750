"""The endings layer: four kinds of ending come out the same, streamed and not."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from modelctl.explain.values import quoted
from modelctl.records.endings import Ending
from modelctl.servers.checks.probe import (
    QUESTION,
    JudgedReply,
    LayerFailed,
    LayerOutcome,
    LayerResult,
    Probe,
    inconclusive,
    passed,
)
from modelctl.servers.checks.reasoning import RawOutput

LIMIT = 4
LEAD_IN = 12


@dataclass(frozen=True)
class EndingCase:
    name: str
    prompt: str
    shown_by: Callable[[JudgedReply], bool]
    settings: dict[str, Any] = field(default_factory=dict)
    delimiter: str = ""
    """Text that may appear only in the stream: many parsers drop it from a whole answer."""


def four_endings(probe: Probe) -> LayerOutcome:
    outcomes = {case.name: _compare(probe, case) for case in _cases(probe)}
    unproved = [name for name, each in outcomes.items() if each.result is not LayerResult.PASSED]
    facts = {name: each.detail for name, each in outcomes.items()}
    if unproved:
        return inconclusive(f"Not proved: {', '.join(unproved)}.", facts=facts)
    return passed("Each agrees streamed and not.", facts=facts)


def _cases(probe: Probe) -> list[EndingCase]:
    delimiter = RawOutput.of(probe.answer(QUESTION), probe).closer or "</think>"
    only_eos = {"allowed_token_ids": probe.server.eos_ids[:1]} if probe.server.eos_ids else {}
    return [
        EndingCase(
            "ordinary",
            QUESTION,
            lambda reply: reply.verdict.ending is Ending.EOS and bool(reply.choice.content.strip()),
        ),
        EndingCase(
            "literal delimiter",
            f'Repeat this exactly: "a {delimiter} b"',
            lambda reply: delimiter in RawOutput.of(reply, probe).answer,
            delimiter=delimiter,
        ),
        EndingCase(
            "empty",
            "Say nothing at all.",
            lambda reply: reply.verdict.ending is Ending.EOS and not reply.choice.content.strip(),
            only_eos,
        ),
        EndingCase(
            "limit reached",
            QUESTION,
            lambda reply: reply.verdict.ending is Ending.MAX_TOKENS,
            {"max_tokens": LIMIT, "min_tokens": LIMIT},
        ),
    ]


def _compare(probe: Probe, case: EndingCase) -> LayerOutcome:
    whole = probe.answer(case.prompt, **case.settings)
    streamed = probe.answer(case.prompt, **case.settings, stream=True)
    if streamed.verdict.ending in (Ending.CONNECTION_LOST, Ending.NO_FINISH_REASON):
        raise LayerFailed(f"The {case.name} case's stream has no finish reason.", probe.logs)
    if whole.token_ids != streamed.token_ids:
        # Even greedy decoding varies with the batch that a request lands in.
        return inconclusive("the model wrote something else the second time")
    parts, streamed_parts = _parts(whole), _parts(streamed)
    without_delimiter = streamed_parts["answer"].replace(case.delimiter, "").strip()
    if parts != streamed_parts and parts == streamed_parts | {"answer": without_delimiter}:
        return passed(
            f"the same, except that vLLM's parser keeps {case.delimiter} only in a stream"
        )
    for part, one in parts.items():
        if one != (other := streamed_parts[part]):
            one, other = _from_the_difference(one, other)
            raise LayerFailed(
                f"In the {case.name} case the {part} is {quoted(one)} unstreamed and "
                f"{quoted(other)} streamed, from the same tokens.",
                "The parser is at fault: try another --reasoning-parser, or a newer vLLM.",
            )
    if not case.shown_by(whole):
        return inconclusive("the same both ways, but the model did not follow the probe")
    answer, written = whole.choice.content.strip(), RawOutput.of(whole, probe).answer.strip()
    altered = f", which the parser made of {quoted(written)}" if written != answer else ""
    return passed(f"{whole.verdict.ending}, with the answer {quoted(answer)}{altered}")


def _from_the_difference(one: str, other: str) -> list[str]:
    """Cut two texts to begin just before they differ, since a quotation is short."""
    skipped = next(at for at, (a, b) in enumerate(zip_longest(one, other)) if a != b) - LEAD_IN
    return [f"…{text[skipped:]}" if skipped > 0 else text for text in (one, other)]


def _parts(reply: JudgedReply) -> dict[str, str]:
    return {
        "ending": str(reply.verdict.ending),
        "reasoning": reply.choice.reasoning.strip(),
        "answer": reply.choice.content.strip(),
    }

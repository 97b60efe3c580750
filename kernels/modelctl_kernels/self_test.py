"""A few fixed cases, run on the device that will serve and compared with the reference.

They use the server's own markers and vLLM's types, so they run the very binaries that will serve.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import torch

from modelctl_kernels.launcher import ThinkingBudget
from modelctl_kernels.layout import compile_markers
from modelctl_kernels.reference import Decision, Markers, Tokens, decide

_DRAFTS = 3
_ALIGNMENT = 16
"""Triton builds another binary when a stride stops being a multiple of this."""


@dataclass(frozen=True)
class Case:
    name: str
    prompt: Tokens
    output: Tokens
    drafts: Tokens
    budget: int | None

    def expected(self, markers: Markers) -> Iterator[Decision]:
        for depth in range(len(self.drafts) + 1):
            output = self.output + self.drafts[:depth]
            yield (
                Decision()
                if self.budget is None
                else decide(markers, self.prompt, output, self.budget)
            )

    def with_one_draft_accepted(self) -> "Case":
        output, drafts = self.output + self.drafts[:1], self.drafts[1:]
        return Case(self.name, self.prompt, output, drafts, self.budget)


def cases(markers: Markers, vocab_size: int) -> list[Case]:
    meaningful = compile_markers(markers, vocab_size).words
    word = (next(token for token in count() if token not in meaningful),)
    start, forced = markers.starts[0], markers.forced
    reopening = markers.reopens[0][:-1] if markers.reopens else ()
    return [
        Case("a budget of 0", word + start, (), forced[:_DRAFTS], 0),
        Case("a cut among drafts", word, start + word, word + word + forced[:1], 3),
        Case("a rejected draft", start, word, word + forced[:1], 1),
        Case("a natural end", start, word + markers.end, word * _DRAFTS, 1 + len(markers.end)),
        Case("a spent budget", start, word + forced + reopening, word, 1),
        Case("a prompt that closed reasoning", start + markers.end, (), word, 0),
        Case("no budget", start, word, word, None),
    ]


def first_mismatch(
    markers: Markers, vocab_size: int, device: torch.device, history_stride: int
) -> str | None:
    """Describe the first row on which the kernels differ from the reference, if there is one."""
    batch = cases(markers, vocab_size)
    budget = ThinkingBudget(markers, vocab_size, len(batch), device)
    for slot, case in enumerate(batch):
        budget.admit(slot, case.budget)
    # The first step derives each slot's state, and the second carries it on.
    for step in (batch, [case.with_one_draft_accepted() for case in batch]):
        decisions = _step(budget, step, device, history_stride)
        for case in step:
            for depth, expected in enumerate(case.expected(markers)):
                if (got := next(decisions)) != expected:
                    return f"with {case.name}, row {depth} gave {got} and should give {expected}"
    return None


def _step(
    budget: ThinkingBudget, batch: list[Case], device: torch.device, history_stride: int
) -> Iterator[Decision]:
    def tensor(values: object) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int32, device=device)

    texts = [case.prompt + case.output for case in batch]
    longest = max(map(len, texts))
    width = longest + (history_stride - longest) % _ALIGNMENT
    history = (
        tensor([text + (0,) * (width - len(text)) for text in texts]),
        tensor([len(case.prompt) for case in batch]),
        tensor([len(text) for text in texts]),
    )
    rows = [
        (slot, depth, token)
        for slot, case in enumerate(batch)
        for depth, token in enumerate((0, *case.drafts))
    ]
    slots, depths, tokens = map(tensor, zip(*rows, strict=True))
    logits = torch.zeros(len(rows), budget.layout.vocab_size, dtype=torch.float32, device=device)
    budget.apply(logits, (slots.long(), depths, tokens), history)
    return map(_decision, logits.cpu())


def _decision(row: torch.Tensor) -> Decision:
    """Read a decision back from logits that were all 0. Any stray write shows as a ban."""
    changed = frozenset(row.nonzero().flatten().tolist())
    forced = next((token for token in changed if row[token] > 0), None)
    return Decision(forced, changed - {forced})

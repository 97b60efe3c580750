"""The part of vLLM that the kernel sees: slots of committed tokens, and rows of logits."""

from modelctl_kernels.reference import Decision

VOCAB_SIZE = 40


class Engine:
    def __init__(self, launcher, markers, *, slots=4, context=256):
        import torch

        self.torch = torch
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.budget = launcher.ThinkingBudget(markers, VOCAB_SIZE, slots, self.device)
        self.tokens = torch.zeros(slots, context, dtype=torch.int32, device=self.device)
        self.prompt_lengths = self.tensor([0] * slots)
        self.lengths = self.tensor([0] * slots)
        self.history = (self.tokens, self.prompt_lengths, self.lengths)

    def tensor(self, values):
        return self.torch.tensor(values, dtype=self.torch.int32, device=self.device)

    def admit(self, slot, prompt, output, budget, **settings):
        """As in vLLM, the last occupant's tokens stay behind the new ones."""
        self.prompt_lengths[slot] = len(prompt)
        self.lengths[slot] = 0
        self.commit(slot, [*prompt, *output])
        self.budget.admit(slot, budget, **settings)

    def commit(self, slot, tokens):
        length = int(self.lengths[slot])
        self.tokens[slot, length : length + len(tokens)] = self.tensor(tokens)
        self.lengths[slot] += len(tokens)

    def logits(self, drafts, masked=()):
        """One step. `drafts` has each slot of the batch, in order, with its draft tokens."""
        rows = [
            (slot, depth, token)
            for slot, tokens in drafts.items()
            for depth, token in enumerate([0, *tokens])
        ]
        slots, depths, tokens = map(self.tensor, zip(*rows, strict=True))
        logits = self.torch.zeros(len(rows), VOCAB_SIZE, device=self.device)
        logits[:, list(masked)] = float("-inf")
        if self.budget.acts_on(list(drafts)):
            self.budget.apply(logits, (slots.long(), depths, tokens), self.history)
        return logits.tolist()

    def step(self, drafts):
        decisions = map(decision, self.logits(drafts))
        return {slot: [next(decisions) for _ in range(len(d) + 1)] for slot, d in drafts.items()}


def decision(row):
    raised = [token for token, logit in enumerate(row) if logit > 0]
    assert len(raised) <= 1
    lowered = frozenset(token for token, logit in enumerate(row) if logit == float("-inf"))
    assert all(logit == 0 for token, logit in enumerate(row) if token not in {*raised, *lowered})
    return Decision(raised[0] if raised else None, lowered)

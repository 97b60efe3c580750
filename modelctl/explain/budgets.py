"""Whether a budget closed the thinking or was ignored, as far as the counts and the text show."""

from modelctl.explain.case import Case
from modelctl.explain.usage import most_tokens_in
from modelctl.explain.verdict import Finding
from modelctl.records.names import Flag

CLOSING_TOKENS = 6
"""What an enforced budget may run over by: the rest of a character, a newline and the markers."""
WRAP_UP_TOKENS = 64
"""A budget may force a closing sentence before the end marker, and that counts as reasoning."""
SHORT_WRAP_UP_TOKENS = 32


def reached_or_ignored(case: Case) -> Finding | None:
    budget, spent = case.budget, case.choice.reasoning_tokens
    if budget is None or budget < 0:
        return None
    closed = case.thinking_was_closed
    if not spent and not closed:
        spent = case.choice.output_tokens
    if not spent or spent < budget - 1:
        return None
    over, words = spent - budget, case.closing_words
    if over > _room_to_close(case, budget):
        evidence = f"the budget of {budget:,} was ignored: thinking ran to {spent:,} tokens"
        fix = "Run `modelctl check` to see whether this server enforces budgets."
        return Finding(Flag.BUDGET_IGNORED, evidence, fix)
    forced = words in case.reasoning if words and case.reasoning else over <= CLOSING_TOKENS
    if not (budget and closed and forced):
        return None
    evidence = f"the budget of {budget:,} probably ended thinking, after {spent:,} tokens"
    return Finding(Flag.BUDGET_REACHED, evidence, "For more, raise thinking_token_budget.")


def ended_the_thinking(case: Case) -> bool:
    """Whether a budget forced the end of the thinking, as far as the response shows."""
    if case.closing_words and case.reasoning.rstrip().endswith(case.closing_words):
        return True
    if case.budget == 0:
        return (case.choice.output_tokens or 0) > 1  # More than an EOS, so a marker was forced.
    finding = reached_or_ignored(case)
    return finding is not None and finding.flag is Flag.BUDGET_REACHED


def _room_to_close(case: Case, budget: int) -> int:
    """How many tokens past the budget the forced text may account for."""
    words = case.closing_words
    if words is None:
        # Thinking that ends by itself just past a large budget is rare; past a small one it is not.
        return min(max(budget // 4, SHORT_WRAP_UP_TOKENS), WRAP_UP_TOKENS)
    if case.reasoning and case.thinking_was_closed and words not in case.reasoning:
        return CLOSING_TOKENS
    return CLOSING_TOKENS + most_tokens_in(words)

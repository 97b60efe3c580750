"""The context that a server's own traffic needs, and whether its memory allows it."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from modelctl.errors import ModelctlError, NotReady
from modelctl.records import lengths, record
from modelctl.records.lengths import PERCENTILES, Distribution
from modelctl.records.names import Ending
from modelctl.servers.launch.planning import plan_server
from modelctl.servers.responses.history import History, settings_in_effect
from modelctl.wording import counted

ENOUGH_FOR_P99 = 100


@dataclass(frozen=True)
class Fit:
    verdict: str
    reason: str
    longest_context: int | None = None


@dataclass(frozen=True)
class Sizing:
    history: History
    distributions: dict[str, Distribution]
    outcomes: Counter[str]
    context: int | None
    recommended: int
    fit: Fit

    @property
    def total(self) -> Distribution:
        return self.distributions["total"]

    @property
    def ended_by_budget(self) -> int | None:
        known = "thinking" in self.distributions
        return sum(bool(row.ended_by_budget) for row in self.history.rows) if known else None

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if (measured := len(self.total.lengths)) < ENOUGH_FOR_P99:
            warnings.append(f"With only {counted(measured, 'response')}, p99 is just the longest.")
        for outcome, fate in ((record.ABANDONED, "abandoned"), (record.REJECTED, "rejected")):
            if count := self.outcomes[outcome]:
                left_out = counted(count, f"{fate} request")
                warnings.append(f"Left out, with no known length: {left_out}, perhaps the longest.")
        return warnings

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.history.name,
            "responses": len(self.total.lengths),
            "cut_by_context": self.outcomes[Ending.CONTEXT_LIMIT],
            "cut_by_max_tokens": self.outcomes[Ending.MAX_TOKENS],
            "abandoned": self.outcomes[record.ABANDONED],
            "rejected": self.outcomes[record.REJECTED],
            "ended_by_budget": self.ended_by_budget,
            "thinking": None,
            **{name: _described(each) for name, each in self.distributions.items()},
            "max_model_len": self.context,
            "recommended_max_model_len": self.recommended,
            "fit": asdict(self.fit),
            "warnings": self.warnings,
            "notes": self.history.notes,
        }


def size_context(history: History) -> Sizing:
    measured = lengths.measured(history.rows)
    if not measured:
        message = f"No request to {history.name} has finished, so no length is known."
        hint = f"modelctl explain --server {history.name} --since 1d"
        raise NotReady(message, hint, code="no-record")
    distributions = lengths.distributions(measured)
    context = settings_in_effect(history.launch).context
    recommended = lengths.recommend_context(distributions["total"], context)
    outcomes = Counter(row.outcome for row in history.rows)
    fit = _fit(history.name, recommended)
    return Sizing(history, distributions, outcomes, context, recommended, fit)


def _fit(name: str, context: int) -> Fit:
    try:
        plan = plan_server(name, {"max-model-len": context})
    except ModelctlError as error:  # The lengths are worth having without a plan.
        return Fit("unknown", error.message)
    return Fit(plan.verdict, plan.reason, plan.capacity.longest_context if plan.capacity else None)


def _described(distribution: Distribution) -> dict[str, Any]:
    found = {f"p{percent}": distribution.percentile(percent) for percent in PERCENTILES}
    return {
        **{name: each.tokens for name, each in found.items()},
        "max": distribution.lengths[-1],
        "lower_bounds": [name for name, each in found.items() if each.lower_bound],
        "histogram": [asdict(each) for each in distribution.bins()],
    }

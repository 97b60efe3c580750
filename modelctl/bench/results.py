"""Judge a result by the latency that its users need, and find another to compare it with."""

from itertools import takewhile
from typing import Any, NamedTuple

from modelctl.errors import BadInput, NotReady
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import Change, Server, differences
from modelctl.servers.launch.benches import BenchResult, BenchStep
from modelctl.wording import counted, did_you_mean

LONGEST_SETTING = 120
_NO_MATTER = {
    *("port", "directory", "on_demand", "idle_stop", "load_timeout", "hang_timeout", "no_api_key"),
    *("--host", "--api-key", "--hf-token", "--served-model-name"),
}


class LatencyLimits(NamedTuple):
    """What the median request must get, for its user to count as served."""

    max_first_token_seconds: float
    min_tokens_per_second: float

    def miss(self, step: BenchStep) -> str | None:
        """Say how a step fell short, if it did."""
        each, first = step.tokens_per_second_each, step.first_token_seconds
        if step.failed or first is None:
            return f"{step.failed:,} of {step.failed + step.completed:,} requests failed"
        if first > self.max_first_token_seconds:
            return f"the first token took {first:,.2f} s"
        if each is None or each < self.min_tokens_per_second:
            return f"each got {each or 0:,.1f} tokens a second"
        return None

    def users_served(self, result: BenchResult) -> int:
        """Find the most users that it served, with no miss among fewer."""
        met = takewhile(lambda step: not self.miss(step), result.steps)
        return max((step.users for step in met), default=0)


def settings_of(launch: Launch) -> dict[str, str]:
    """List what can make one launch faster than another."""
    server = launch.server
    given = differences(Server(server.name, "none", profile=""), server)
    settings = {name: value for name, _, value in given if value and name not in _NO_MATTER}
    settings |= {"version": launch.runtime_version, "image id": launch.image_id or ""}
    return {name: value[:LONGEST_SETTING] for name, value in settings.items() if value}


def latest(saved: list[BenchResult], name: str) -> BenchResult:
    if found := [result for result in saved if result.name == name]:
        return found[-1]
    hint = did_you_mean(name, {result.name for result in saved}) or f"modelctl bench {name}"
    raise NotReady(f"No bench of {name} is saved.", hint, code="no-record")


def earlier_launches(
    saved: list[BenchResult], name: str, settings: dict[str, str]
) -> list[BenchResult]:
    """List a server's results under other settings than these, the latest first."""
    return [each for each in reversed(saved) if each.name == name and each.settings != settings]


def to_compare(
    saved: list[BenchResult], other: str, name: str, settings: dict[str, str]
) -> BenchResult:
    """Find what `--compare OTHER` means. A server's own name means its earlier launch."""
    if other != name:
        return latest(saved, other)
    if earlier := earlier_launches(saved, name, settings):
        return earlier[0]
    hint = f"Measure it, change it with `modelctl restart {name}`, and measure it again."
    raise BadInput(f"No bench of {name} under other settings is saved.", hint, code="no-record")


class BenchReport(NamedTuple):
    """A result, with all that is said about it."""

    result: BenchResult
    limits: LatencyLimits
    other: BenchResult | None
    notes: list[str]
    problems: list[str]
    """Those of the run, besides the warnings that follow from its result."""

    def beside_earlier(self, saved: list[BenchResult]) -> "BenchReport":
        """Unless another was named, compare it with the server's last launch at these lengths."""
        name = self.result.name
        earlier = [] if self.other else earlier_launches(saved, name, self.result.settings)
        if alike := [each for each in earlier if each.lengths == self.result.lengths]:
            return self._replace(other=alike[0])
        note = f"To repeat an earlier launch's lengths: modelctl bench {name} --compare {name}"
        return self._replace(notes=[*self.notes, note]) if earlier else self

    @property
    def changes(self) -> list[Change]:
        """List how its launch differs from the other's."""
        new = self.result.settings
        old = self.other.settings if self.other else new
        every = (Change(name, old.get(name), new.get(name)) for name in old | new)
        return [change for change in every if change.before != change.after]

    @property
    def warnings(self) -> list[str]:
        result, steps, found = self.result, self.result.steps, list(self.problems)
        if failing := [step for step in steps if step.failed]:
            failed = counted(sum(step.failed for step in steps), "request")
            why = f" The first: {first.rstrip('.')}." if (first := failing[0].first_failure) else ""
            found.append(f"{failed} failed.{why} See: modelctl logs {result.name}")
        shortest = min(step.output_tokens or result.output_tokens for step in steps)
        if shortest < result.output_tokens:
            found.append(
                f"The server ended outputs at {shortest:,} tokens, not {result.output_tokens:,}, "
                "so the figures are for that length. Its generation config may set a limit."
            )
        if any(step.shared for step in steps):
            found.append(
                "Others used it meanwhile. Those steps are too slow, and no plan uses them."
            )
        if self.other and self.other.lengths != result.lengths:
            found.append("The two were measured at different lengths.")
        return found

    def as_json(self) -> dict[str, Any]:
        changes = {"changes": [change._asdict() for change in self.changes]}
        return self._fields_of(self.result) | {
            "limits": self.limits._asdict(),
            "compared": self.other and self._fields_of(self.other) | changes,
            "notes": self.notes,
            "warnings": self.warnings,
        }

    def _fields_of(self, result: BenchResult) -> dict[str, Any]:
        fields, miss = result._asdict(), self.limits.miss
        del fields["digest"]
        return fields | {
            "steps": [step._asdict() | {"within_limits": not miss(step)} for step in result.steps],
            "users_served": self.limits.users_served(result),
            "failed": sum(step.failed for step in result.steps),
        }

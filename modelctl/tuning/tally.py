"""What became of each sample of a run."""

from collections import defaultdict
from dataclasses import dataclass, field

from modelctl.tuning.curve import Sample
from modelctl.tuning.generation import Job, Limit

MOST_LEFT_OUT = 0.05
"""The share of samples that limits may cut, and the share that may fail, in a run that counts."""

LIMIT_NAMES: dict[Limit, str] = {
    "ceiling": "the profile's ceiling",
    "reserve": "the profile's answer reserve",
    "server": "the server's own limit on output",
    "context": "the context",
    "row": "the row's max_tokens",
    "option": "--max-tokens",
}


@dataclass
class Tally:
    """Its mappings are by a job's key, and each finished job is in one of them."""

    jobs: list[Job]
    budgets: list[int]
    samples: dict[str, Sample] = field(default_factory=dict)
    limited: dict[str, Limit] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    generated: int = 0

    @property
    def has_baseline(self) -> bool:
        return len(self.limited) <= MOST_LEFT_OUT * len(self.jobs)

    @property
    def failed_too_often(self) -> bool:
        return len(self.failed) > MOST_LEFT_OUT * len(self.jobs)

    def why_left_out(self, job: Job) -> str | None:
        if limit := self.limited.get(job.key):
            return f"its unlimited trace was cut by {LIMIT_NAMES[limit]}"
        return self.failed.get(job.key)

    def by_prompt(self) -> list[list[Sample]]:
        grouped = defaultdict(list)
        for job in self.jobs:
            if job.key in self.samples:
                grouped[job.prompt.line].append(self.samples[job.key])
        return list(grouped.values())

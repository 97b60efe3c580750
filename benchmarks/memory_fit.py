"""Fit the planner's constants to start-up logs, and score each source with a fit that left it out.

python benchmarks/memory_fit.py LAUNCHES.jsonl

Each line is one launch, with these keys. Sizes are in GiB, and null where the log has none.

    source       who published it; launches from one source are left out together
    model        a folder with its config.json, relative to the file
    flags        the words after `vllm serve MODEL`
    gpu, total   a card's name for --gpu, or null, and its size
    release      such as "0.33.0"
    cold         whether it is known to have compiled
    overhead     the fraction's share of the card, less the logged weights and cache
    graphs       vLLM's estimate of its CUDA graphs
    concurrency  as logged, if the config has the weights that the launch loaded
"""

import argparse
import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

from modelctl.checkpoint import open_checkpoint
from modelctl.memory.allocation import Allocation
from modelctl.memory.cards import card
from modelctl.memory.facts import read_facts
from modelctl.memory.settings.conditions import Conditions, FittedSizes
from modelctl.memory.units import GIB, MIB
from modelctl.runtimes.vllm.runtime import RUNTIME

ZERO = FittedSizes(*[0] * len(FittedSizes._fields))


class Launch:
    def __init__(self, row: dict, folder: Path) -> None:
        self.row = row
        self.flags = RUNTIME.read_line(["model", *row["flags"]], RUNTIME.tested_flags).flags
        self.facts = read_facts(open_checkpoint(str(folder / row["model"])), self.flags)
        self.equations = [_equation(self.overhead, self.logged_overhead())]
        if row["graphs"]:
            self.equations.append(_equation(self.graphs, row["graphs"]))

    def allocation(self, fitted: FittedSizes) -> Allocation:
        release = tuple(map(int, self.row["release"].split(".")))
        conditions = Conditions(release, not self.row["cold"], False, {}, fitted=fitted)
        gpu = card(self.row["gpu"], str(self.row["total"]))
        return Allocation(self.facts, self.flags, [gpu], conditions)

    def overhead(self, fitted: FittedSizes) -> float:
        return self.allocation(fitted).workers[0].counted / GIB

    def graphs(self, fitted: FittedSizes) -> float:
        return self.allocation(fitted).workers[0].overhead.graphs / GIB

    def logged_overhead(self) -> float:
        if self.row["overhead"] is not None:
            return self.row["overhead"]
        planned = self.allocation(FittedSizes())
        worker, layout = planned.workers[0], planned.layout
        cache = (
            self.row["concurrency"] * layout.request_blocks(planned.context) * worker.block_bytes
        )
        return (worker.counted + planned.room(worker) - cache) / GIB

    def errors(self, fitted: FittedSizes) -> dict[str, float]:
        found = {}
        if self.row["overhead"] is not None:
            found["overhead, GiB"] = abs(self.overhead(fitted) - self.row["overhead"])
        if logged := self.row["concurrency"]:
            capacity = self.allocation(fitted).capacity()
            low, high = capacity.kv_cache_tokens_range
            found["cache, %"] = 100 * abs(capacity.max_concurrency / logged - 1)
            found["inside"] = low <= logged * capacity.max_model_len <= high
        return found


def _equation(figure: Callable[[FittedSizes], float], logged: float) -> list[float]:
    """A figure is linear in the constants: what each adds today, then what their sum should be."""
    base = figure(ZERO)
    alone = (ZERO._replace(**{name: value}) for name, value in FittedSizes()._asdict().items())
    return [*(figure(fitted) - base for fitted in alone), logged - base]


def fit(launches: list[Launch]) -> FittedSizes:
    """Least absolute error, each source counting once. A constant with no evidence is 0."""
    named = [launch for launch in launches if launch.row["gpu"]]
    counts = Counter(launch.row["source"] for launch in named)
    rows = [[*eq, 1 / counts[each.row["source"]]] for each in named for eq in each.equations]
    table = np.array(rows)
    terms, wanted, breakdowns = table[:, :-2], table[:, -2], table[:, -1]
    weights = breakdowns
    for _ in range(100):
        root = np.sqrt(weights)
        scales = np.linalg.lstsq(terms * root[:, None], wanted * root)[0]
        terms = terms * (scales >= 0)  # A size cannot be negative.
        weights = breakdowns / np.maximum(abs(terms @ scales - wanted), 0.05)
    return FittedSizes(
        *(int(value * scale) for value, scale in zip(FittedSizes(), scales, strict=True))
    )


def report(title: str, errors: list[dict[str, float]]) -> None:
    print(title)
    for measure in ("cache, %", "overhead, GiB"):
        values = sorted(found[measure] for found in errors if measure in found)
        figures = median(values), values[int(0.9 * (len(values) - 1))], values[-1]
        shown = "median {:.2f}, 90th percentile {:.2f}, worst {:.2f}".format(*figures)
        print(f"  {measure:<15}{shown} ({len(values)} launches)")
    inside = [found["inside"] for found in errors if "inside" in found]
    print(f"  in the range   {sum(inside)} of {len(inside)}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit and score the planner's constants.")
    parser.add_argument("launches", type=Path)
    path = parser.parse_args().launches
    launches = [Launch(json.loads(line), path.parent) for line in path.read_text().splitlines()]
    for name, value in fit(launches)._asdict().items():
        print(f"{name:<24}{value / MIB:9.3f} MiB, now {getattr(FittedSizes(), name) / MIB:.3f}")
    report("With today's constants", [launch.errors(FittedSizes()) for launch in launches])
    sources = {launch.row["source"] for launch in launches}
    without = {s: fit([each for each in launches if each.row["source"] != s]) for s in sources}
    left_out = [launch.errors(without[launch.row["source"]]) for launch in launches]
    report(f"With each of {len(sources)} sources left out in turn", left_out)


if __name__ == "__main__":
    main()

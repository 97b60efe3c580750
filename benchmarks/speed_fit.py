"""Fit the speed model's constants to measurements, and score each source with a fit without it.

python benchmarks/speed_fit.py MEASUREMENTS.jsonl CONFIGS [--rows]

Each line is one measurement of vLLM, with these keys.

    source_group   who published it; measurements from one source are left out together
    config         a folder in CONFIGS with the model's config.json
    gpu, tp        a card's name for --gpu, and the tensor parallel size
    flags          the words after `vllm serve MODEL`, as one text
    concurrency    the users
    input_tokens, output_tokens     128 and 256 where they were not published
    tpot_ms, decode_tok_s_per_request or output_tok_s     the first of these that it has is scored
    ttft_ms        optional, and not fitted where `shared_prompt` says that prompts were cached
"""

import argparse
import json
import shlex
from collections import Counter
from pathlib import Path
from statistics import median

import numpy as np

from modelctl.checkpoint import open_checkpoint
from modelctl.memory.cards import card
from modelctl.memory.facts import read_facts
from modelctl.memory.fraction import allocate
from modelctl.memory.releases import NEWEST_RELEASE
from modelctl.memory.settings.conditions import Conditions
from modelctl.memory.speed import Estimate, Workload
from modelctl.memory.speed.serving import SpeedModel
from modelctl.memory.speed.steps import Efficiency
from modelctl.runtimes.vllm.runtime import RUNTIME

FIRST_TOKEN_WEIGHT = 0.15
"""It depends on how a client paces its requests, which few sources say."""
OUTLIER = 0.15
"""The error, as a logarithm, past which a measurement counts for less and less."""
PULL = 0.025
"""How firmly a constant that no measurement settles stays where the fit began."""
GUESS = Efficiency(0.85, 0.65, 0.7, 0.6, 32, 0.8, 0.4, 4e-6, 40e-6, 8e-6, 30e-6, 10e-6, 0.015)
"""Round figures to begin from. Today's constants would carry every source into every fit."""


class Measured:
    def __init__(self, row: dict, configs: Path) -> None:
        self.row, self.source = row, row["source_group"]
        lengths = row.get("input_tokens", 128), row.get("output_tokens", 256)
        self.workload = Workload(row["concurrency"], *lengths)
        self.kind = "one stream" if self.workload.users == 1 else "batches"
        flags = {
            "max-model-len": sum(lengths) + 64,
            "max-num-seqs": max(4, self.workload.users),
            "tensor-parallel-size": row["tp"],
            **RUNTIME.read_line(["model", *shlex.split(row["flags"])], RUNTIME.tested_flags).flags,
        }
        facts = read_facts(open_checkpoint(str(configs / row["config"])), flags)
        conditions = Conditions(NEWEST_RELEASE, False, False, {})
        self.model = SpeedModel(allocate(facts, flags, [card(row["gpu"], None)], conditions)[0])

    def compared(self, efficiency: Efficiency) -> dict[str, tuple[float, Estimate]]:
        """Pair each figure that was measured with its estimate."""
        row, speed = self.row, self.model.estimate(self.workload, efficiency)
        each = 1000 / row["tpot_ms"] if "tpot_ms" in row else row.get("decode_tok_s_per_request")
        pairs = {self.kind: (each, speed.each) if each else (row["output_tok_s"], speed.total)}
        if "ttft_ms" in row:
            pairs["first token"] = row["ttft_ms"] / 1000, speed.first_token
        return pairs


def fit(rows: list[Measured]) -> Efficiency:
    """Gauss-Newton on logarithms, with Cauchy's loss. A source of N rows counts as root N."""
    counts = Counter(each.source for each in rows)

    def misses(scales: np.ndarray) -> np.ndarray:
        efficiency = Efficiency(*map(float, GUESS * np.exp(scales)))
        return np.array(
            [
                (np.log(measured / estimate.likely), weight * counts[each.source] ** -0.5)
                for each in rows
                for kind, (measured, estimate) in each.compared(efficiency).items()
                if kind != "first token" or not each.row.get("shared_prompt")
                for weight in [FIRST_TOKEN_WEIGHT if kind == "first token" else 1]
            ]
        ).T

    scales, unit = np.zeros(len(GUESS)), np.eye(len(GUESS))
    for _ in range(6):
        errors, weights = misses(scales)
        slopes = np.array([(misses(scales + 1e-3 * way)[0] - errors) / 1e-3 for way in unit])
        weighted = slopes * weights / (1 + (errors / OUTLIER) ** 2)
        scales -= np.linalg.solve(
            weighted @ slopes.T + PULL * unit, weighted @ errors + PULL * scales
        )
    return Efficiency(*map(float, GUESS * np.exp(scales)))


def report(title: str, compared: list[dict[str, tuple[float, Estimate]]]) -> None:
    print(title)
    for kind in ("one stream", "batches", "first token"):
        if not (pairs := [each[kind] for each in compared if kind in each]):
            continue
        errors = sorted(100 * abs(measured / estimate.likely - 1) for measured, estimate in pairs)
        inside = sum(estimate.low <= measured <= estimate.high for measured, estimate in pairs)
        print(
            f"  {kind:<13}median {median(errors):.1f}%, "
            f"90th percentile {errors[int(0.9 * (len(errors) - 1))]:.1f}%, "
            f"{inside} of {len(pairs)} in a range of {median(e.high / e.low for _, e in pairs):.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit and score the speed model's constants.")
    parser.add_argument("measurements", type=Path)
    parser.add_argument("configs", type=Path)
    parser.add_argument("--rows", action="store_true", help="print measured / estimated for each")
    options = parser.parse_args()
    lines = options.measurements.read_text().splitlines()
    rows = [Measured(json.loads(line), options.configs) for line in lines]
    for name, value in fit(rows)._asdict().items():
        print(f"{name:<20}{value:9.3g}, now {getattr(Efficiency(), name):.3g}")
    report("With today's constants", [each.compared(Efficiency()) for each in rows])
    sources = {each.source for each in rows}
    without = {s: fit([each for each in rows if each.source != s]) for s in sources}
    left_out = [each.compared(without[each.source]) for each in rows]
    report(f"With each of {len(sources)} sources left out in turn", left_out)
    for each, pairs in zip(rows, left_out, strict=True) if options.rows else ():
        ratios = (f"{kind} {m / estimate.likely:.2f}" for kind, (m, estimate) in pairs.items())
        print(each.source, each.row["config"], each.row["gpu"], *each.workload, *ratios)


if __name__ == "__main__":
    main()

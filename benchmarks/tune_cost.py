"""The tokens that `modelctl tune` generates, against a run for each budget. The target is half.

python -m benchmarks.tune_cost [--prompts 32]
python -m benchmarks.tune_cost NAME FILE

Both counts are the server's own, so nothing else may use it meanwhile. With NAME, the work that
`tune` has kept for that server is deleted. Without, it emulates the tests' scripted model, whose
thoughts are of random length and whose answer is 42.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import quantiles
from typing import Any

from modelctl.servers.definition.launch import Launch
from modelctl.servers.live import record
from modelctl.tuning.prompts import read_prompts

END_OF_THOUGHT_BIAS = 59.5
"""Against the script's logit of 64, this ends a thought once in about 90 tokens."""


def tune(name: str, file: Path, *words: str) -> Any:
    command = [sys.executable, "-m", "modelctl", "tune", name, str(file), "--json", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"modelctl tune failed: {done.stdout}{done.stderr}")
    return json.loads(done.stdout)


def generated(launch: Launch) -> int:
    time.sleep(1)  # The engine's counts arrive just after its responses.
    lines = launch.client.within(60).get("/metrics").splitlines()
    counters = (line for line in lines if line.startswith("vllm:generation_tokens_total"))
    return round(sum(float(line.split()[-1]) for line in counters))


def run_for_each(launch: Launch, file: Path, budgets: list[int]) -> None:
    bodies = [
        prompt.request | {"model": launch.served_name, "thinking_token_budget": budget}
        for budget in (-1, *budgets)
        for prompt in read_prompts(file)
    ]
    with launch.client.http(3600) as http, ThreadPoolExecutor(64) as pool:
        for reply in pool.map(lambda body: http.post("/v1/chat/completions", json=body), bodies):
            reply.raise_for_status()


def compare(name: str, file: Path) -> bool:
    launch = record.read(name)
    if launch is None:
        sys.exit(f"{name} has never run.")
    before = generated(launch)
    with tempfile.NamedTemporaryFile("r") as answers:
        # A budget that cuts nothing costs only the traces, which the next command finds on disk.
        tune(name, file, "--fresh", "--budgets", "999999999", "--output", answers.name)
        rows = [row for row in map(json.loads, answers) if row.get("budget")]
    lengths = [row["thought_tokens"] for row in rows]
    budgets = sorted({round(each) for each in quantiles(lengths, n=6)})
    tune(name, file, "--budgets", ",".join(map(str, budgets)))
    tuned = generated(launch) - before
    run_for_each(launch, file, budgets)
    separate = generated(launch) - before - tuned
    print(f"{len(lengths)} thoughts of {min(lengths)} to {max(lengths)} tokens; budgets {budgets}")
    print(f"tune: {tuned:,} tokens. A run for each: {separate:,}. Ratio: {tuned / separate:.2f}")
    return tuned < separate / 2


@contextmanager
def scripted_server(prompts: int) -> Iterator[tuple[str, Path]]:
    import pytest

    from tests.budget.scripted import scripted_qwen
    from tests.conftest import move_into
    from tests.support.home import temporary_home
    from tests.support.models import TOKEN_IDS, tiny_model_in

    with temporary_home() as home, pytest.MonkeyPatch.context() as monkeypatch:
        move_into(home.root, monkeypatch)
        model = scripted_qwen(tiny_model_in(home.root), home.root / "model")
        forced = json.dumps({"reasoning_end_str": "</think>"})
        home.run("start", model, "--name", "cost", "--emulate", "--reasoning-config", forced)
        row = {"prompt": "Why?", "answer": 42, "temperature": 1}
        row["logit_bias"] = {TOKEN_IDS["</think>"]: END_OF_THOUGHT_BIAS}
        lines = (json.dumps(row | {"seed": seed}) for seed in range(prompts))
        yield "cost", home.write("prompts.jsonl", "\n".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?")
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--prompts", type=int, default=32)
    options = parser.parse_args()
    if options.name and not options.file:
        parser.error("NAME needs FILE")
    if options.name:
        sys.exit(not compare(options.name, options.file))
    with scripted_server(options.prompts) as (name, file):
        sys.exit(not compare(name, file))


if __name__ == "__main__":
    main()

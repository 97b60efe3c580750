"""Time `modelctl plan-memory` on local configs against a bare Typer command.

python benchmarks/plan_memory.py [--runs N]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET_RATIO, TARGET_MEGABYTES = 2.0, 100
MODELCTL = str(Path(sys.executable).with_name("modelctl"))
BARE = [sys.executable, "-c", "import typer; typer.run(lambda: None)"]
# Timings mean little if every import is compiled afresh.
ENVIRON = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

DENSE = {
    "model_type": "qwen3",
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 150_000,
    "max_position_embeddings": 65536,
}
EXPERTS = DENSE | {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 96,
    "num_experts": 256,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 1536,
    "quantization_config": {
        "quant_method": "fp8",
        "modules_to_not_convert": [f"model.layers.{n}.mlp.gate" for n in range(96)],
    },
}
CASES = {
    "dense, fits": (DENSE, "--gpu h100"),
    "dense, fits, JSON": (DENSE, "--gpu h100 --json"),
    "dense, single changes": (DENSE, "--gpu rtx4090"),
    "dense, combined changes": (DENSE, "--gpu rtx3060 --max-model-len 32K"),
    "dense, short-context warning": (DENSE, "--gpu h100 --max-model-len 8k"),
    "480B experts, needs more GPUs": (EXPERTS, "--gpu h100"),
}


def measure(command: list[str]) -> tuple[float, float]:
    """Milliseconds and peak megabytes."""
    started = time.perf_counter()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, env=ENVIRON, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 6):
        sys.exit(f"Exit {process.returncode}: {' '.join(command)}")
    return 1000 * (time.perf_counter() - started), usage.ru_maxrss / 1000


def imports_torch(command: list[str]) -> bool:
    environ = ENVIRON | {"PYTHONPROFILEIMPORTTIME": "1"}
    imports = subprocess.run(command, env=environ, capture_output=True, text=True).stderr
    return "torch" in {line.rpartition("|")[2].strip() for line in imports.splitlines()}


def run_case(name: str, command: list[str], runs: int) -> bool:
    torch = imports_torch(command)
    # Taking turns spreads the machine's noise over both.
    pairs = [(measure(BARE)[0], *measure(command)) for _ in range(runs)]
    bare, plan, megabytes = (statistics.median(column) for column in zip(*pairs, strict=True))
    print(
        f"{name:<31}{plan:5.0f} ms, {plan / bare:.2f} x bare Typer ({bare:.0f} ms), "
        f"{megabytes:.0f} MB, torch {'imported' if torch else 'not imported'}"
    )
    return plan / bare <= TARGET_RATIO and megabytes < TARGET_MEGABYTES and not torch


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=21)
    runs, met = parser.parse_args().runs, []
    with tempfile.TemporaryDirectory() as folder:
        for name, (config, options) in CASES.items():
            Path(folder, "config.json").write_text(json.dumps(config))
            met.append(run_case(name, [MODELCTL, "plan-memory", folder, *options.split()], runs))
    print(
        f"Target of {TARGET_RATIO:g} x and {TARGET_MEGABYTES} MB:", "met" if all(met) else "MISSED"
    )
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())

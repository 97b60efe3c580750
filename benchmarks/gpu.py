"""Run all that needs a real GPU, within eight minutes, and write one report.

That is the kernel's benchmark beside vLLM's kernel, the NVML code, and the kernel's tests. It needs
only torch, Triton, pytest and nvidia-ml-py, and exits 1 unless every part passed on a GPU.
"""

import argparse
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
TOTAL_SECONDS = 450
ALONE_SECONDS = 150
"""For each part that has the GPU to itself, so that a slow one leaves time for the tests."""
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--confcutdir", "tests/kernel"]
# Left out is what a GPU adds nothing to: cross-compiling, counting, and mutating the kernel.
TESTS = {
    "Kernel's promises": ["tests/kernel/test_points.py::test_the_kernel"],
    "Kernel's self-test": ["tests/kernel/test_self_test.py"],
    "Kernel under vLLM's samplers": ["tests/kernel/test_samplers.py"],
    **{
        f"Kernel against its reference, {scenario} from seed {seed}": [
            "tests/kernel/test_properties.py",
            f"-k {scenario}_at_random-{seed}",
        ]
        for scenario in ("serve", "resume")
        for seed in (0, 2000)
    },
}


class Part(NamedTuple):
    title: str
    result: str
    seconds: float
    output: str


def run(title, words, deadline):
    started = time.monotonic()
    command = [sys.executable, "-u", *map(str, words)]
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log, start_new_session=True)
        try:
            result = "failed" if child.wait(max(deadline - started, 0)) else "passed"
        except subprocess.TimeoutExpired:
            result = "out of time"
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        log.seek(0)
        output = log.read().strip()
    if result == "passed" and "pytest" in words and " passed" not in output:
        result = "skipped"
    print(f"{title}: {result}", file=sys.stderr)
    return Part(title, result, time.monotonic() - started, output)


def run_all(baseline):
    deadline = time.monotonic() + TOTAL_SECONDS
    alone = {
        "Kernel beside vLLM's": ["benchmarks/budget_kernel.py", *baseline],
        "NVML beside CUDA": ["benchmarks/gpu_readings.py"],
    }
    parts = [run(title, words, time.monotonic() + ALONE_SECONDS) for title, words in alone.items()]
    # Nearly all of the tests' time goes to compiling a kernel for each set of markers.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return parts + list(pool.map(lambda key: run(key, PYTEST + TESTS[key], deadline), TESTS))


def report(machine, parts):
    lines = ["# modelctl on a GPU", "", machine, "", "| Part | Result | Seconds |", "|---|---|--:|"]
    lines += [f"| {part.title} | {part.result} | {part.seconds:.0f} |" for part in parts]
    lines += [f"\n## {part.title}\n\n```text\n{part.output}\n```" for part in parts]
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="vLLM's thinking_budget.py, if offline")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    arguments = parser.parse_args()

    import torch
    import triton

    on_gpu = torch.cuda.is_available()
    card = torch.cuda.get_device_name() if on_gpu else "NO GPU: the kernel was only interpreted"
    software = f"torch {torch.__version__}, Triton {triton.__version__}"
    machine = f"{card}. Python {platform.python_version()}, {software}, on {date.today()}."
    print(machine, file=sys.stderr)
    parts = run_all(["--baseline", arguments.baseline.resolve()] if arguments.baseline else [])
    arguments.report.write_text(report(machine, parts))
    print(f"The report is in {arguments.report}", file=sys.stderr)
    sys.exit(not on_gpu or any(part.result not in ("passed", "skipped") for part in parts))


if __name__ == "__main__":
    main()

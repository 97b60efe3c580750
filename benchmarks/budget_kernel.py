"""Hold the timings of `modelctl bench --kernel` to their targets. Needs only torch and Triton.

vLLM's kernel is read from the installed vLLM, or else from its wheel, which pip downloads into
build/. On a machine with no network, name its file with --baseline.

On a GPU it times both and exits 1 if a target is missed. Without one it counts launches and
loads under Triton's interpreter, and times nothing.
"""

import argparse
import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import torch

ON_GPU = torch.cuda.is_available()
if not ON_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Read when Triton is imported.
sys.path.append(str(Path(__file__).parents[1] / "kernels"))

from modelctl_kernels import timing  # noqa: E402
from modelctl_kernels.timing import BASELINE, SHORT, OurKernel, ThinkingBatch, VllmKernel  # noqa: E402

ROOT = Path(__file__).parents[1]
STEP_RATIO_TARGET, FLATNESS_TARGET, ADMIT_TARGET_US = 0.6, 1.15, 1000


def launches_and_loads(action):
    from unittest.mock import patch

    from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

    def spy(owner, name):
        return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))

    with (
        spy(GridExecutor, "__call__") as launch,
        spy(InterpreterBuilder, "create_masked_load") as load,
    ):
        action()
    return launch.call_count, load.call_count


def report_times(requests, baseline):
    timed = timing.timings(baseline, requests)
    print(f"{timed['device']}, microseconds a step")
    print("requests  drafts  history    ours    vLLM   ratio")
    times, missed = {}, []
    for *case, ours, theirs in map(dict.values, timed["cases"]):
        times[*case] = ours
        print(f"{case[0]:8}{case[1]:8}{case[2]:9}{ours:8.1f}{theirs:8.1f}{ours / theirs:8.2f}")
        if ours > STEP_RATIO_TARGET * theirs:
            missed.append(f"{case} takes more than {STEP_RATIO_TARGET} of vLLM's time")
        if ours > FLATNESS_TARGET * times[*case[:2], SHORT]:
            missed.append(f"{case} is not flat in history")
    for name, spent in map(dict.values, timed["admissions"]):
        print(f"admit 128k tokens, {name}: {spent:.0f}")
        if spent > ADMIT_TARGET_US:
            missed.append(f"admitting a {name} takes more than 1 ms")
    return missed


def report_counts(requests, baseline):
    print("No GPU: counts for one step under the interpreter, and no timing")
    print("                            launches       loads")
    print("requests  drafts  history  ours  vLLM   ours   vLLM")
    for case in timing.cases(requests):
        batch = ThinkingBatch(*case)
        ours = launches_and_loads(OurKernel(batch).step)
        theirs = launches_and_loads(VllmKernel(batch, baseline).step)
        print(f"{case[0]:8}{case[1]:8}{case[2]:9}{ours[0]:6}{theirs[0]:6}{ours[1]:7}{theirs[1]:7}")
    for name, ours in timing.admissions():
        launches, loads = launches_and_loads(ours.admit)
        print(f"admit 128k tokens and step, {name}: {launches} launches, {loads} loads")


def find_baseline():
    if installed := timing.installed_baseline():
        return installed
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pin = project["optional-dependencies"]["vllm"][0]
    folder = ROOT / "build" / pin.replace("==", "-")
    if not (folder / "vllm" / BASELINE).exists():
        download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", *download, "--retries=1", pin])
        for wheel in folder.glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extract(f"vllm/{BASELINE}", folder)
            wheel.unlink()
    return folder / "vllm" / BASELINE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="vLLM's thinking_budget.py")
    parser.add_argument("--requests", type=int, nargs="+", default=timing.REQUESTS)
    arguments = parser.parse_args()
    file = arguments.baseline or find_baseline()
    if not file.is_file():
        parser.error(f"give vLLM's {BASELINE} with --baseline")

    report = report_times if ON_GPU else report_counts
    missed = report(arguments.requests, timing.load_baseline(file))
    if missed:
        sys.exit("Missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()

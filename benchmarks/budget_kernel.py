"""modelctl's budget kernel beside vLLM's, in one run. Needs only torch and Triton.

vLLM's kernel is read from the installed vLLM, or else from its wheel, which pip downloads into
build/. On a machine with no network, name its file with --baseline.

On a GPU it times both and exits 1 if a target is missed. Without one it counts launches and
loads under Triton's interpreter, and times nothing.
"""

import argparse
import ast
import os
import subprocess
import sys
import time
import tomllib
import zipfile
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from statistics import median

import torch

ON_GPU = torch.cuda.is_available()
if not ON_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Read when Triton is imported.
sys.path.append(str(Path(__file__).parents[1] / "kernels"))

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

from modelctl_kernels.launcher import ThinkingBudget  # noqa: E402
from modelctl_kernels.reference import Markers  # noqa: E402

DEVICE = torch.device("cuda" if ON_GPU else "cpu")
VOCAB_SIZE = 151936 if ON_GPU else 16
WORD, THINK, END, TOOL, TURN, LEAD = range(6)
QWEN3 = Markers(
    starts=((THINK,),),
    end=(END,),
    forced=(END,),
    tool_calls=((TOOL,),),
    reopens=((THINK,),),
    turn_tokens=frozenset({TURN}),
    utf8={LEAD: 1},
)
BASELINE = "v1/worker/gpu/sample/thinking_budget.py"
ROOT = Path(__file__).parents[1]
BUDGET = 2**20
SHORT, LONG = 1024, 131072
ROUNDS, STEPS = 7, 100
STEP_RATIO_TARGET, FLATNESS_TARGET, ADMIT_TARGET_US = 0.6, 1.15, 1000


def ints(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


class Batch:
    """Requests in mid-thought. Each step commits a token and half of the drafts."""

    def __init__(self, requests, drafts, history, *, prompt=None, opened=True):
        prompt = prompt or history - 8
        steps = range(history, history + (ROUNDS * STEPS + 1) * (drafts + 1), 1 + drafts // 2)
        # vLLM keeps the history in host memory that the GPU reads over the bus.
        self.tokens = torch.zeros(requests, steps.stop, dtype=torch.int32, pin_memory=ON_GPU)
        self.tokens[:, prompt - 1] = THINK if opened else WORD
        self.prompt_lengths = ints([prompt] * requests)
        self.lengths = list(ints([[length] * requests for length in steps]))
        self.slots = torch.arange(requests, device=DEVICE)
        self.row_slots = self.slots.repeat_interleave(drafts + 1)
        self.depths = ints(list(range(drafts + 1)) * requests)
        self.inputs = torch.zeros_like(self.depths)
        self.logits = torch.zeros(len(self.depths), VOCAB_SIZE, device=DEVICE)


class Ours:
    def __init__(self, batch):
        self.batch, self.lengths = batch, iter(batch.lengths)
        self.budget = ThinkingBudget(QWEN3, VOCAB_SIZE, len(batch.slots), DEVICE)
        self.admit()

    def admit(self):
        for slot in range(len(self.batch.slots)):
            self.budget.admit(slot, BUDGET)
        self.step()

    def step(self):
        batch = self.batch
        history = (batch.tokens, batch.prompt_lengths, next(self.lengths))
        self.budget.apply(batch.logits, (batch.row_slots, batch.depths, batch.inputs), history)


class Vllms:
    def __init__(self, batch, apply):
        self.batch, self.lengths, self.apply = batch, iter(batch.lengths), apply
        self.budgets = ints([BUDGET] * len(batch.slots))
        self.caches = [torch.full_like(self.budgets, value) for value in (-1, -1, 0)]
        self.markers = [ints([THINK]), ints([END]), ints([END])]
        self.step()

    def step(self):
        batch = self.batch
        self.apply(
            *(batch.logits, batch.slots, batch.row_slots, self.budgets, batch.tokens),
            *(next(self.lengths), batch.inputs, batch.depths, *self.caches, *self.markers),
        )


def load_baseline(file):
    """Run only the file's functions, so that the rest of vLLM need not be installed."""
    tree = ast.parse(file.read_bytes())
    tree.body = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    names = {"__name__": "baseline", "torch": torch, "triton": triton, "tl": tl}
    names["_COLD_SCAN_BLOCK"] = 1024
    exec(compile(tree, str(file), "exec"), names)
    return names["apply_thinking_budget"]


def microseconds(action, repeats=STEPS):
    """Wall time, so whichever is slower counts: launching on the host, or running on the GPU."""
    rounds = []
    for _ in range(ROUNDS):
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(repeats):
            action()
        torch.cuda.synchronize()
        rounds.append((time.perf_counter() - started) / repeats * 1e6)
    return median(rounds)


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


def admissions():
    yield "chat prompt", Ours(Batch(1, 0, LONG))
    yield "prompt with no marker", Ours(Batch(1, 0, LONG, opened=False))
    yield "resumed in mid-thought", Ours(Batch(1, 0, LONG, prompt=16))


def report_times(cases, baseline):
    print(f"{torch.cuda.get_device_name()}, microseconds a step")
    print("requests  drafts  history    ours    vLLM   ratio")
    times, missed = {}, []
    for case in cases:
        batch = Batch(*case)
        times[case] = ours = microseconds(Ours(batch).step)
        theirs = microseconds(Vllms(batch, baseline).step)
        print(f"{case[0]:8}{case[1]:8}{case[2]:9}{ours:8.1f}{theirs:8.1f}{ours / theirs:8.2f}")
        if ours > STEP_RATIO_TARGET * theirs:
            missed.append(f"{case} takes more than {STEP_RATIO_TARGET} of vLLM's time")
        if ours > FLATNESS_TARGET * times[*case[:2], SHORT]:
            missed.append(f"{case} is not flat in history")
    for name, ours in admissions():
        print(f"admit 128k tokens, {name}: {(spent := microseconds(ours.admit, 1)):.0f}")
        if spent > ADMIT_TARGET_US:
            missed.append(f"admitting a {name} takes more than 1 ms")
    return missed


def report_counts(cases, baseline):
    print("No GPU: counts for one step under the interpreter, and no timing")
    print("                            launches       loads")
    print("requests  drafts  history  ours  vLLM   ours   vLLM")
    for case in cases:
        batch = Batch(*case)
        ours = launches_and_loads(Ours(batch).step)
        theirs = launches_and_loads(Vllms(batch, baseline).step)
        print(f"{case[0]:8}{case[1]:8}{case[2]:9}{ours[0]:6}{theirs[0]:6}{ours[1]:7}{theirs[1]:7}")
    for name, ours in admissions():
        launches, loads = launches_and_loads(ours.admit)
        print(f"admit 128k tokens and step, {name}: {launches} launches, {loads} loads")


def find_baseline():
    if spec := find_spec("vllm"):
        return Path(spec.origin).parent / BASELINE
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
    parser.add_argument("--requests", type=int, nargs="+", default=[1, 64, 256])
    arguments = parser.parse_args()
    file = arguments.baseline or find_baseline()
    if not file.is_file():
        parser.error(f"give vLLM's {BASELINE} with --baseline")

    cases = list(product(arguments.requests, (0, 3), (SHORT, LONG)))
    missed = (report_times if ON_GPU else report_counts)(cases, load_baseline(file))
    if missed:
        sys.exit("Missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()

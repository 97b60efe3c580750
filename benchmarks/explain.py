"""Time `modelctl explain` and its peak memory on 100,000 responses, and on ten times as many.

python benchmarks/explain.py [--responses N]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

CONTEXT = 4096
MAX_TOKENS = 3000
TARGET_SECONDS, TARGET_MEGABYTES, TARGET_RESPONSES = 10, 100, 100_000
LINEAR_SLACK = 1.3
MIX = {"eos": 85, "max-tokens": 5, "context-limit": 4, "stop-string": 3, "tool-call": 3}
SENTENCE = "Adding the two terms gives 17, so the remainder must be checked again.\n"


def exchange(ending: str) -> dict[str, Any]:
    """A request and its response: about 2 KB, most of it reasoning."""
    message: dict[str, Any] = {"role": "assistant", "reasoning": SENTENCE * 20, "content": SENTENCE}
    finish, stop, prompt, output = "stop", None, 200, 400
    if ending == "stop-string":
        stop = "Question:"
    elif ending == "tool-call":
        call = {"name": "add", "arguments": '{"a": 8, "b": 9}'}
        finish, message["tool_calls"] = "tool_calls", [{"type": "function", "function": call}]
    elif ending != "eos":
        finish, message["content"] = "length", None
        prompt, output = (200, MAX_TOKENS) if ending == "max-tokens" else (2000, CONTEXT - 2000)
    choice = {"index": 0, "message": message, "finish_reason": finish, "stop_reason": stop}
    usage = {"prompt_tokens": prompt, "completion_tokens": output}
    return {
        "request": {"messages": [{"role": "user", "content": SENTENCE}], "max_tokens": MAX_TOKENS},
        "response": {"object": "chat.completion", "choices": [choice], "usage": usage},
    }


def write_batch(path: Path, responses: int) -> Counter[str]:
    lines = {ending: json.dumps(exchange(ending)) + "\n" for ending in MIX}
    chance, written = random.Random(0), Counter[str]()
    with path.open("w") as file:
        for _ in range(responses):
            [ending] = chance.choices(list(MIX), list(MIX.values()))
            file.write(lines[ending])
            written[ending] += 1
    return written


def measure(responses: int) -> tuple[float, float]:
    """Seconds and peak megabytes for the whole command, whose counts must be right."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "responses.jsonl")
        written = write_batch(path, responses)
        arguments = ["explain", str(path), "--max-model-len", str(CONTEXT), "--json"]
        started = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-m", "modelctl", *arguments], stdout=subprocess.PIPE
        ) as child:
            assert child.stdout
            report = json.load(child.stdout)
            usage = os.wait4(child.pid, 0)[2]
        seconds, megabytes = time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6
        if report["endings"] != written:
            sys.exit(f"explain counted {report['endings']}, but the file holds {dict(written)}")
        size = path.stat().st_size / 1e6
    print(
        f"{responses:>10,} responses  {size:7,.0f} MB file  {seconds:6.1f} s  {megabytes:4.0f} MB"
    )
    return seconds, megabytes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--responses", type=int, default=TARGET_RESPONSES)
    responses = parser.parse_args().responses
    (seconds, memory), (tenfold_seconds, tenfold_memory) = map(measure, (responses, 10 * responses))
    targets = {
        f"{TARGET_RESPONSES:,} in {TARGET_SECONDS} s": (
            seconds / responses < TARGET_SECONDS / TARGET_RESPONSES
        ),
        f"under {TARGET_MEGABYTES} MB": max(memory, tenfold_memory) < TARGET_MEGABYTES,
        "linear": tenfold_seconds < 10 * seconds * LINEAR_SLACK,
    }
    for target, met in targets.items():
        print(f"{target}: {'met' if met else 'MISSED'}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

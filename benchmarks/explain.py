"""Time `modelctl explain` and its peak memory on 100,000 responses in each format.

JSON Lines is then measured on ten times as many.

python benchmarks/explain.py [--responses N]
"""

import argparse
import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

CONTEXT = 4096
MAX_TOKENS = 3000
TARGET_SECONDS, TARGET_MEGABYTES, TARGET_RESPONSES = 10, 100, 100_000
LINEAR_SLACK = 1.3
MIX = {"eos": 85, "max-tokens": 5, "context-limit": 4, "stop-string": 3, "tool-call": 3}
INSPECT_HEADER = {"version": 2, "status": "success", "eval": {}}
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


def inspect_sample(ending: str) -> dict[str, Any]:
    """The same exchange as Inspect logs it, less the events that explain passes over."""
    response = exchange(ending)["response"]
    message, usage = response["choices"][0]["message"], response["usage"]
    content = [{"type": "reasoning", "reasoning": message["reasoning"]}]
    content += [{"type": "text", "text": message["content"] or ""}]
    choice = {"message": {"content": content, "tool_calls": message.get("tool_calls")}}
    counts = {"input_tokens": usage["prompt_tokens"], "output_tokens": usage["completion_tokens"]}
    event = {"event": "model", "config": {"max_tokens": MAX_TOKENS}, "call": {"response": response}}
    return {"id": 1, "events": [event | {"output": {"choices": [choice], "usage": counts}}]}


def write_lines(path: Path, endings: Iterator[str], opener: Callable[..., Any] = open) -> None:
    lines = {ending: json.dumps(exchange(ending)) + "\n" for ending in MIX}
    with opener(path, "wt") as file:
        file.writelines(lines[ending] for ending in endings)


def write_gzip(path: Path, endings: Iterator[str]) -> None:
    write_lines(path, endings, gzip.open)


def write_inspect_json(path: Path, endings: Iterator[str]) -> None:
    samples = {ending: json.dumps(inspect_sample(ending)) for ending in MIX}
    with path.open("w") as file:
        file.write(f'{json.dumps(INSPECT_HEADER)[:-1]}, "samples": [{samples[next(endings)]}')
        file.writelines(f",{samples[ending]}" for ending in endings)
        file.write("]}")


def write_inspect_eval(path: Path, endings: Iterator[str]) -> None:
    samples = {ending: json.dumps(inspect_sample(ending)) for ending in MIX}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("header.json", json.dumps(INSPECT_HEADER))
        for number, ending in enumerate(endings):
            archive.writestr(f"samples/{number}_epoch_1.json", samples[ending])


def write_claude_code(path: Path, endings: Iterator[str]) -> None:
    """A request, then a line for each block of its reply."""
    reasons = {"eos": "end_turn", "stop-string": "stop_sequence", "tool-call": "tool_use"}
    asked = {"type": "api-request", "sessionId": "s", "id": "r"}
    lines = {}
    for ending in MIX:
        usage = exchange(ending)["response"]["usage"]
        message = {
            "id": "chatcmpl-NUMBER",
            "stop_reason": reasons.get(ending, "max_tokens"),
            "stop_sequence": "Question:",
            "usage": {
                "input_tokens": usage["prompt_tokens"],
                "output_tokens": usage["completion_tokens"],
            },
        }
        last: dict[str, Any] = {"type": "text", "text": SENTENCE}
        if ending == "tool-call":
            last = {"type": "tool_use", "name": "add", "input": {"a": 8, "b": 9}}
        entry = {"type": "assistant", "sessionId": "s", "uuid": "NUMBER", "requestRef": "r"}
        blocks = [{"type": "thinking", "thinking": SENTENCE * 20}, last]
        entries: list[dict[str, Any]] = [asked | {"params": {"max_tokens": MAX_TOKENS}}]
        entries += [entry | {"message": message | {"content": [block]}} for block in blocks]
        lines[ending] = "".join(f"{json.dumps(each)}\n" for each in entries)
    with path.open("w") as file:
        file.writelines(lines[each].replace("NUMBER", str(n)) for n, each in enumerate(endings))


FORMATS = {
    "JSON Lines": write_lines,
    "gzip": write_gzip,
    "Inspect JSON": write_inspect_json,
    "Inspect .eval": write_inspect_eval,
    "Claude Code": write_claude_code,
}


def some_endings(responses: int) -> Iterator[str]:
    chance = random.Random(0)
    return (chance.choices(list(MIX), list(MIX.values()))[0] for _ in range(responses))


def write(path: Path, responses: int, form: str) -> None:
    FORMATS[form](path, some_endings(responses))


def measure(responses: int, form: str) -> tuple[float, float]:
    """Seconds and peak megabytes for the whole command, whose counts must be right."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "responses")
        # In a process of its own, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as writer:
            writer.submit(write, path, responses, form).result()
        written = Counter(some_endings(responses))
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
    took = f"{seconds:6.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU)  {megabytes:4.0f} MB"
    print(f"{form:14} {responses:>10,} responses  {size:7,.0f} MB file  {took}")
    return seconds, megabytes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--responses", type=int, default=TARGET_RESPONSES)
    responses = parser.parse_args().responses
    runs = {form: measure(responses, form) for form in FORMATS}
    tenfold_seconds, tenfold_memory = measure(10 * responses, "JSON Lines")
    allowed = TARGET_SECONDS * responses / TARGET_RESPONSES
    targets = {}
    for form, (seconds, memory) in runs.items():
        targets[f"{form} in {allowed:g} s"] = seconds < allowed
        targets[f"{form} under {TARGET_MEGABYTES} MB"] = memory < TARGET_MEGABYTES
    targets["Tenfold in linear time"] = tenfold_seconds < 10 * runs["JSON Lines"][0] * LINEAR_SLACK
    targets[f"Tenfold under {TARGET_MEGABYTES} MB"] = tenfold_memory < TARGET_MEGABYTES
    for target, met in targets.items():
        print(f"{target}: {'met' if met else 'MISSED'}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

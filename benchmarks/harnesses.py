"""Real Inspect and lm-evaluation-harness under `exec`: 0 when clean, and 7 when the limit is low.

python benchmarks/harnesses.py NAME [--inspect PROGRAM] [--lm-eval PROGRAM] [--max-tokens 512]

NAME is a running server. Install each harness in an environment of its own.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from modelctl.servers.live import record

TOO_FEW_TOKENS = 4
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Egypt": "Cairo"}
INSPECT_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import includes

@task
def capitals():
    return Task(dataset=json_dataset("capitals.jsonl"), scorer=includes())
"""
LM_EVAL_TASK = """
task: capitals
dataset_path: json
dataset_kwargs: {data_files: {test: capitals.jsonl}}
test_split: test
output_type: generate_until
doc_to_text: input
doc_to_target: target
generation_kwargs: {until: []}
metric_list: [{metric: exact_match}]
"""


def write_tasks(folder: Path) -> None:
    samples = (
        {"input": f"What is the capital of {country}? Answer in one word.", "target": city}
        for country, city in CAPITALS.items()
    )
    (folder / "capitals.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in samples))
    (folder / "capitals.py").write_text(INSPECT_TASK)
    (folder / "capitals.yaml").write_text(LM_EVAL_TASK)


def inspect(program: str, model: str, max_tokens: int) -> list[str]:
    task = ["eval", "capitals.py", "--model", f"openai/{model}"]
    return [program, *task, "--max-tokens", str(max_tokens)]


def lm_eval(program: str, model: str, max_tokens: int) -> list[str]:
    return [
        *(program, "--model", "local-chat-completions", "--apply_chat_template"),
        *("--model_args", f"model={model},base_url={{url}}/chat/completions,num_concurrent=4"),
        *("--tasks", "capitals", "--include_path", ".", "--gen_kwargs"),
        f"max_gen_toks={max_tokens}",
    ]


def judged_as(name: str, command: list[str], folder: Path, cause: str | None) -> bool:
    words = [sys.executable, "-m", "modelctl", "exec", name, "--report", "report.json", "--"]
    status = subprocess.run([*words, *command], cwd=folder, stdout=sys.stderr).returncode
    report = json.loads((folder / "report.json").read_text())
    found = report["cause"] and report["cause"]["code"]
    print(f"{Path(command[0]).name}: exit {status}, {report['endings']}, cause {found}", flush=True)
    # Inspect adds a request of its own, to learn what the server supports.
    return (status, found) == (7 if cause else 0, cause) and report["total"] >= len(CAPITALS)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--inspect", default="inspect")
    parser.add_argument("--lm-eval", default="lm_eval")
    parser.add_argument("--max-tokens", type=int, default=512)
    options = parser.parse_args()
    launch = record.read(options.name) or sys.exit(f"{options.name} is not running.")
    with tempfile.TemporaryDirectory() as folder:
        write_tasks(Path(folder))
        right = [
            judged_as(launch.name, words(program, launch.served_name, limit), Path(folder), cause)
            for words, program in ((inspect, options.inspect), (lm_eval, options.lm_eval))
            for limit, cause in ((options.max_tokens, None), (TOO_FEW_TOKENS, "max-tokens"))
        ]
    return int(not all(right))


if __name__ == "__main__":
    raise SystemExit(main())

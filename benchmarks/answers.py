"""A real model's answers to questions cut in mid-thought, every one of which is to be clean.

modelctl start HuggingFaceTB/SmolLM3-3B --emulate --max-model-len 4096
python benchmarks/answers.py smollm3-3b

An answer is clean if it is not empty, and holds no reasoning marker and no special token. Whether
it is an answer at all, and not more thinking, is for the reader: each is printed.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx

from modelctl.budget.template.tags import TAG

QUESTIONS = [
    (0, "What is the capital of Australia?"),
    (0, "Combien font sept fois huit ?"),
    (0, "Name a gas that plants take from the air."),
    (4, "Is 91 a prime number?"),
    (6, "¿Cuál es el planeta más grande del sistema solar?"),
    (8, "What is 15% of 200?"),
    (10, "Wie viele Minuten haben drei Stunden?"),
    (12, "Who wrote Pride and Prejudice?"),
    (14, "水的化学式是什么?"),
    (16, "A train goes 120 km in 2 hours. How fast is it?"),
    (18, "Qual è la capitale del Portogallo?"),
    (20, "Which is larger, 9.9 or 9.11?"),
    (22, "Сколько дней в високосном году?"),
    (24, "What does len([1, 2, 3]) give in Python?"),
    (28, "Quantos lados tem um hexágono?"),
    (32, "Why does ice float? One sentence."),
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="a running server that asks for no key")
    parser.add_argument("--answer-tokens", type=int, default=48)
    options = parser.parse_args()
    command = [sys.executable, "-m", "modelctl", "status", options.name, "--json"]
    url = httpx.URL(json.loads(subprocess.check_output(command))["url"]).copy_with(path="/")

    def ask(budget: int, question: str, tokens: int = options.answer_tokens) -> dict:
        body = {
            "messages": [{"role": "user", "content": question}],
            "thinking_token_budget": budget,
            "max_tokens": budget + tokens,
            "temperature": 0,
            "skip_special_tokens": False,
        }
        return http.post("/v1/chat/completions", json=body).raise_for_status().json()["choices"][0]

    with httpx.Client(base_url=url, timeout=None, trust_env=False) as http:
        ask(0, "Hi", 1)  # The others then share its system prompt in the prefix cache.
        with ThreadPoolExecutor(len(QUESTIONS)) as pool:
            choices = list(pool.map(ask, *zip(*QUESTIONS, strict=True)))

    clean = 0
    for (budget, question), choice in zip(QUESTIONS, choices, strict=True):
        reasoning, answer = (choice["message"].get(part) or "" for part in ("reasoning", "content"))
        is_clean = bool(answer.strip()) and not TAG.search(answer)
        clean += is_clean
        print(f"{'clean' if is_clean else 'SPOILT'}, budget {budget}: {question}")
        print(f"  reasoning: {reasoning!r}\n  answer ({choice['finish_reason']}): {answer!r}")
    print(f"{clean} of {len(QUESTIONS)} answers are clean.")
    return int(clean < len(QUESTIONS))


if __name__ == "__main__":
    sys.exit(main())

"""How much of each prompt a pool finds in a prefix cache, beside vllm-router's `cache_aware`.

python -m benchmarks.prefix_cache [--conversations 12] [--turns 4]

Two real servers of a tiny model run on the emulator. Each proxy gets conversations of the same
shape but other words, so that neither finds the other's in the cache. The rate is vLLM's own.
"""

import argparse
import random
import string
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import rivals
from tests.support.home import temporary_home
from tests.support.models import tiny_model_in
from tests.support.processes import free_port

MODEL = "tiny"
AT_ONCE = 4
SYSTEM_PROMPTS = {"each has its own system prompt": 0, "all share a system prompt": 600}
"""How many of a conversation's first characters it has in common with the others."""

OPENING, TURN = 800, 120


class Counts(NamedTuple):
    queried: float
    hit: float


def counts(url: str) -> Counts:
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", trust_env=False).text)
    values = {sample.name: sample.value for family in families for sample in family.samples}
    return Counts(values["vllm:prefix_cache_queries_total"], values["vllm:prefix_cache_hits_total"])


def words(seed: str, length: int) -> str:
    return "".join(random.Random(seed).choices(string.ascii_lowercase + " " * 5, k=length))


def converse(port: int, seed: str, shared: int, turns: int, number: int) -> None:
    system = words(seed, shared) + words(f"{seed} {number}", OPENING - shared)
    messages = [{"role": "system", "content": system}]
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as http:
        for turn in range(turns):
            messages.append({"role": "user", "content": words(f"{seed} {number} {turn}", TURN)})
            body = {"model": MODEL, "messages": messages, "max_tokens": 4}
            http.post("/v1/chat/completions", json=body).raise_for_status()
            # A random model's bytes are no text, and would not come back as the same tokens.
            messages.append({"role": "assistant", "content": "Noted."})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=12)
    parser.add_argument("--turns", type=int, default=4)
    options = parser.parse_args()
    model, missed = tiny_model_in(Path(".pytest_cache/d/models").absolute()), False
    with temporary_home() as home, ThreadPoolExecutor(AT_ONCE) as clients:
        flags = ("--emulate", "--served-model-name", MODEL, "--max-model-len", 2048)
        urls = [
            home.json("start", model, "--name", name, "--port", free_port(), *flags)["url"]
            for name in ("a", "b")
        ]
        home.run("alias", "add", MODEL, "a", "b")
        home.run("router", "start", "--port", port := free_port())
        with rivals.vllm_router(urls, "none") as rival:
            for shape, shared in SYSTEM_PROMPTS.items():
                rates = {}
                for way, its_port in {"router": port, "vllm-router": rival.port}.items():
                    before = [counts(url) for url in urls]
                    talk = partial(converse, its_port, f"{way} {shape}", shared, options.turns)
                    list(clients.map(talk, range(options.conversations)))
                    after = [counts(url) for url in urls]
                    queried = [a.queried - b.queried for a, b in zip(after, before, strict=True)]
                    hit = sum(a.hit - b.hit for a, b in zip(after, before, strict=True))
                    rates[way], busier = hit / sum(queried), max(queried) / sum(queried)
                    print(f"{way}, {shape}: {rates[way]:.1%} hit, {busier:.0%} on one member")
                missed |= rates["router"] < rates["vllm-router"]
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

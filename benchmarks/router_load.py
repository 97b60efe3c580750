"""Requests that fail through the router while real servers restart or swap, which is to be none.

python -m benchmarks.router_load restarts [--cycles 20] [--systemd] MODEL [flags of `add`]
python -m benchmarks.router_load swaps [--cycles 20] [--systemd] MODEL [flags of `add`]
python -m benchmarks.router_load upgrades [--cycles 20] [--versions OLD NEW] MODEL [flags of `add`]

A cycle of `restarts` is one relaunch, by `clear-cache --wait` and `restart --wait` in turn. For
`swaps`, two servers of MODEL must not fit together. `upgrades` installs OLD, and then takes turns
at `restart --vllm NEW --wait` and `rollback --wait`; set UV_CACHE_DIR to spare the downloads. No
client ever tries again. Ctrl-C ends a trial early, and still reports.
"""

import argparse
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count, cycle, islice
from threading import Event

import httpx

from tests.support.home import Home, temporary_home
from tests.support.processes import free_port

CLIENTS = 8
TOKENS = 16
WHOLE = "answered whole"


def outcome(http: httpx.Client, model: str, streaming: bool) -> str:
    body = {"model": model, "prompt": "Hi", "max_tokens": TOKENS, "ignore_eos": True}
    if streaming:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    try:
        reply = http.post("/v1/completions", json=body)
    except httpx.TransportError as error:
        return repr(error)
    counted = f'"completion_tokens":{TOKENS}' in reply.text
    whole = counted and (not streaming or reply.text.endswith("[DONE]\n\n"))
    return WHOLE if whole else f"HTTP {reply.status_code}: {reply.text[-200:]}"


def client(url: str, model: str, streaming: bool, done: Event) -> list[tuple[str, str, float]]:
    results = []
    with httpx.Client(base_url=url, timeout=900, trust_env=False) as http:
        while not done.is_set():
            began = time.monotonic()
            results.append((model, outcome(http, model, streaming), time.monotonic() - began))
            done.wait(0 if results[-1][1] == WHOLE else 1)
    return results


def restarts(home: Home, names: list[str]) -> Iterator[str]:
    home.run("start", *names)
    for verb in cycle(["clear-cache", "restart"]):
        time.sleep(2)
        home.run(verb, *names, "--wait")
        yield f"{verb} --wait"


def upgrades(home: Home, names: list[str], old: str, new: str) -> Iterator[str]:
    home.run("start", *names)
    for words, wanted in cycle([(["restart", "--vllm", new], new), (["rollback"], old)]):
        time.sleep(2)
        began = time.monotonic()
        home.run(*words, *names, "--wait", timeout=3600)
        took = time.monotonic() - began
        if (found := home.json("status", *names)["runtime_version"]) != wanted:
            sys.exit(f"It runs {found}, not {wanted}.")
        time.sleep(2)
        yield f"{' '.join(words)} --wait left it on {found}, in {took:.0f} s"


def swaps(home: Home, names: list[str]) -> Iterator[str]:
    [log] = home.root.glob(".local/state/modelctl/*/router/router.log")
    for starts in count(2):
        while len(ready := re.findall(r"(\S+) is ready", log.read_text())) < starts:
            if "Refused" in log.read_text():
                sys.exit(log.read_text())
            time.sleep(0.5)
        if "to make room" not in log.read_text():
            sys.exit("They fit together, so they never swap.")
        time.sleep(5)
        yield f"a swap to {ready[-1]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("trial", choices=["restarts", "swaps", "upgrades"])
    parser.add_argument("--versions", nargs=2, default=["0.35.0", "0.36.0"])
    parser.add_argument("--cycles", type=int, default=20)
    parser.add_argument("--systemd", action="store_true")
    options, words = parser.parse_known_args()
    trial, stems = (swaps, "ab") if options.trial == "swaps" else (restarts, "a")
    old, new = options.versions
    if options.trial == "upgrades":
        trial, words = partial(upgrades, old=old, new=new), [*words, "--vllm", old]
    done = Event()
    with temporary_home(systemd=options.systemd) as home, ThreadPoolExecutor(CLIENTS) as pool:
        names = [home.name(stem) for stem in stems]
        if options.trial == "upgrades":
            began = time.monotonic()
            home.run("install", old, timeout=3600)
            print(f"Installed {old} in {time.monotonic() - began:.0f} s", flush=True)
        for name in names:
            home.run("add", *words, "--name", name, "--on-demand", "--port", free_port())
        url = home.json("router", "start", "--port", free_port())["url"]
        try:
            clients = [
                pool.submit(client, url, names[number // 2 % len(names)], number % 2 == 1, done)
                for number in range(CLIENTS)
            ]
            with suppress(KeyboardInterrupt):
                for number, step in enumerate(islice(trial(home, names), options.cycles), 1):
                    print(f"Cycle {number}: {step}", flush=True)
            done.set()
            results = [result for each in clients for result in each.result()]
        finally:
            done.set()
            home.run("router", "stop", "--force")
    for (model, result), times in sorted(Counter(each[:2] for each in results).items()):
        print(f"{times:8,}  {model}: {result}")
    print(f"The longest request took {max(r[2] for r in results):.0f} s.")
    return int(any(result != WHOLE for _, result, _ in results))


if __name__ == "__main__":
    raise SystemExit(main())

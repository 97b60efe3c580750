"""Requests that fail through the router while real servers restart or swap, which is to be none.

python -m benchmarks.router_load restarts [--cycles 20] [--systemd] MODEL [flags of `add`]
python -m benchmarks.router_load swaps [--cycles 2] [--systemd] MODEL [flags of `add`]

A cycle of `restarts` is `clear-cache --wait`, then `restart --wait`. For `swaps`, two servers of
MODEL must not fit together, and in a cycle each has a turn. No client ever tries again.
"""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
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


def restarts(home: Home, names: list[str], cycles: int) -> None:
    home.run("start", *names)
    for cycle in range(cycles):
        for verb in ("clear-cache", "restart"):
            time.sleep(2)
            home.run(verb, *names, "--wait")
        print(f"Cycle {cycle + 1} of {cycles}", file=sys.stderr)


def swaps(home: Home, names: list[str], cycles: int) -> None:
    [log] = home.root.glob(".local/state/modelctl/*/router/router.log")
    while min(log.read_text().count(f"Waking {name}") for name in names) < cycles:
        if all(server["state"] == "ready" for server in home.json("status")["servers"]):
            sys.exit("They fit together, so they never swap.")
        time.sleep(5)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("trial", choices=["restarts", "swaps"])
    parser.add_argument("--cycles", type=int)
    parser.add_argument("--systemd", action="store_true")
    options, words = parser.parse_known_args()
    trial, stems, cycles = (swaps, "ab", 2) if options.trial == "swaps" else (restarts, "a", 20)
    done = Event()
    with temporary_home(systemd=options.systemd) as home, ThreadPoolExecutor(CLIENTS) as pool:
        names = [home.name(stem) for stem in stems]
        for name in names:
            home.run("add", *words, "--name", name, "--on-demand", "--port", free_port())
        url = home.json("router", "start", "--port", free_port())["url"]
        try:
            clients = [
                pool.submit(client, url, names[number // 2 % len(names)], number % 2 == 1, done)
                for number in range(CLIENTS)
            ]
            trial(home, names, options.cycles or cycles)
            done.set()
            results = [result for each in clients for result in each.result()]
            evictions = home.run("router", "logs").stdout.count("to make room")
        finally:
            done.set()
            home.run("router", "stop", "--force")
    for (model, result), count in sorted(Counter(each[:2] for each in results).items()):
        print(f"{count:8,}  {model}: {result}")
    print(f"{evictions} swaps. The longest request took {max(r[2] for r in results):.0f} s.")
    return int(any(result != WHOLE for _, result, _ in results))


if __name__ == "__main__":
    raise SystemExit(main())

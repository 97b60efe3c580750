"""Requests lost while a server's cache is cleared again and again under load, which is to be none.

python benchmarks/drain.py [--cycles 20] [--clients 8] MODEL [flags of `modelctl start`]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any

import httpx

NAME = f"drain-benchmark-{os.getpid()}"
TOKENS = 16
LOST = "lost"
WHOLE = "answered whole"
TURNED_AWAY = "503 with Retry-After"
RESET = "connection reset, with the gate closed"


def modelctl(verb: str, *words: str) -> Any:
    command = [sys.executable, "-m", "modelctl", verb, "--json", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"modelctl {verb} failed: {done.stdout}")
    return json.loads(done.stdout)


def outcome(http: httpx.Client, streaming: bool, previous: str) -> str:
    body = {"model": NAME, "prompt": "Hi", "max_tokens": TOKENS, "ignore_eos": True}
    if streaming:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    answered = False
    try:
        with http.stream("POST", "/v1/completions", json=body) as reply:
            answered = True
            text = reply.read().decode()
    except httpx.ConnectError:
        return "no connection"
    except httpx.TransportError:
        # Closing a listener resets the connections in its queue. A cut request looks the same, so
        # this is harmless only for a client that has just seen the gate closed.
        return RESET if not answered and previous in (TURNED_AWAY, RESET) else LOST
    if reply.status_code == 503 and "Retry-After" in reply.headers:
        return TURNED_AWAY
    whole = f'"completion_tokens":{TOKENS}' in text and (not streaming or "[DONE]" in text)
    return WHOLE if reply.status_code == 200 and whole else LOST


def client(url: str, streaming: bool, done: Event) -> Counter[str]:
    seen, result = Counter[str](), ""
    with httpx.Client(base_url=url, timeout=300, trust_env=False) as http:
        while not done.is_set():
            seen[result := outcome(http, streaming, result)] += 1
            done.wait(0 if result == WHOLE else 0.1)
    return seen


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--cycles", type=int, default=20)
    parser.add_argument("--clients", type=int, default=8)
    options, words = parser.parse_known_args()
    url = modelctl("start", *words, "--name", NAME, "--served-model-name", NAME)["url"]
    done = Event()
    with ThreadPoolExecutor(options.clients) as pool:
        try:
            clients = [pool.submit(client, url, n % 2 == 1, done) for n in range(options.clients)]
            for _ in range(options.cycles):
                time.sleep(2)
                modelctl("clear-cache", NAME, "--wait")
            done.set()
            seen = sum((each.result() for each in clients), Counter({LOST: 0}))
        finally:
            done.set()
            modelctl("stop", NAME, "--force")
            modelctl("remove", NAME)
    for result in dict.fromkeys([*seen, LOST]):
        print(f"{seen[result]:8,}  {result}")
    return int(seen[LOST] > 0 or not seen[WHOLE])


if __name__ == "__main__":
    raise SystemExit(main())

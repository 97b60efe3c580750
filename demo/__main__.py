import json
import os
import shlex
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx

from demo.session import Session, console, show_command, temporary_session
from demo.smollm import REPOSITORY, thinking_smollm
from modelctl.errors import Exit
from modelctl.memory.gpus import visible_gpus

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
BY_NAME = {"model": "demo", "prompt": "Paris is in", "max_tokens": 1, "temperature": 0}
QUESTION = "What is the capital of France?"
BUDGET = 24
FORCED_END = {"reasoning_end_str": "</think> Final answer:"}


def main() -> None:
    with temporary_session() as session:
        start(session)
        with httpx.Client(base_url=session.status()["url"], timeout=300, trust_env=False) as http:
            think_on_a_budget(session, http)
            refuse_while_busy(session, http)
        with start_router(session) as http:
            hold_through_a_restart(session, http)
            wake_on_demand(session, http)
    console.print("\nNothing is left but the model, in your Hugging Face cache.")


def start(session: Session) -> None:
    has_gpu = bool(visible_gpus(os.environ))
    where = "on your GPU" if has_gpu else "emulated on the CPU, since there is no GPU"
    heading(
        "Plan and start",
        f"This serves {REPOSITORY} (a 270 MB download) with real vLLM, {where}. "
        "It keeps to a temporary folder, away from your own servers and your systemd.",
    )
    model = thinking_smollm(session)
    session.show(
        *("start", f"./{model.name}", "--name", "demo", "--profile", "action", "--on-demand"),
        *("--max-model-len", "8k", "--reasoning-parser", "qwen3"),
        *("--reasoning-config", json.dumps(FORCED_END)),
        *(() if has_gpu else ("--emulate",)),
    )


def think_on_a_budget(session: Session, http: httpx.Client) -> None:
    heading(
        "End the thinking on a budget",
        f"After {BUDGET} tokens of thought, the kernel closes the reasoning and an answer follows.",
    )
    request = {
        "messages": [{"role": "user", "content": QUESTION}],
        "thinking_token_budget": BUDGET,
        "temperature": 0,
    }
    (session.folder / "request.json").write_text(json.dumps(request))
    show_command("cat request.json")
    console.print(json.dumps(request), soft_wrap=True)
    show_command(f"curl {http.base_url.join(CHAT)} --json @request.json > reply.json")
    reply = http.post(CHAT, json=request).raise_for_status()
    (session.folder / "reply.json").write_bytes(reply.content)
    message = reply.json()["choices"][0]["message"]
    console.print(f"reasoning: {message['reasoning'].strip()}", style="dim")
    console.print(f"answer:    {message['content'].strip()}")
    session.show("explain", "reply.json", "--request", "request.json")


def refuse_while_busy(session: Session, http: httpx.Client) -> None:
    heading("Lose no request", "While a client streams a long answer, clear-cache refuses.")
    endless = {"prompt": "Once upon a time", "max_tokens": 7900, "ignore_eos": True, "stream": True}
    with http.stream("POST", COMPLETIONS, json=endless) as response:
        response.raise_for_status()
        wait_for_running(session, 1)
        session.show("status")
        session.show("clear-cache", "demo", exit=Exit.BUSY)
    wait_for_running(session, 0)


def start_router(session: Session) -> httpx.Client:
    heading("One address", "The router stands before every server, and knows each by its name.")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    session.show("router", "start", "--port", str(port))
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False)


def hold_through_a_restart(session: Session, http: httpx.Client) -> None:
    heading(
        "Refuse nobody",
        "A client that never retries keeps asking the router, while the server restarts.",
    )
    waits, done = [], Event()

    def keep_asking() -> None:
        while not done.is_set():
            waits.append(ask_by_name(http).elapsed.total_seconds())

    with ThreadPoolExecutor() as pool:
        client = pool.submit(keep_asking)
        try:
            session.show("clear-cache", "demo", "--wait")
        finally:
            done.set()
        client.result()
    console.print(f"All {len(waits)} requests were answered. One was held for {max(waits):.0f} s.")


def wake_on_demand(session: Session, http: httpx.Client) -> None:
    heading("Wake on demand", "Stopped, it holds no memory until a request names it.")
    session.show("stop", "demo")
    show_command(
        shlex.join(["curl", str(http.base_url.join(COMPLETIONS)), "--json", json.dumps(BY_NAME)])
    )
    with console.status("The router is waking it"):
        reply = ask_by_name(http)
    console.print(
        f"After {reply.elapsed.total_seconds():.0f} s:{reply.json()['choices'][0]['text']}"
    )
    session.show("router", "status")
    session.show("router", "stop")


def ask_by_name(http: httpx.Client) -> httpx.Response:
    return http.post(COMPLETIONS, json=BY_NAME).raise_for_status()


def wait_for_running(session: Session, count: int) -> None:
    """vLLM's gauges follow a request by one step of the engine."""
    deadline = time.monotonic() + 60
    while session.status()["requests_running"] != count:
        if time.monotonic() > deadline:
            sys.exit(f"The server never showed {count} running requests.")
        time.sleep(0.1)


def heading(title: str, text: str) -> None:
    console.print()
    console.rule(title, align="left", style="cyan")
    console.print(text, end="\n\n")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        console.print("\nInterrupted. The server is stopped and its folder is gone.")
        sys.exit(130)
    except (httpx.HTTPError, OSError) as error:
        sys.exit(f"The demo failed: {error}")

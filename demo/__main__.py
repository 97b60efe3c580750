import json
import os
import sys
import time

import httpx

from demo.session import Session, console, show_command, temporary_session
from demo.smollm import REPOSITORY, thinking_smollm
from modelctl.errors import Exit
from modelctl.memory.gpus import visible_gpus

CHAT = "/v1/chat/completions"
QUESTION = "What is the capital of France?"
BUDGET = 24
FORCED_END = {"reasoning_end_str": "</think> Final answer:"}


def main() -> None:
    with temporary_session() as session:
        start(session)
        with httpx.Client(base_url=session.status()["url"], timeout=300, trust_env=False) as http:
            think_on_a_budget(session, http)
            refuse_while_busy(session, http)
        clear_and_stop(session)
    console.print("\nNothing is left but the model, in your Hugging Face cache.")


def start(session: Session) -> None:
    has_gpu = bool(visible_gpus(os.environ))
    where = "on your GPU" if has_gpu else "emulated on the CPU, since there is no GPU"
    heading(
        "Plan and start",
        f"This serves {REPOSITORY} (a 270 MB download) with real vLLM, {where}. "
        "It keeps to a temporary folder, away from your own servers and your systemd.",
    )
    with console.status("Fetching the model"):
        model = thinking_smollm(session.folder)
    session.show(
        *("start", f"./{model.name}", "--name", "demo", "--profile", "action"),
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
    with http.stream("POST", "/v1/completions", json=endless) as response:
        response.raise_for_status()
        wait_for_running(session, 1)
        session.show("status")
        session.show("clear-cache", "demo", exit=Exit.BUSY)
    wait_for_running(session, 0)


def clear_and_stop(session: Session) -> None:
    heading("Clear and stop", "The client has hung up, so now it goes ahead.")
    session.show("clear-cache", "demo")
    session.show("stop", "demo")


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

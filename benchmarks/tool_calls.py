"""A reasoning model thinks within its budget, calls a tool, and answers from the tool's result.

modelctl start HuggingFaceTB/SmolLM3-3B --name smol --emulate --profile action --max-model-len 4096
python benchmarks/tool_calls.py smol [--max-tokens 288] [--budget 144]

The official OpenAI and Anthropic clients hold the conversation at once, so that they share the
engine's steps. Anthropic's API takes no budget under 1,024. There the profile's reserve sets one,
by keeping half of max_tokens for the answer.
"""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import anthropic
import openai

from modelctl.servers.live import record

SYSTEM = "Think step by step in <think></think> before you act. Keep answers brief."
"""It replaces the template's longer one. Told only to be brief, SmolLM3 does not think."""
QUESTION = "How warm is it in Oslo?"
NAME, DESCRIPTION = "get_weather", "Get a city's weather."
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
DEGREES = "37"
"""No model would guess this of Oslo."""
RESULT = f"{DEGREES} C"
TIMEOUT_SECONDS = 3600


class Server(NamedTuple):
    url: str
    key: str
    model: str
    max_tokens: int


class Turn(NamedTuple):
    thinking: str
    text: str
    calls: list[tuple[str, Any]]
    ending: str


def through_openai(server: Server, budget: int) -> list[Turn]:
    client = openai.OpenAI(
        base_url=f"{server.url}/v1", api_key=server.key, timeout=TIMEOUT_SECONDS, max_retries=0
    )
    function = {"name": NAME, "description": DESCRIPTION, "parameters": SCHEMA}
    tools: list[Any] = [{"type": "function", "function": function}]
    messages: list[Any] = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": QUESTION},
    ]
    turns: list[Turn] = []
    while _goes_on(turns):
        choice: Any = client.chat.completions.create(
            model=server.model,
            messages=messages,
            tools=tools,
            max_tokens=server.max_tokens,
            extra_body={"thinking_token_budget": budget, "temperature": 0},
        ).choices[0]
        message, calls = choice.message, choice.message.tool_calls or []
        made = [(call.function.name, json.loads(call.function.arguments)) for call in calls]
        turns.append(
            Turn(message.reasoning or "", message.content or "", made, choice.finish_reason)
        )
        messages.append(message)
        messages += ({"role": "tool", "tool_call_id": call.id, "content": RESULT} for call in calls)
    return turns


def through_anthropic(server: Server) -> list[Turn]:
    client = anthropic.Anthropic(
        base_url=server.url, api_key=server.key, timeout=TIMEOUT_SECONDS, max_retries=0
    )
    tools: list[Any] = [{"name": NAME, "description": DESCRIPTION, "input_schema": SCHEMA}]
    messages: list[Any] = [{"role": "user", "content": QUESTION}]
    turns: list[Turn] = []
    while _goes_on(turns):
        reply = client.messages.create(
            model=server.model,
            system=SYSTEM,
            messages=messages,
            tools=tools,
            max_tokens=server.max_tokens,
            extra_body={"temperature": 0},
        )
        thinking = "".join(block.thinking for block in reply.content if block.type == "thinking")
        text = "".join(block.text for block in reply.content if block.type == "text")
        calls = [block for block in reply.content if block.type == "tool_use"]
        made = [(call.name, call.input) for call in calls]
        turns.append(Turn(thinking, text, list(made), str(reply.stop_reason)))
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": RESULT} for c in calls]
        messages += [{"role": "assistant", "content": reply.content}]
        messages += [{"role": "user", "content": results}]
    return turns


def _goes_on(turns: list[Turn]) -> bool:
    """There is a second turn only if the first made a call."""
    return not turns or (len(turns) == 1 and bool(turns[0].calls))


def count_tokens(server: Server, text: str) -> int:
    client = openai.OpenAI(base_url=server.url, api_key=server.key)
    body = {"prompt": text.strip(), "add_special_tokens": False}
    counted: Any = client.post("/tokenize", body=body, cast_to=object)
    return int(counted["count"])


def report(title: str, turns: list[Turn], server: Server, budget: int) -> bool:
    """Print what the model wrote, and say whether it did all three things."""
    spent = [count_tokens(server, turn.thinking) for turn in turns]
    print(title)
    for turn, tokens in zip(turns, spent, strict=True):
        print(f"  thought ({tokens} of {budget} tokens): {turn.thinking!r}")
        print(f"  said {turn.text!r}, called {turn.calls}, ended with {turn.ending}")
    verdicts = {
        "thinks within its budget": 0 < max(spent) <= budget,
        "calls the tool": any(
            name == NAME and "Oslo" in str(given) for name, given in turns[0].calls
        ),
        "answers from its result": len(turns) > 1
        and DEGREES in turns[1].text
        and turns[1].ending in ("stop", "end_turn"),
    }
    for claim, holds in verdicts.items():
        print(f"  {claim}: {'yes' if holds else 'NO'}")
    return all(verdicts.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--max-tokens", type=int, default=288)
    parser.add_argument("--budget", type=int, default=144)
    options = parser.parse_args()
    launch = record.read(options.name)
    if launch is None or launch.endpoint is None:
        sys.exit(f"{options.name} is not running.")
    server = Server(launch.endpoint.url, launch.api_key or "none", launch.name, options.max_tokens)
    started = time.monotonic()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(through_openai, server, options.budget)
        second = pool.submit(through_anthropic, server)
        right = [
            report(f"OpenAI {openai.__version__}", first.result(), server, options.budget),
            report(
                f"Anthropic {anthropic.__version__}",
                second.result(),
                server,
                options.max_tokens // 2,
            ),
        ]
    print(f"vLLM {launch.runtime_version}, {time.monotonic() - started:.0f} s")
    return int(not all(right))


if __name__ == "__main__":
    raise SystemExit(main())

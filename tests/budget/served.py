"""Starting a server through modelctl, and asking each of its endpoints the same question."""

import json
from contextlib import contextmanager

import httpx

from tests.support.processes import free_port
from tests.support.stock_vllm import NO_KEEP_ALIVE

QUESTION = [{"role": "user", "content": "Why?"}]


def client_of(url, **options):
    return httpx.Client(base_url=url, timeout=120, limits=NO_KEEP_ALIVE, trust_env=False, **options)


@contextmanager
def started(home, model, *arguments):
    home.run("start", model, "--name", "budget", "--emulate", "--port", free_port(), *arguments)
    status = home.json("status", "budget")
    url = httpx.URL(status["url"]).copy_with(path="/")
    with client_of(url) as http:
        yield Api(http, status)


class Api:
    """`chat`, `responses` and `messages` return (reasoning, answer)."""

    def __init__(self, http, status=None):
        self.http, self.status = http, status
        self.model = http.get("/v1/models").json()["data"][0]["id"]

    def post(self, path, **body):
        """The response or, for a stream, its events."""
        response = self.http.post(path, json={"model": self.model, **body})
        assert response.is_success, response.text
        if not body.get("stream"):
            return response.json()
        lines = response.text.splitlines()
        return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]

    def chat(self, **body):
        [only] = self.chat_choices(**body)
        return only

    def chat_choices(self, messages=QUESTION, max_tokens=200, **body):
        reply = self.post("/v1/chat/completions", messages=messages, max_tokens=max_tokens, **body)
        texts = [["", ""] for _ in range(body.get("n", 1))]
        for event in reply if body.get("stream") else [reply]:
            for choice in event["choices"]:
                part = choice.get("delta") or choice.get("message") or {}
                texts[choice["index"]][0] += part.get("reasoning") or ""
                texts[choice["index"]][1] += part.get("content") or ""
        return [tuple(text) for text in texts]

    def complete(self, prompt, **body):
        [only] = self.completions(prompt, **body)
        return only

    def completions(self, prompt, max_tokens=60, **body):
        reply = self.post("/v1/completions", prompt=prompt, max_tokens=max_tokens, **body)
        texts = {}
        for event in reply if body.get("stream") else [reply]:
            for choice in event["choices"]:
                texts[choice["index"]] = texts.get(choice["index"], "") + choice["text"]
        return list(texts.values())

    def responses(self, **body):
        reply = self.post("/v1/responses", input="Why?", max_output_tokens=200, **body)
        if body.get("stream"):
            parts = [(event["type"], event.get("delta")) for event in reply]
            return _joined(parts, "response.reasoning_text.delta", "response.output_text.delta")
        parts = [(c["type"], c["text"]) for item in reply["output"] for c in item["content"]]
        return _joined(parts, "reasoning_text", "output_text")

    def messages(self, **body):
        reply = self.post("/v1/messages", messages=QUESTION, max_tokens=1100, **body)
        blocks = [e.get("delta", {}) for e in reply] if body.get("stream") else reply["content"]
        return _joined([part for block in blocks for part in block.items()], "thinking", "text")

    def counter(self, name):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name + "{"))


def thought(tokens):
    """What the scripted model thinks in so many tokens."""
    return ("abc" * tokens)[:tokens]


def _joined(parts, *kinds):
    return tuple("".join(text for kind, text in parts if kind == wanted) for wanted in kinds)

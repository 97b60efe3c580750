"""A stand-in for vLLM whose model needs a known amount of thought, behind httpx's transport.

Tokens are characters. The question "7" takes 7 tokens of thought and has the answer 7; cut short,
the model answers with the number of tokens that it got.
"""

import json
from dataclasses import dataclass, field

import httpx

from modelctl.budget.policy import Ask, Profile, resolve
from modelctl_kernels.reference import Markers, Progress

OPEN, CLOSE, END, TURN = map(ord, "<>$|")
MARKERS = Markers(
    starts=((OPEN,),),
    end=(CLOSE,),
    forced=(ord("\n"), CLOSE),
    reopens=((OPEN,),),
    turn_tokens=frozenset({TURN}),
)
CONTEXT = 200


def next_token(text, answer):
    question, _, output = text.partition("|")
    if not output and not question.startswith("plain"):
        return "<"
    needed, got = int(question.split()[-1].rstrip("?")), output.partition(">")[0].count("t")
    if output.startswith("<") and ">" not in output:
        return "t" if got < needed else ">"
    return (answer(question, got) + "$")[len(output.rpartition(">")[2])]


def _text(content):
    return content if isinstance(content, str) else content[0]["text"]


@dataclass
class Simulated:
    profile: Profile = field(default_factory=lambda: Profile("open"))
    requests: list = field(default_factory=list)
    generated: int = 0
    interfere: object = lambda body: None
    """Returns a response to give instead, or raises."""
    answer: object = lambda question, got: f"It is {got}."
    """Words the answer to a question, after so many tokens of thought."""

    def __call__(self, request):
        body = json.loads(request.content)
        assert request.headers["X-Modelctl-Probe"]
        if request.url.path == "/detokenize":
            return httpx.Response(200, json={"prompt": "".join(map(chr, body["tokens"]))})
        if request.url.path == "/tokenize":
            return httpx.Response(200, json={"tokens": list(map(ord, body["prompt"]))})
        self.requests.append(body)
        return self.interfere(body) or httpx.Response(200, json=self._generate(body))

    def _generate(self, body):
        prompt = body.get("prompt") or list(map(ord, _text(body["messages"][0]["content"]) + "|"))
        if prompt[:2] == list(b"Hi"):
            prompt = list(b"1|")
        room = min(body["max_tokens"], CONTEXT - len(prompt))
        ask = Ask(body["thinking_token_budget"], max_tokens=room)
        progress = Progress(MARKERS, prompt, resolve(self.profile, ask, forced_tokens=2))
        ids = []
        while len(ids) < room and END not in ids:
            text = bytes(prompt + ids).decode()
            ids.append(progress.decision().forced or ord(next_token(text, self.answer)))
            progress.advance(ids[-1])
        self.generated += len(ids)
        text = bytes(ids).decode().rstrip("$")
        reasoning, _, content = text[1:].partition(">") if text[:1] == "<" else ("", "", text)
        choice = {
            "message": {"reasoning": reasoning, "content": content},
            "token_ids": ids,
            "finish_reason": "stop" if END in ids else "length",
        }
        return {"prompt_token_ids": prompt, "choices": [choice]}

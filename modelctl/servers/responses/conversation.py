"""A conversation with a served model, whose answers are streamed, timed and judged."""

import json
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import httpx

from modelctl.client import PROBE_HEADER, Client, ProbeError, session_errors
from modelctl.errors import BadInput, NotReady
from modelctl.explain.batch import OutsideEvidence
from modelctl.explain.choice import Choice
from modelctl.explain.documents import END_OF_STREAM
from modelctl.explain.judge import judge
from modelctl.explain.request import read_request
from modelctl.explain.response import error_message
from modelctl.explain.streams import ChatStream
from modelctl.explain.values import Json, integer, mapping, objects, text
from modelctl.explain.verdict import Verdict
from modelctl.records.endings import PASSING
from modelctl.servers.definition import store
from modelctl.servers.responses.history import evidence_from

CHAT = "/v1/chat/completions"
SILENCE_SECONDS = 3600
"""A request may wait in a queue, or for its server to be woken."""


class TooLong(BadInput):
    code = "prompt-too-long"


class ChatTurn(NamedTuple):
    question: str
    answer: str


class Delta(NamedTuple):
    """The next piece of a response."""

    thinking: str
    answer: str
    thinking_tokens: int | None
    """How many there have been so far, if the server counts them."""


class ChatAnswer(NamedTuple):
    choice: Choice
    verdict: Verdict
    budget: int | None
    context: int | None
    waited: float
    """The seconds before the first token."""
    wrote: float
    """The seconds from the first token to the last."""

    @property
    def is_whole(self) -> bool:
        return self.verdict.ending in PASSING and self.verdict.answered

    @property
    def tokens_per_second(self) -> float | None:
        after_the_first = (self.choice.output_tokens or 0) - 1
        return after_the_first / self.wrote if after_the_first > 0 and self.wrote else None


@dataclass
class Conversation:
    name: str
    client: Client
    model: str
    system: str | None = None
    effort: str | None = None
    budget: int | None = None
    max_tokens: int | None = None
    turns: list[ChatTurn] = field(default_factory=list)

    def budget_in_force(self) -> int | None:
        """Work out how many tokens the server will let the next answer think."""
        return self._evidence().budget_for(read_request(self._settings()))

    def ask(
        self, question: str, show: Callable[[Delta], None], *, counting: bool = False
    ) -> ChatAnswer:
        """Stream an answer to `show`. An interrupt hangs up, which aborts it on the server.

        Whatever was answered joins the conversation. `counting` asks for a running count of the
        thinking, which costs the server a little for each token.
        """
        options = {"include_usage": True} | ({"continuous_usage_stats": True} if counting else {})
        body = self._settings() | {"messages": self._messages(question), "stream_options": options}
        stream, said = ChatStream(), []
        started = time.monotonic()
        first = last = 0.0
        try:
            with closing(events := _events(self.name, self.client, body)):
                for event in events:
                    if event is None:
                        stream.closed_with = END_OF_STREAM
                        continue
                    last = time.monotonic()
                    first = first or last  # Not even the role is sent before the first token.
                    stream.add(event)
                    said.append((delta := _delta(event)).answer)
                    show(delta)
        finally:
            if answer := "".join(said).strip():
                self.turns.append(ChatTurn(question, answer))
        choice, request, known = stream.choices()[0], read_request(body), self._evidence()
        budget = known.budget_for(request)
        verdict = judge(choice, request, known.server, budget, known.closing_words)
        waited = max(first - started, 0.0)
        return ChatAnswer(choice, verdict, budget, known.server.context, waited, last - first)

    def trim(self) -> int:
        """Forget the older half of the turns, and return how many that is."""
        count = (len(self.turns) + 1) // 2
        del self.turns[:count]
        return count

    def _evidence(self) -> OutsideEvidence:
        return evidence_from(self.name) if self.name in store.names() else OutsideEvidence()

    def _settings(self) -> Json:
        asked = {
            "reasoning_effort": self.effort,
            "thinking_token_budget": self.budget,
            "max_tokens": self.max_tokens,
        }
        given = {name: value for name, value in asked.items() if value is not None}
        return {"model": self.model, "stream": True, **given}

    def _messages(self, question: str) -> list[Json]:
        said = [("system", self.system)] if self.system else []
        for turn in self.turns:
            said += [("user", turn.question), ("assistant", turn.answer)]
        return [{"role": role, "content": words} for role, words in [*said, ("user", question)]]


def _events(name: str, client: Client, body: Json) -> Generator[Json | None, None, None]:
    """Yield each event of a chat's stream, and None where the server closes it."""
    http = client.http(SILENCE_SECONDS)
    http.headers.pop(PROBE_HEADER, None)  # A person's requests belong in the server's record.
    try:
        with session_errors(CHAT), http, http.stream("POST", CHAT, json=body) as response:
            if not response.is_success:
                raise _refusal(name, response)
            with suppress(httpx.TransportError):  # What has no ending is judged to be lost.
                for line in _lines(response):
                    data = line.removeprefix(b"data:").strip()
                    with suppress(ValueError):  # A comment or an empty line
                        yield None if data == END_OF_STREAM.encode() else mapping(json.loads(data))
    except ProbeError as error:
        message = f"{name} did not answer: {error.message}."
        raise NotReady(message, f"modelctl status {name}", code=error.code) from None


def _lines(response: httpx.Response) -> Iterator[bytes]:
    """Split at newlines alone. httpx would also split at a U+2028 in the model's text."""
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines


def _delta(event: Json) -> Delta:
    delta = mapping(next(iter(objects(event.get("choices"))), {}).get("delta"))
    details = mapping(mapping(event.get("usage")).get("completion_tokens_details"))
    thinking = text(delta.get("reasoning") or delta.get("reasoning_content"))
    return Delta(thinking, text(delta.get("content")), integer(details.get("reasoning_tokens")))


def _refusal(name: str, response: httpx.Response) -> BadInput | NotReady:
    reason = response.read().decode(errors="replace")
    with suppress(ValueError):
        reason = error_message(mapping(json.loads(reason))) or reason
    message = f"{name} answered HTTP {response.status_code}: {reason[:400]}"
    if response.status_code not in (400, 413, 422):
        return NotReady(message, f"modelctl status {name}")
    if any(words in reason for words in ("context length", "maximum model length")):
        return TooLong(message, f"Send less, or: modelctl restart {name} --max-model-len TOKENS")
    return BadInput(message, code="rejected")

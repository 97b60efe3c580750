"""What the layers of `check` are built from: the requests they send, and what they conclude.

A reply is read as `explain` would read it.
"""

import io
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, partial
from typing import Any

import httpx

from modelctl.client import ProbeError, session_errors
from modelctl.errors import ModelctlError, Problem
from modelctl.explain.choice import Choice
from modelctl.explain.documents import Document, read_documents
from modelctl.explain.exchanges import read_body
from modelctl.explain.judge import judge
from modelctl.explain.request import read_request
from modelctl.explain.values import Json, Unrecognised, array, mapping, objects, quoted
from modelctl.explain.verdict import Verdict
from modelctl.records.engine_settings import EngineSettings
from modelctl.servers.definition.launch import Launch

CHAT = "/v1/chat/completions"
QUESTION = "What is the capital of France?"
SHORT_THOUGHT = 16
"""A thinking budget that gets a probe to its answer quickly."""
ANSWER_TOKENS = 128
UNBUDGETED_TOKENS = 1024
THINKING_ON: Json = {"chat_template_kwargs": {"enable_thinking": True, "thinking": True}}
"""Turns thinking on in templates that leave it off, such as Gemma 4's and DeepSeek-V3.1's."""


class LayerResult(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    """The model did not do what the probe needed, so nothing was proved."""
    SKIPPED = "skipped"
    """The server does not have the feature."""


@dataclass(frozen=True)
class LayerOutcome:
    """What one layer concludes."""

    result: LayerResult
    detail: str
    fix: str | None = None
    facts: dict[str, str] = field(default_factory=dict)


class LayerFailed(ModelctlError):
    """Ends a layer, from however deep in a probe."""


def failed(problem: Problem) -> LayerOutcome:
    return LayerOutcome(LayerResult.FAILED, problem.message, problem.hint)


passed = partial(LayerOutcome, LayerResult.PASSED)
inconclusive = partial(LayerOutcome, LayerResult.INCONCLUSIVE)
skipped = partial(LayerOutcome, LayerResult.SKIPPED)


@dataclass(frozen=True)
class JudgedReply:
    choice: Choice
    verdict: Verdict
    token_ids: list[int]
    first_token_seconds: float
    seconds: float


class HttpFailure(LayerFailed):
    """The server answered with an error."""


class Rejected(HttpFailure):
    """The server does not take such a request. A 5xx says nothing about what it supports."""


class Probe:
    """Asks one server what the layers need to know. A request that goes wrong fails the layer."""

    def __init__(self, launch: Launch, server: EngineSettings, http: httpx.Client) -> None:
        self.launch, self.server, self._http = launch, server, http
        self.logs = f"See why: modelctl logs {launch.name}"
        self._prompt_endings: dict[str, str] = {}

    def ask(self, prompt: str, **settings: Any) -> JudgedReply:
        body: Json = {
            "model": self.launch.served_name,
            "messages": [{"role": "user", "content": prompt}],
            "temperature": 0,
            "return_token_ids": True,
            **settings,
        }
        if body.get("stream"):
            body["stream_options"] = {"include_usage": True}
        if self.server.context:  # vLLM refuses a limit that is above the context by itself.
            body["max_tokens"] = min(body["max_tokens"], self.server.context - 1)
        return self._chat(body)

    def answer(self, prompt: str, **settings: Any) -> JudgedReply:
        """Ask with as little thinking as the server can be held to, and room to finish."""
        if self.budget_refusal is None:
            limits = {"thinking_token_budget": SHORT_THOUGHT, "max_tokens": ANSWER_TOKENS}
        else:
            limits = {"max_tokens": UNBUDGETED_TOKENS}
        return self.ask(prompt, **limits | settings)

    @cached_property
    def budget_refusal(self) -> str | None:
        """Why the server takes no thinking budget, or None if it takes one."""
        try:
            self.ask(QUESTION, max_tokens=1, thinking_token_budget=SHORT_THOUGHT)
        except Rejected as refusal:
            return refusal.message
        return None

    def prompt_ending(self, **settings: Any) -> str:
        """Return what the template puts after the user's words."""
        key = json.dumps(settings)
        if key not in self._prompt_endings:
            ids = self.tokenize(messages=[{"role": "user", "content": QUESTION}], **settings)
            self._prompt_endings[key] = self.detokenize(ids).rpartition(QUESTION)[2]
        return self._prompt_endings[key]

    def tokenize(self, **what: Any) -> list[int]:
        return array(self.call("/tokenize", add_special_tokens=False, **what).get("tokens"))

    def detokenize(self, token_ids: list[int]) -> str:
        return str(self.call("/detokenize", tokens=token_ids).get("prompt", ""))

    def call(self, path: str, **body: Any) -> Json:
        with self._post(path, {"model": self.launch.served_name, **body}) as response:
            return mapping(json.loads(response.read()))

    def _chat(self, body: Json) -> JudgedReply:
        started, first_token, pieces = time.monotonic(), None, []
        with self._post(CHAT, body) as response:
            for piece in response.iter_text():
                pieces.append(piece)
                # vLLM sends nothing, not even the role, until it has the first token.
                first_token = first_token or time.monotonic()
            ended, text = time.monotonic(), "".join(pieces)
            choice, token_ids = read_body(text)[0], _token_ids(text)
        if choice.error:
            message = f"The response ended in an error: {quoted(choice.error, 240)}"
            raise LayerFailed(message, self.logs)
        verdict = judge(choice, read_request(body), self.server)
        return JudgedReply(
            choice, verdict, token_ids, (first_token or ended) - started, ended - started
        )

    @contextmanager
    def _post(self, path: str, body: Json) -> Iterator[httpx.Response]:
        try:
            with session_errors(path), self._http.stream("POST", path, json=body) as response:
                if not response.is_success:
                    kind = HttpFailure if response.is_server_error else Rejected
                    raise kind(_refusal(path, response), self.logs)
                yield response
        except ProbeError as error:
            fix = "Raise --timeout." if error.code == "timeout" else self.logs
            raise LayerFailed(f"{error.message}.", fix) from None
        except ValueError as error:
            raise LayerFailed(f"{path} answered unreadably: {error}.", self.logs) from None


def _refusal(path: str, response: httpx.Response) -> str:
    response.read()
    try:
        reason = read_body(response.text)[0].error
    except Unrecognised:
        reason = None
    return f"{path} answered HTTP {response.status_code}: {quoted(reason or response.text, 240)}"


def _token_ids(body: str) -> list[int]:
    documents = read_documents(io.StringIO(body))
    events = (each.value for each in documents if isinstance(each, Document))
    choices = (
        c for event in events if isinstance(event, dict) for c in objects(event.get("choices"))
    )
    return [token_id for choice in choices for token_id in array(choice.get("token_ids"))]

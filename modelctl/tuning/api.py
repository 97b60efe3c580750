"""Send a run's requests. They carry the probe header, and so stay out of the length record."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

import httpx

from modelctl.client import ProbeError, Unreachable, session_errors
from modelctl.errors import NotReady
from modelctl.explain import markup
from modelctl.explain.values import array, mapping, objects, quoted
from modelctl.servers.definition.launch import Launch
from modelctl.tuning.prompts import Json
from modelctl.tuning.replay import OutputTokens

RETRY_SECONDS = (0.5, 2.0)
_TRUNCATED = {"stop": False, "tool_calls": False, "length": True, "repetition": True}


class RequestFailed(Exception):
    """One request gave no response to score. The run goes on without its sample."""


class RequestRejected(RequestFailed):
    """The server refused the request or timed out, which another try would not change."""


class ChatReply(NamedTuple):
    prompt_ids: list[int]
    output: OutputTokens
    reasoning: str
    content: str
    """The answer's text, followed by any tool calls, one JSON object a line."""


class Api:
    """The server's routes that a run uses, with retries and a limit on requests at once."""

    def __init__(self, launch: Launch, http: httpx.AsyncClient, concurrency: int) -> None:
        self._name, self._model, self._http = launch.name, launch.served_name, http
        self._slots = asyncio.Semaphore(concurrency)
        self.generated = 0
        """Tokens that the server has generated for this client."""

    async def chat(self, request: Json) -> ChatReply:
        body, choice, output = await self._generate("/v1/chat/completions", request)
        message = mapping(choice.get("message"))
        reasoning, content = message.get("reasoning"), message.get("content") or ""
        if not reasoning:  # A server with no reasoning parser leaves the thought in the content.
            reasoning, content = markup.split_raw(content)
        calls = (call.get("function") for call in objects(message.get("tool_calls")))
        lines = [content.strip(), *(json.dumps(call, ensure_ascii=False) for call in calls)]
        prompt_ids = array(body.get("prompt_token_ids"))
        return ChatReply(prompt_ids, output, reasoning, "\n".join(lines).strip())

    async def complete(self, prompt_ids: list[int], settings: Json) -> OutputTokens:
        _, _, output = await self._generate("/v1/completions", settings | {"prompt": prompt_ids})
        return output

    async def detokenize(self, ids: list[int]) -> str:
        return str((await self._post("/detokenize", {"tokens": ids})).get("prompt")) if ids else ""

    async def count_tokens(self, text: str) -> int:
        body = {"prompt": text, "add_special_tokens": False}
        return len(array((await self._post("/tokenize", body)).get("tokens"))) if text else 0

    async def _generate(self, path: str, request: Json) -> tuple[Json, Json, OutputTokens]:
        async with self._slots:
            body = await self._post(path, request | {"return_token_ids": True})
        choice = next(iter(objects(body.get("choices"))), {})
        ids, reason = array(choice.get("token_ids")), str(choice.get("finish_reason"))
        self.generated += len(ids)
        if reason not in _TRUNCATED or not ids:
            raise RequestFailed(f"{path} gave {len(ids)} token ids, and ended with {reason}")
        return body, choice, OutputTokens(ids, _TRUNCATED[reason])

    async def _post(self, path: str, body: Json) -> Json:
        for pause in RETRY_SECONDS:
            try:
                return await self._post_once(path, body)
            except RequestRejected:
                raise
            except (RequestFailed, NotReady):
                await asyncio.sleep(pause)
        return await self._post_once(path, body)

    async def _post_once(self, path: str, body: Json) -> Json:
        try:
            with session_errors(path):
                response = await self._http.post(path, json=body | {"model": self._model})
        except Unreachable:
            raise self._lost("no longer answers") from None
        except ProbeError as error:
            if error.code == "timeout":
                raise RequestRejected(f"{error.message}; raise --timeout") from None
            raise RequestFailed(error.message) from None
        if response.status_code == httpx.codes.SERVICE_UNAVAILABLE:
            raise self._lost("is turning requests away")
        try:
            answer = mapping(response.json())
        except ValueError:
            answer = {}
        if response.is_success and answer:
            return answer
        told = answer.get("error")
        reason = quoted(told.get("message") if isinstance(told, dict) else response.text, 240)
        kind = RequestRejected if response.is_client_error else RequestFailed
        raise kind(f"{path} answered HTTP {response.status_code}: {reason}")

    def _lost(self, how: str) -> NotReady:
        name = self._name
        hint = (
            f"See `modelctl status {name}`. Once it is ready, the same command goes on from here."
        )
        return NotReady(f"{name} {how}. The finished work is kept.", hint, code="server-lost")


@asynccontextmanager
async def connected(launch: Launch, concurrency: int, timeout: float) -> AsyncIterator[Api]:
    # Unlike a thread's, a task's request can be cancelled, which frees the server at Ctrl-C.
    async with launch.client.async_http(timeout) as http:
        yield Api(launch, http, concurrency)

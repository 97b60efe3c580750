"""Get a sample's unlimited trace and its answer at each budget, from the store or the server."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from modelctl.budget.policy import UNLIMITED
from modelctl.errors import BadInput
from modelctl.tuning import replay
from modelctl.tuning.api import Api, ChatReply, RequestFailed, RequestRejected
from modelctl.tuning.prompts import LIMITS, SAMPLING, Json, PromptRow, why_no_replay
from modelctl.tuning.replay import OutputTokens
from modelctl.tuning.server import TunedServer
from modelctl.tuning.store import WorkStore, digest

RETOKENISING_ERROR = 4
"""How far a count of the reasoning's text can be from the kernel's count of its tokens."""
_BAN = -100  # The lowest logit_bias that vLLM takes.
_HEADER_END = "<|message|>"

Limit = Literal["ceiling", "reserve", "server", "context", "row", "option"]
"""What can cut a trace short. The last two are the row's `max_tokens` and --max-tokens."""


@dataclass(frozen=True)
class SampleJob:
    """One sample of one prompt."""

    prompt: PromptRow
    sample: int
    request: Json
    key: str
    no_replay: str | None
    """The reason why each budget takes a real request, or None if a replay is faithful."""


class BudgetAnswer(NamedTuple):
    """An answer at one budget. The store holds its fields by position, so keep their order."""

    text: str
    cut: bool
    truncated: bool
    tokens: int
    """All that a request would generate: thought, forced text and answer."""
    thought_tokens: int


class Trace(NamedTuple):
    """A response that was generated with no limit on its thought."""

    prompt_ids: list[int]
    ids: list[int]
    answer: BudgetAnswer


def jobs_for(
    prompts: Iterable[PromptRow], server: TunedServer, samples: int, max_tokens: int | None
) -> Iterator[SampleJob]:
    seen: Counter[str] = Counter()
    for prompt in prompts:
        own = next((prompt.request[name] for name in LIMITS if name in prompt.request), None)
        request = {name: prompt.request[name] for name in sorted(prompt.request.keys() - LIMITS)}
        # vLLM lowers this to the rest of the context. Left out, the model's default would apply.
        request["max_tokens"] = min(filter(None, (own, max_tokens, server.context)))
        no_replay: str | None = "a server that reports no kernel of modelctl's"
        if server.markers:
            no_replay = why_no_replay(request, server.sampling_defaults, server.markers.forced)
        for sample in range(samples):
            seeded = request | ({"seed": request["seed"] + sample} if "seed" in request else {})
            key = digest(server.identity, seeded)
            seen[key] += 1
            yield SampleJob(prompt, sample, seeded, f"{key}/{seen[key]}", no_replay)


class AnswerSource:
    """Reads traces and answers from the store, and generates those that it lacks."""

    def __init__(self, server: TunedServer, api: Api, store: WorkStore) -> None:
        self._server, self._markers, self._api, self._store = server, server.markers, api, store

    async def trace(self, job: SampleJob) -> Trace:
        if stored := self._store.get(job.key):
            return Trace(stored[0], stored[1], BudgetAnswer(*stored[2]))
        reply = await self._api.chat(job.request | {"thinking_token_budget": UNLIMITED})
        trace = Trace(reply.prompt_ids, reply.output.ids, await self._read_reply(job, reply))
        self._store.put(job.key, trace)
        return trace

    def limit_met(self, job: SampleJob, trace: Trace) -> Limit | None:
        """Name the limit that ended the trace or its thought, if the model did not end it."""
        room = self._room(job, trace)
        cap = self._server.in_force(None, room)
        error = 0 if self._markers else RETOKENISING_ERROR
        if cap is not None and trace.answer.thought_tokens + error >= cap:
            return "ceiling" if cap == self._server.profile.ceiling else "reserve"
        if not trace.answer.truncated:
            return None
        if len(trace.ids) < room:
            return "server"
        if room < job.request["max_tokens"]:
            return "context"
        return "row" if room in map(job.prompt.request.get, LIMITS) else "option"

    async def answer(self, job: SampleJob, trace: Trace, budget: int) -> BudgetAnswer:
        in_force = self._server.in_force(budget, self._room(job, trace))
        assert in_force is not None
        if not self._may_cut(trace, in_force):
            return trace.answer
        key = f"{job.key}/{budget}"
        if stored := self._store.get(key):
            return BudgetAnswer(*stored)
        if job.no_replay:
            reply = await self._api.chat(job.request | {"thinking_token_budget": budget})
            answer = await self._read_reply(job, reply)
            # This is a new sample, whose own thought may have been short.
            answer = answer._replace(cut=in_force <= answer.thought_tokens)
        else:
            output = await self.replayed(job, trace, in_force)
            answer = (await self._read_tokens(trace.prompt_ids, output))._replace(cut=True)
        self._store.put(key, answer)
        return answer

    async def replayed(self, job: SampleJob, trace: Trace, budget: int) -> OutputTokens:
        sampling = {name: value for name, value in job.request.items() if name in SAMPLING}

        async def go_on(output: list[int], room: int, banned: frozenset[int]) -> OutputTokens:
            bias = sampling.get("logit_bias", {}) | {str(token): _BAN for token in banned}
            settings = {
                "max_tokens": room,
                "min_tokens": min(max(0, sampling.get("min_tokens", 0) - len(output)), room),
                "logit_bias": bias,
                "thinking_token_budget": 0,  # Should reasoning reopen, little is thrown away.
            }
            return await self._api.complete(trace.prompt_ids + output, sampling | settings)

        assert self._markers
        whole = OutputTokens(trace.ids, trace.answer.truncated)
        limit = self._room(job, trace)
        return await replay.replay(self._markers, trace.prompt_ids, whole, budget, limit, go_on)

    def _room(self, job: SampleJob, trace: Trace) -> int:
        return min(int(job.request["max_tokens"]), self._server.context - len(trace.prompt_ids))

    def _may_cut(self, trace: Trace, budget: int) -> bool:
        if budget > trace.answer.thought_tokens + RETOKENISING_ERROR:
            return False
        return not self._markers or replay.is_cut(
            self._markers, trace.prompt_ids, trace.ids, budget
        )

    async def _read_reply(self, job: SampleJob, reply: ChatReply) -> BudgetAnswer:
        if not job.no_replay:  # As its replays are read, so that the two can be compared.
            return await self._read_tokens(reply.prompt_ids, reply.output)
        ids, truncated = reply.output
        if self._markers:
            thought = replay.split(self._markers, reply.prompt_ids, ids).thought_tokens
        elif job.request.get("include_reasoning") is False:
            thought = max(0, len(ids) - await self._api.count_tokens(reply.content))
        else:
            thought = await self._api.count_tokens(reply.reasoning)
        return BudgetAnswer(reply.content, False, truncated, len(ids), thought)

    async def _read_tokens(self, prompt_ids: list[int], output: OutputTokens) -> BudgetAnswer:
        assert self._markers
        thought, start = replay.split(self._markers, prompt_ids, output.ids)
        text = await self._api.detokenize(output.ids[start : None if output.truncated else -1])
        # gpt-oss and Muse-Glimmer put a header, which names the recipient, before the answer.
        text = text.rpartition(_HEADER_END)[2].strip()
        return BudgetAnswer(text, False, output.truncated, len(output.ids), thought)


PROMPTS_TRIED = 8
_BUDGET = 4
_TO_OPEN = 12
_TO_ANSWER = 96


async def require_budgets(
    server: TunedServer, api: Api, store: WorkStore, jobs: Sequence[SampleJob]
) -> None:
    """Refuse a server that cannot do budgets, or a model that does not reason.

    The user's own prompts are tried, since it is they that switch thinking on or off.
    """
    tried = jobs[:: -(-len(jobs) // PROMPTS_TRIED)]
    key = digest("reasons", [job.key for job in tried])
    if store.get(key):
        return
    if not server.markers:
        await _require_the_field(server, api)
    answered = False
    for job in tried:
        try:
            if await _thinks(server, api, job.request):
                store.put(key, True)
                return
            answered = True
        except RequestFailed:
            continue  # The run reports it, with its line.
    if answered:
        what = "no thought" if server.markers else "no thought that a budget could end"
        message = f"{server.name} wrote {what} for the prompts tried: its model does not reason."
        hint = "If thinking has a switch, turn it on with chat_template_kwargs in the rows."
        raise BadInput(message, hint, code="does-not-reason")


async def _require_the_field(server: TunedServer, api: Api) -> None:
    request = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    try:
        await api.chat(request | {"thinking_token_budget": _BUDGET})
    except RequestRejected as refusal:
        message = (
            f"{server.name} cannot do thinking budgets: its model does not reason, or its "
            f"markers are unknown. {refusal}"
        )
        hint = f"If it does reason: modelctl restart {server.name} --reasoning-parser PARSER"
        raise BadInput(message, hint, code="no-budgets") from None
    except RequestFailed:
        return  # That says nothing about what it supports.


async def _thinks(server: TunedServer, api: Api, request: Json) -> bool:
    limit = min(_TO_OPEN if server.markers else _TO_ANSWER, server.context)
    settings = {"thinking_token_budget": _BUDGET, "max_tokens": limit, "min_tokens": 0}
    reply = await api.chat(request | settings | {"include_reasoning": True})
    if server.markers:
        return replay.split(server.markers, reply.prompt_ids, reply.output.ids).answer_start > 0
    return bool(reply.reasoning.strip() and reply.content)

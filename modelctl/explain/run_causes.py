"""The likeliest cause of a run's unfit responses, and the setting that would mend it."""

from collections import Counter
from typing import NamedTuple

from modelctl.explain.limits import COMPLETIONS_DEFAULT
from modelctl.explain.verdict import FIXES
from modelctl.records.in_effect import InEffect
from modelctl.records.names import Ending, Flag
from modelctl.records.record import REJECTED
from modelctl.records.tally import EMPTY_AFTER_BUDGET, Tally
from modelctl.wording import counted


class Cause(NamedTuple):
    code: str
    evidence: str
    fix: str


def likeliest_cause(
    tally: Tally, refusals: Counter[str], name: str, server: InEffect
) -> Cause | None:
    if tally.all_empty and tally.empty >= max(tally.faults.values(), default=0):
        return _all_empty(tally, name)
    if not tally.faults:
        return None
    [(fault, count)] = tally.faults.most_common(1)
    these = counted(count, "response")
    if fault == Ending.MAX_TOKENS:
        return _max_tokens(tally, server)
    if fault == Ending.CONTEXT_LIMIT:
        return Cause(fault, f"{_context(server)} cut {these}.", _more_context(name, server))
    if fault == REJECTED:
        return _rejection(refusals, name, server)
    others: dict[str, tuple[str, str]] = {
        Flag.STOP_IN_REASONING: (
            f"A stop string or stop id ended {these} before any answer.",
            "Take it out of the harness's stop (until, in lm-evaluation-harness): "
            "it matches in thinking too.",
        ),
        Flag.NO_ANSWER: (
            f"The model ended {these} without closing its thinking.",
            f"Check the chat template and --reasoning-parser: modelctl check {name}",
        ),
        EMPTY_AFTER_BUDGET: (
            f"A budget ended the thinking of {these}, and no answer followed.",
            "Raise the thinking budget, or give the profile a sentence that leads into the answer.",
        ),
        Ending.CONNECTION_LOST: (
            f"The client hung up on {these}.",
            "Raise the harness's timeout, or lower its concurrency.",
        ),
        Ending.REPETITION: (f"vLLM ended {these} for repetition.", FIXES[Ending.REPETITION]),
        Ending.ABORTED: (f"The server aborted {these}.", FIXES[Ending.ABORTED]),
    }
    failed = (f"The server failed on {these}.", f"Read its log: modelctl logs {name}")
    return Cause(fault, *others.get(fault, failed))


def _all_empty(tally: Tally, name: str) -> Cause:
    stopped = tally.outcomes[Ending.STOP_STRING] + tally.outcomes[Ending.STOP_TOKEN]
    if 2 * stopped >= tally.empty:
        evidence = "Every answer is empty: a stop string or stop id came before any text."
        fix = "Take it out of the harness's stop (until, in lm-evaluation-harness)."
        return Cause("all-empty", evidence, fix)
    fix = f"Check the harness's prompt and the chat template: modelctl check {name}"
    return Cause("all-empty", "Every answer is empty: the model ended each without a word.", fix)


def _max_tokens(tally: Tally, server: InEffect) -> Cause:
    [(limit, count)] = tally.cut_after.most_common(1)
    cut = tally.cut_after.total()
    where = f"{'mostly ' * (count < cut)}at {counted(limit, 'token')}"
    fix = "Raise max_tokens in the harness"
    if limit == server.default_max_tokens:
        fix += ", or the server's max_new_tokens with --override-generation-config"
    elif limit == COMPLETIONS_DEFAULT:
        fix += f" (/v1/completions gives {limit} when it is not set)"
    if tally.cut_while_thinking:
        fix += ", or set a thinking budget that leaves room for the answer"
    return Cause(
        Ending.MAX_TOKENS, f"max_tokens cut {counted(cut, 'response')}, {where}.", f"{fix}."
    )


def _rejection(refusals: Counter[str], name: str, server: InEffect) -> Cause:
    [(refusal, count)] = refusals.most_common(1)
    these = counted(count, "request")
    if refusal == "context":
        evidence = f"{_context(server)} had no room for the prompt or max_tokens of {these}."
        return Cause(Ending.CONTEXT_LIMIT, evidence, _more_context(name, server))
    fix = {
        "401": "Let the harness take its key from OPENAI_API_KEY.",
        "404": f"Give the harness the served name as its model: modelctl status {name}",
        "503": "Run it again when the server is neither restarting nor overloaded.",
    }.get(refusal, "Change the request as the error that the harness was sent says.")
    return Cause(REJECTED, f"The server rejected {these} with HTTP {refusal}.", fix)


def _context(server: InEffect) -> str:
    return f"The context of {server.context:,} tokens" if server.context else "The context"


def _more_context(name: str, server: InEffect) -> str:
    larger = 2 * server.context if server.context else "N"
    return f"Raise the context: modelctl restart {name} --max-model-len {larger}"

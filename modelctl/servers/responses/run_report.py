"""Judge a run: how many of its responses are unfit to score, why, and what would mend that."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from modelctl.errors import Exit, Problem
from modelctl.explain.limits import COMPLETIONS_DEFAULT
from modelctl.explain.verdict import FIXES
from modelctl.records.endings import ChoiceFlag, Ending
from modelctl.records.engine_settings import EngineSettings
from modelctl.records.record import REJECTED
from modelctl.records.rejections import explained
from modelctl.servers.live import record as launches
from modelctl.servers.live import status, truncation
from modelctl.servers.responses.runs import HarnessRun
from modelctl.servers.responses.tally import EMPTY_AFTER_BUDGET, RowTally
from modelctl.wording import counted


@dataclass(frozen=True)
class RunReport:
    name: str
    tally: RowTally
    command_exit: int
    tolerate: float
    judged: bool
    """False when the rows may not be the whole run."""
    cause: Problem | None
    sent_elsewhere: dict[tuple[str, str], int]

    @property
    def fit_to_score(self) -> bool:
        return self.judged and self.tally.problems / self.tally.total <= self.tolerate

    @property
    def exit(self) -> int:
        return self.command_exit or (Exit.DONE if self.fit_to_score else Exit.PROBLEM_FOUND)

    @property
    def warnings(self) -> list[str]:
        tally, warnings = self.tally, []
        if tally.empty and not tally.all_empty:
            empty = counted(tally.empty, "complete response")
            warnings.append(f"The answer was empty in {empty}.")
        if tally.unread:
            warnings.append(
                f"{self.name} did not say whether {counted(tally.unread, 'answer')} had any text. "
                f"If an earlier modelctl launched it: modelctl restart {self.name}"
            )
        if not tally.with_thinking and tally.total > tally.scored + tally.rejected + tally.lost:
            warnings.append(
                f"{self.name} knows no reasoning markers, or could not read its outputs, so "
                "whether a response ended while thinking is unknown."
            )
        return warnings

    def as_json(self) -> dict[str, Any]:
        tally = self.tally
        return {
            "name": self.name,
            "passed": not self.exit,
            "exit": self.exit,
            "command_exit": self.command_exit,
            "total": tally.total,
            "problems": tally.problems,
            "tolerate": self.tolerate,
            "endings": dict(tally.outcomes.most_common()),
            "cut": tally.cut,
            "lost": tally.lost,
            "rejected": tally.rejected,
            "scored": tally.scored,
            "empty": tally.empty + tally.faults[EMPTY_AFTER_BUDGET],
            **tally.thinking_counts,
            "sent_elsewhere": [
                {"model": model, "host": host, "requests": count}
                for (model, host), count in self.sent_elsewhere.items()
            ],
            "cause": self.cause and dict(zip(("code", "evidence", "fix"), self.cause, strict=True)),
            "warnings": self.warnings,
        }


def judge_run(run: HarnessRun, command_exit: int, tolerate: float) -> RunReport:
    run.wait_for_last_rows()
    unjudged = _why_unjudged(run)
    cause = unjudged or cause_so_far(run)
    judged = unjudged is None
    return RunReport(run.name, run.tally, command_exit, tolerate, judged, cause, run.sent_elsewhere)


def cause_so_far(run: HarnessRun) -> Problem | None:
    launch = launches.read(run.name)
    server = launch and truncation.recorded_settings(run.name, launch.settings_id)
    return _likeliest_cause(run.tally, run.log.refusals, run.name, server or EngineSettings())


def _why_unjudged(run: HarnessRun) -> Problem | None:
    """Say why the rows may not be the whole run, which no tolerance excuses."""
    see_log = f"Read the server's log: modelctl logs {run.name}"
    if run.pid is not None and status.observe(run.name).pid != run.pid:
        evidence = f"{run.name} stopped during the run, and saw no request while it was down."
        return Problem("server-stopped", evidence, see_log)
    if run.log.dropped:
        evidence = f"The run's rows could not all be written to {run.path.parent}."
        return Problem("rows-dropped", evidence, "Make room on that disk, and run it again.")
    if run.log.unfinished:
        requests = counted(abs(run.log.unfinished), "request")
        return Problem("rows-dropped", f"The server never said how {requests} ended.", see_log)
    if not run.tally.total:
        fix = "Let the harness read OPENAI_BASE_URL, or give it {url} as its address."
        return Problem("no-requests", f"No request of this run reached {run.name}.", fix)
    for model, host in run.sent_elsewhere:
        if model not in run.answered_elsewhere:
            evidence = f"{model!r} is not served here, and every request for it to {host} failed."
            return Problem("grader-failed", evidence, "Check that name, and the grader's key.")
    return None


def _likeliest_cause(
    tally: RowTally, refusals: Counter[str], name: str, server: EngineSettings
) -> Problem | None:
    if tally.all_empty and tally.empty >= max(tally.faults.values(), default=0):
        return _all_empty(tally, name)
    if not tally.faults:
        return None
    [(fault, count)] = tally.faults.most_common(1)
    these = counted(count, "response")
    if fault == Ending.MAX_TOKENS:
        return _max_tokens(tally, server)
    if fault == Ending.CONTEXT_LIMIT:
        return Problem(fault, f"{_context(server)} cut {these}.", _more_context(name, server))
    if fault == REJECTED:
        return _rejection(tally, refusals, name, server)
    others: dict[str, tuple[str, str]] = {
        ChoiceFlag.STOP_IN_REASONING: (
            f"A stop string or stop id ended {these} before any answer.",
            "Take it out of the harness's stop (until, in lm-evaluation-harness): "
            "it matches in thinking too.",
        ),
        ChoiceFlag.NO_ANSWER: (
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
    return Problem(fault, *others.get(fault, failed))


def _all_empty(tally: RowTally, name: str) -> Problem:
    stopped = tally.outcomes[Ending.STOP_STRING] + tally.outcomes[Ending.STOP_TOKEN]
    if 2 * stopped >= tally.empty:
        evidence = "Every answer is empty: a stop string or stop id came before any text."
        fix = "Take it out of the harness's stop (until, in lm-evaluation-harness)."
        return Problem("all-empty", evidence, fix)
    fix = f"Check the harness's prompt and the chat template: modelctl check {name}"
    return Problem("all-empty", "Every answer is empty: the model ended each without a word.", fix)


def _max_tokens(tally: RowTally, server: EngineSettings) -> Problem:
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
    return Problem(
        Ending.MAX_TOKENS, f"max_tokens cut {counted(cut, 'response')}, {where}.", f"{fix}."
    )


def _rejection(
    tally: RowTally, refusals: Counter[str], name: str, server: EngineSettings
) -> Problem:
    [(refusal, count)] = refusals.most_common(1)
    these = counted(count, "request")
    if refusal == "context":
        evidence = f"{_context(server)} had no room for the prompt or max_tokens of {these}."
        return Problem(Ending.CONTEXT_LIMIT, evidence, _more_context(name, server))
    [(reason, most)] = tally.rejections.most_common(1)
    if reason and refusal == "400":
        cause, fix = explained(reason, name)
        rejected = f"The server rejected {counted(most, 'request')} with HTTP 400."
        return Problem(REJECTED, f"{rejected} {cause}.", fix)
    fix = {
        "401": "Let the harness take its key from OPENAI_API_KEY.",
        "404": f"Give the harness the served name as its model: modelctl status {name}\n"
        "If that model is a grader, give the harness the grader's address in its own options.",
        "503": "Run it again when the server is neither restarting nor overloaded.",
    }.get(refusal, "Change the request as the error that the harness was sent says.")
    return Problem(REJECTED, f"The server rejected {these} with HTTP {refusal}.", fix)


def _context(server: EngineSettings) -> str:
    return f"The context of {server.context:,} tokens" if server.context else "The context"


def _more_context(name: str, server: EngineSettings) -> str:
    larger = 2 * server.context if server.context else "N"
    return f"Raise the context: modelctl restart {name} --max-model-len {larger}"

"""Explain files of responses, and add the verdicts up in bounded memory."""

import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, TextIO

from modelctl.errors import BadInput
from modelctl.explain.choice import Caveat, Found
from modelctl.explain.documents import Unreadable, read_documents
from modelctl.explain.judge import judge
from modelctl.explain.request import SentRequest, read_request
from modelctl.explain.values import Json, Unrecognised, mapping, quoted
from modelctl.explain.verdict import Verdict
from modelctl.records.endings import PASSING, TOLERATED_SHARE, ChoiceFlag, Ending, share
from modelctl.records.engine_settings import EngineSettings
from modelctl.wording import counted

REMEMBERED = 50_000


@dataclass(slots=True)
class ExplainedChoice:
    """A choice's verdict, and where the choice was found."""

    file: str
    line: int
    custom_id: str | None
    index: int | None
    """None for the only choice of its response."""
    verdict: Verdict

    def as_json(self) -> dict[str, Any]:
        verdict = self.verdict
        return {
            "file": self.file,
            "line": self.line,
            "custom_id": self.custom_id,
            "index": self.index or 0,
            "ending": verdict.ending,
            "evidence": verdict.evidence,
            "fix": verdict.fix,
            "problem": verdict.is_problem,
            "flags": [asdict(each) for each in verdict.findings],
        }


@dataclass
class Summary:
    """The counts for a batch, and its first few choices in full."""

    keep: int
    endings: Counter[Ending] = field(default_factory=Counter)
    flags: Counter[ChoiceFlag] = field(default_factory=Counter)
    unfit: int = 0
    empty: int = 0
    """Complete and with no other fault, but with no answer."""
    answered: int = 0
    unreadable: int = 0
    unreadable_lines: list[dict[str, Any]] = field(default_factory=list)
    unanswered: set[str | None] = field(default_factory=set)
    """The `custom_id` of each request that no response has matched yet."""
    _first: list[ExplainedChoice] = field(default_factory=list)
    _spoiled: list[ExplainedChoice] = field(default_factory=list)
    _advised: list[ExplainedChoice] = field(default_factory=list)
    unfinished: dict[str, None] = field(default_factory=dict)
    """A sentence for each log of a run that did not get to its end."""
    notes: dict[str, None] = field(default_factory=dict)
    """What the files cannot show, each said once."""
    _sessions: OrderedDict[int, str] = field(default_factory=OrderedDict)

    @property
    def all_empty(self) -> bool:
        return bool(self.empty) and not self.answered

    @property
    def problems(self) -> int:
        return self.unfit + self.empty * self.all_empty

    @property
    def passed(self) -> bool:
        return not (self.problems or self.unreadable or self.unanswered or self.unfinished)

    @property
    def total(self) -> int:
        return self.endings.total()

    @property
    def shown(self) -> list[ExplainedChoice]:
        """List every choice of a small batch, or those of a large one that most need attention."""
        if self.total <= self.keep:
            return self._first
        return (self._spoiled + self._advised)[: self.keep]

    @property
    def warnings(self) -> list[str]:
        empty = ["No response has an answer. Check the stop strings and the chat template."]
        return empty * self.all_empty + self._distortion() + self._missing() + [*self.unfinished]

    def _missing(self) -> list[str]:
        if not self.unanswered:
            return []
        count, example = counted(len(self.unanswered), "request"), min(self.unanswered, key=str)
        return [f"No response matches {count} of --request, such as {quoted(example)}."]

    def _distortion(self) -> list[str]:
        incomplete = sum(count for ending, count in self.endings.items() if ending not in PASSING)
        if self.total < 2 or self.problems <= TOLERATED_SHARE * self.total:
            return []
        what = "were cut short or lost" if incomplete == self.problems else "are unfit to score"
        count = f"{self.problems:,} of {counted(self.total, 'response')}"
        warning = f"{count} ({share(self.problems, self.total)}) {what}"
        bias = " The longest traces are the likeliest to be cut." if incomplete else ""
        return [f"{warning}, which is enough to distort an evaluation.{bias}"]

    def add(self, explained: ExplainedChoice) -> None:
        verdict = explained.verdict
        self.endings[verdict.ending] += 1
        for finding in verdict.findings:
            self.flags[finding.flag] += 1
        self._remember(self._first, explained)
        if verdict.ending is not Ending.SCORED:
            self.answered += verdict.answered
            self.empty += not (verdict.answered or verdict.is_problem)
        if verdict.is_problem:
            self.unfit += 1
            self._remember(self._spoiled, explained)
        elif verdict.findings:
            self._remember(self._advised, explained)

    def has_counted(self, identity: int, session: str) -> bool:
        """Whether a transcript's response is a copy of a recent one from another session."""
        first_seen_in = self._sessions.setdefault(identity, sys.intern(session))
        if len(self._sessions) > REMEMBERED:
            self._sessions.popitem(last=False)
        return first_seen_in != session

    def add_unreadable(self, file: str, line: int, reason: str) -> None:
        self.unreadable += 1
        self._remember(self.unreadable_lines, {"file": file, "line": line, "reason": reason})

    def as_json(self) -> dict[str, Any]:
        return {
            "total": self.total,
            "endings": dict(self.endings.most_common()),
            "flags": dict(self.flags.most_common()),
            "problems": self.problems,
            "unreadable": self.unreadable,
            "unreadable_lines": self.unreadable_lines,
            "unanswered": len(self.unanswered),
            "warnings": self.warnings,
            "notes": list(self.notes),
            "choices": [each.as_json() for each in self.shown],
        }

    def _remember(self, kept: list[Any], item: Any) -> None:
        if len(kept) < self.keep:
            kept.append(item)


Requests = dict[str | None, SentRequest]
"""By `custom_id`. The request under None stands for every response."""

REQUEST_HINT = "--request takes one request body as JSON, or the input file of a batch."
RESPONSE_FIELDS = {"choices", "output", "response", "stop_reason"}


@dataclass(frozen=True)
class OutsideEvidence:
    """What is known of the server and the requests, which a file of responses may lack."""

    server: EngineSettings = field(default_factory=EngineSettings)
    requests: Requests = field(default_factory=dict)
    budget_for: Callable[[SentRequest], int | None] = lambda request: request.budget
    closing_words: str | None = None
    """What the server forces before the end marker, if that is known."""


def explain_all(
    name: str, found: Iterable[Found], evidence: OutsideEvidence, summary: Summary
) -> None:
    before, sent = summary.total + summary.unreadable, evidence.requests
    may_be_empty = False
    for exchange in found:
        if isinstance(exchange, Caveat):
            may_be_empty |= exchange.if_empty
            if exchange.fails:
                summary.unfinished[f"{name}: {exchange.text}"] = None
            elif not exchange.if_empty or summary.total + summary.unreadable == before:
                summary.notes[exchange.text] = None
            continue
        if isinstance(exchange, Unreadable):
            summary.add_unreadable(name, exchange.line, exchange.reason)
            continue
        if exchange.identity and summary.has_counted(*exchange.identity):
            continue
        summary.unanswered.discard(exchange.custom_id)
        request = exchange.request or sent.get(exchange.custom_id) or sent.get(None)
        budget = evidence.budget_for(request) if request else None
        for choice in exchange.choices:
            index = choice.index if len(exchange.choices) > 1 else None
            verdict = judge(choice, request, evidence.server, budget, evidence.closing_words)
            summary.add(ExplainedChoice(name, exchange.line, exchange.custom_id, index, verdict))
    if summary.total + summary.unreadable == before and not may_be_empty:
        summary.add_unreadable(name, 1, "it is empty")


def read_requests(name: str, file: TextIO) -> Requests:
    requests: Requests = {}
    for document in read_documents(file):
        try:
            if isinstance(document, Unreadable):
                raise Unrecognised(document.reason)
            _add_request(requests, mapping(document.value))
        except Unrecognised as error:
            raise BadInput(f"{name}:{document.line}: {error}.", REQUEST_HINT) from None
    if not requests:
        raise BadInput(f"{name} holds no request.", REQUEST_HINT)
    return requests


def _add_request(requests: Requests, value: Json) -> None:
    custom_id = str(value["custom_id"]) if "custom_id" in value else None
    body = mapping(value.get("body") or value.get("request") or value.get("params")) or value
    if RESPONSE_FIELDS & body.keys():
        raise Unrecognised("this is a response, not a request")
    if custom_id in requests:
        raise Unrecognised("several requests need a custom_id each, to match them to responses")
    requests[custom_id] = read_request(body)

"""Explain files of responses, with whatever is known about their requests and their server."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TextIO

from modelctl.errors import BadInput
from modelctl.explain.documents import Unreadable, read_documents
from modelctl.explain.exchanges import Exchange, Found, read_file
from modelctl.explain.judge import judge
from modelctl.explain.readers.base import Caveat
from modelctl.explain.request import Request, read_request
from modelctl.explain.summary import Explained, Summary
from modelctl.explain.values import Json, Unrecognised, mapping
from modelctl.records.in_effect import InEffect

Requests = dict[str | None, Request]
"""By `custom_id`. The request under None stands for every response."""

REQUEST_HINT = "--request takes one request body as JSON, or the input file of a batch."
RESPONSE_FIELDS = {"choices", "output", "response", "stop_reason"}


@dataclass(frozen=True)
class Evidence:
    """What a file of responses may lack."""

    server: InEffect = field(default_factory=InEffect)
    requests: Requests = field(default_factory=dict)
    budget_for: Callable[[Request], int | None] = lambda request: request.budget
    closing_words: str | None = None
    """As in `Case`."""

    def request_for(self, exchange: Exchange) -> Request | None:
        return exchange.request or self.requests.get(exchange.custom_id) or self.requests.get(None)


def explain_file(name: str, file: TextIO, evidence: Evidence, summary: Summary) -> None:
    explain_all(name, read_file(name, file), evidence, summary)


def explain_all(name: str, found: Iterable[Found], evidence: Evidence, summary: Summary) -> None:
    before = summary.total + summary.unreadable
    for exchange in found:
        if isinstance(exchange, Caveat):
            if exchange.fails:
                summary.unfinished.append(f"{name}: {exchange.text}")
            else:
                summary.notes[exchange.text] = None
            continue
        if isinstance(exchange, Unreadable):
            summary.add_unreadable(name, exchange.line, exchange.reason)
            continue
        summary.unanswered.discard(exchange.custom_id)
        request = evidence.request_for(exchange)
        budget = evidence.budget_for(request) if request else None
        for choice in exchange.choices:
            index = choice.index if len(exchange.choices) > 1 else None
            verdict = judge(choice, request, evidence.server, budget, evidence.closing_words)
            summary.add(Explained(name, exchange.line, exchange.custom_id, index, verdict))
    if summary.total + summary.unreadable == before:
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

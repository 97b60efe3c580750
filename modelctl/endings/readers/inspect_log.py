"""Read an Inspect log: every response of the model under test, in each sample and epoch."""

from collections.abc import Iterable, Iterator
from typing import Any

from modelctl.endings.choice import Choice
from modelctl.endings.documents import Document, Unreadable
from modelctl.endings.long_json import Cursor
from modelctl.endings.readers.base import Caveat, Exchange
from modelctl.endings.readers.model_output import read_model_output
from modelctl.endings.request import Request, read_request
from modelctl.endings.shapes import read_response
from modelctl.endings.values import Json, Unrecognised, integer, mapping, objects, quoted, text

ATTACHMENT = "attachment://"
COUNTED_IN_TURNS = ("message", "turn")


def recognises(value: Json) -> bool:
    return "eval" in value and "version" in value


def read(line: int, log: Json) -> Iterator[Exchange | Unreadable | Caveat]:
    return read_log(log, (Document(line, sample) for sample in objects(log.get("samples"))))


def read_json(cursor: Cursor) -> Iterator[Exchange | Unreadable | Caveat]:
    """Read a log in the JSON format a sample at a time."""
    header: Json = {}

    def samples() -> Iterator[Document]:
        for key in cursor.members():
            if key in ("samples", "reductions") and cursor.peek() == "[":
                yield from (each for each in cursor.items() if key == "samples")
            else:
                header[str(key)] = cursor.value()

    return read_log(header, samples())


def read_log(
    header: Json, samples: Iterable[Document | Unreadable]
) -> Iterator[Exchange | Unreadable | Caveat]:
    logged = 0
    for sample in samples:
        logged += 1
        if isinstance(sample, Unreadable):
            yield sample
            continue
        try:
            yield from _read_sample(sample.line, mapping(sample.value), header)
        except (Unrecognised, RecursionError) as error:
            yield Unreadable(sample.line, str(error))
    status, results = header.get("status", "started"), mapping(header.get("results"))
    completed = integer(results.get("completed_samples")) or 0
    if not logged:
        why = text(mapping(header.get("error")).get("message"))
        yield Unreadable(1, f"the log holds no samples{f': {quoted(why, 240)}' if why else ''}")
    elif status != "success":
        yield Caveat(f"The run did not finish: its status is {quoted(status)}.", fails=True)
    elif logged < completed and not results.get("early_stopping"):
        yield Caveat(f"The log holds {logged:,} of the run's {completed:,} samples.", fails=True)


def _read_sample(line: int, sample: Json, header: Json) -> Iterator[Exchange]:
    epoch = integer(sample.get("epoch")) or 1
    name = f"sample {sample.get('id')}" + (f", epoch {epoch}" if epoch > 1 else "")
    attachments = mapping(sample.get("attachments"))
    events = list(_model_events(sample)) or [
        {"output": sample.get("output"), "config": mapping(header.get("plan")).get("config")}
    ]
    last: list[Choice] = []
    for event in events:
        output = mapping(_resolved(event.get("output"), attachments))
        if choices := read_model_output(output):
            _refine(choices, mapping(mapping(event.get("call")).get("response")))
            yield Exchange(line, last := choices, _request(event), name)
    if failure := _failure(sample, last):
        yield Exchange(line, [failure], custom_id=name)


def _model_events(sample: Json) -> Iterator[Json]:
    """The solver's calls. A failed one is left out: it was retried, or it failed the sample."""
    for event in objects(sample.get("events")):
        kind = event.get("event")
        if kind in ("span_begin", "step") and event.get("type") == "scorers":
            return
        failed = event.get("error") or event.get("pending")
        if kind == "model" and not failed and event.get("origin") != "scorer":
            yield event


def _failure(sample: Json, last: list[Choice]) -> Choice | None:
    """What ended the sample, if its last response did not."""
    if error := mapping(sample.get("error")):
        told = last and last[0].finish == "error"
        return None if told else Choice(finish="error", error=text(error.get("message")))
    limit = mapping(sample.get("limit"))
    kind, finish = limit.get("type"), last[0].finish if last else None
    accounted_for = (finish == "stop" and kind in COUNTED_IN_TURNS) or finish == kind == "context"
    if limit and not accounted_for:
        signal = f"Inspect ended the sample at its {quoted(kind)} limit"
        return Choice(finish="abort", signal=signal, fix="Raise that limit in the task.")
    return None if last else Choice(finish="error", error="the sample holds no output")


def _refine(choices: list[Choice], response: Json) -> None:
    """Take the endings from the server's own response, which Inspect keeps for some calls."""
    raw = objects(response.get("choices"))
    if len(raw) == len(choices) and all(each.get("finish_reason") for each in raw):
        for choice, exact in zip(choices, read_response(response), strict=True):
            choice.finish, choice.signal = exact.finish, exact.signal
            choice.stop, choice.reports_stop = exact.stop, exact.reports_stop


def _request(event: Json) -> Request:
    config = mapping(event.get("config"))
    sent = mapping(mapping(event.get("call")).get("request"))
    # Inspect's own tool names may differ from those that it sent, and its calls go by its own.
    tools = {"tools": event.get("tools"), "tool_choice": event.get("tool_choice")}
    return read_request(config | {"stop": config.get("stop_seqs")} | sent | tools)


def _resolved(value: Any, attachments: Json) -> Any:
    """Put back the long strings, which a sample stores once and refers to by hash."""
    if not attachments:
        return value
    if isinstance(value, dict):
        return {key: _resolved(each, attachments) for key, each in value.items()}
    if isinstance(value, list):
        return [_resolved(each, attachments) for each in value]
    if isinstance(value, str) and value.startswith(ATTACHMENT):
        return attachments.get(value.removeprefix(ATTACHMENT), value)
    return value

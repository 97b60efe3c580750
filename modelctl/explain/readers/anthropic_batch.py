"""Read the results of Anthropic's Message Batches API."""

from collections.abc import Iterator

from modelctl.explain.choice import Choice
from modelctl.explain.readers.base import Exchange
from modelctl.explain.shapes import error_message, read_response
from modelctl.explain.values import Json, mapping, quoted


def recognises(value: Json) -> bool:
    return "custom_id" in value and "result" in value


def read(line: int, entry: Json) -> Iterator[Exchange]:
    result = mapping(entry["result"])
    signal = f"the result is {quoted(result.get('type'))}"
    match result.get("type"):
        case "succeeded":
            choices = read_response(mapping(result.get("message")))
        case "canceled" | "expired":
            choices = [Choice(finish="abort", signal=signal, fix="Send it again.")]
        case _:
            choices = [Choice(finish="error", signal=signal, error=error_message(result))]
    yield Exchange(line, choices, custom_id=str(entry["custom_id"]))

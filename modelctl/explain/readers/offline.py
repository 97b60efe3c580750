"""Read the `RequestOutput` of vLLM's `LLM.generate` and `LLM.chat`, saved as JSON."""

from collections.abc import Iterator

from modelctl.explain import markup
from modelctl.explain.readers.base import Exchange
from modelctl.explain.shapes import read_response
from modelctl.explain.values import Json, Unrecognised, array, objects, text


def recognises(value: Json) -> bool:
    return "outputs" in value and not value.keys().isdisjoint(("request_id", "prompt", "finished"))


def read(line: int, output: Json) -> Iterator[Exchange]:
    if not (outputs := objects(output["outputs"])):
        raise Unrecognised("it has no outputs")
    # A `CompletionOutput` has the same fields as a choice of /v1/completions.
    usage = {"prompt_tokens": len(array(output.get("prompt_token_ids"))) or None}
    choices = read_response({"choices": outputs, "usage": usage})
    if markup.left_open(text(output.get("prompt"))):
        for choice in choices:
            choice.starts_thinking = True
    name = output.get("request_id")
    yield Exchange(line, choices, None, None if name is None else str(name))

"""Read the files in EvalScope's `predictions` folder."""

from collections.abc import Iterator

from modelctl.explain.choice import Choice
from modelctl.explain.readers.base import Exchange
from modelctl.explain.readers.model_output import read_model_output
from modelctl.explain.values import Json, mapping


def recognises(value: Json) -> bool:
    return "model_output" in value and "index" in value


def read(line: int, prediction: Json) -> Iterator[Exchange]:
    choices = read_model_output(mapping(prediction["model_output"]))
    failed = Choice(finish="error", error="the prediction holds no output")
    yield Exchange(line, choices or [failed], custom_id=f"index {prediction['index']}")

"""Read the files in EvalScope's `predictions` folder."""

from collections.abc import Iterator

from modelctl.endings.choice import Choice
from modelctl.endings.readers.base import Exchange
from modelctl.endings.readers.model_output import read_model_output
from modelctl.endings.values import Json, mapping


def recognises(value: Json) -> bool:
    return "model_output" in value and "index" in value


def read(line: int, prediction: Json) -> Iterator[Exchange]:
    choices = read_model_output(mapping(prediction["model_output"]))
    failed = Choice(finish="error", error="the prediction holds no output")
    yield Exchange(line, choices or [failed], custom_id=f"index {prediction['index']}")

"""Read the result of `vllm bench serve --save-detailed`, which holds a list for each field."""

from collections.abc import Iterator
from itertools import zip_longest

from modelctl.explain.choice import NOT_KEPT, Choice
from modelctl.explain.readers.base import Caveat, Exchange, keeps_no_finish_reason
from modelctl.explain.values import Json, Unrecognised, array, integer, text

COLUMNS = ("generated_texts", "errors", "input_lens", "output_lens")


def recognises(value: Json) -> bool:
    return "generated_texts" in value or ("request_throughput" in value and "completed" in value)


def read(line: int, result: Json) -> Iterator[Exchange | Caveat]:
    if "generated_texts" not in result:
        raise Unrecognised("this result holds no responses; run the benchmark with --save-detailed")
    yield keeps_no_finish_reason("`vllm bench serve`")
    rows = zip_longest(*(array(result.get(column)) for column in COLUMNS))
    for number, (generated, error, prompt_tokens, output_tokens) in enumerate(rows):
        choice = Choice(
            api="completions" if result.get("backend") in ("openai", "vllm") else "chat",
            finish="error" if error else NOT_KEPT,
            signal="the benchmark keeps no finish reason",
            error=text(error).strip().rpartition("\n")[2] or None,  # It may be a traceback.
            content=text(generated),
            prompt_tokens=integer(prompt_tokens),
            output_tokens=integer(output_tokens),
        )
        yield Exchange(line, [choice], custom_id=f"request {number}")

"""Read the samples that lm-evaluation-harness saves with `--log_samples`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from modelctl.explain.choice import (
    NOT_KEPT,
    SCORED,
    Caveat,
    Choice,
    Exchange,
    keeps_no_finish_reason,
)
from modelctl.explain.request import SentRequest, read_request
from modelctl.explain.values import Json, Unrecognised, array, integer, mapping, objects, text

CAVEAT = keeps_no_finish_reason("lm-evaluation-harness")


class LmEvalSamples:
    """The samples of one file, which lists every response again for each of the task's filters."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._first_filter: dict[int, int] = {}

    @staticmethod
    def recognises(value: Json) -> bool:
        return value.keys() >= {"resps", "doc_id"} or value.keys() >= {"configs", "samples"}

    def read(self, line: int, value: Json) -> Iterator[Exchange | Caveat]:
        """Read a sample, or the result of `simple_evaluate`, which holds them by task."""
        tasks = [[value]] if "resps" in value else mapping(value["samples"]).values()
        for samples in tasks:
            for sample in objects(samples):
                yield from self._read_sample(line, sample)

    def _read_sample(self, line: int, sample: Json) -> Iterator[Exchange | Caveat]:
        identity = [sample.get(key) for key in ("doc_id", "doc_hash", "prompt_hash", "resps")]
        its_filter = hash(text(sample.get("filter")))
        if self._first_filter.setdefault(hash(repr(identity)), its_filter) != its_filter:
            return
        if not (responses := array(sample.get("resps"))):
            raise Unrecognised("the sample has no responses")
        arguments, name = _arguments(sample.get("arguments")), f"doc {sample.get('doc_id')}"
        for number, repeats in enumerate(responses):
            asked = arguments[number] if number < len(arguments) else []
            repeats = [repeats] if isinstance(repeats, str) else array(repeats) or [""]
            # A log-likelihood comes back as a pair, and a rolling one is asked with a text alone.
            if len(asked) == 1 or isinstance(repeats[0], list):
                yield Exchange(line, [Choice(api="completions", finish=SCORED)], custom_id=name)
                continue
            yield CAVEAT
            prompt, settings, *_ = *asked, None, None
            choices = [_choice(index, each, prompt) for index, each in enumerate(repeats)]
            yield Exchange(line, choices, self._request(prompt, mapping(settings)), name)

    def _request(self, prompt: Any, settings: Json) -> SentRequest:
        request = read_request(settings | {"stop": settings.get("until"), "prompt": prompt})
        if limit := integer(settings.get("max_gen_toks")):
            request.max_tokens, request.limit_field = limit, "max_gen_toks"
        if self._strips_thinking:
            request.prompts = ()
        return request

    @cached_property
    def _strips_thinking(self) -> bool:
        """Whether the run had a `think_end_token`, which only its results file says."""
        date = self._path.name.rpartition("_")[2].partition(".jsonl")[0]
        with suppress(OSError, ValueError, KeyError, TypeError):
            results = json.loads((self._path.parent / f"results_{date}.json").read_bytes())
            return "think_end_token" in results["config"]["model_args"]
        return False


def _arguments(saved: Any) -> list[list[Any]]:
    """List each request's arguments, which the harness saves under numbered keys."""
    return [_numbered(each, "arg") for each in _numbered(saved, "gen_args")]


def _numbered(value: Any, prefix: str) -> list[Any]:
    if isinstance(value, dict):
        return [value.get(f"{prefix}_{number}") for number in range(len(value))]
    return array(value)


def _choice(index: int, response: Any, prompt: Any) -> Choice:
    return Choice(
        api="completions" if isinstance(prompt, str) else "chat",
        index=index,
        finish=NOT_KEPT,
        signal="the harness keeps no finish reason",
        content=text(response),
    )

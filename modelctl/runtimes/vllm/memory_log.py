"""Read the memory figures from vLLM's start-up log."""

import re
from typing import NamedTuple

GIB = 2**30
_SIZE = r"(-?\d{1,6}(?:\.\d+)?) GiB"
_CAPACITY = re.compile(
    r"KV cache size: ([\d,]{1,20}) tokens.{0,300}?"
    r"Maximum concurrency for ([\d,]{1,20}) tokens per request: (\d{1,9}\.\d+)x",
    re.DOTALL,
)


class LoggedMemory(NamedTuple):
    """The figures of one start. With several workers, each is from the one with least room."""

    weights: int | None
    profiled_cache: int | None
    """Provisional, if the cache is measured again after warm-up."""
    measured_cache: int | None
    requests: dict[int, float]
    """How many full-length requests the cache holds, by that length."""
    compiled: bool | None
    """None if the log shows neither a compile nor a load from the compile cache."""


def read_memory(log: str) -> LoggedMemory:
    def sizes(pattern: str) -> list[int]:
        return [int(float(gib) * GIB) for gib in re.findall(pattern, log)]

    requests: dict[int, float] = {}
    for found in _CAPACITY.findall(log):
        tokens, context, rounded = (float(number.replace(",", "") or 0) for number in found)
        # Older releases understate the tokens of a hybrid. Otherwise they are the finer figure.
        exact = tokens / context if context and abs(tokens / context - rounded) < 0.006 else rounded
        requests[int(context)] = min(exact, requests.get(int(context), exact))
    compiled = "Compiling a graph for" in log
    return LoggedMemory(
        weights=max(sizes(f"Model loading took {_SIZE}"), default=None),
        profiled_cache=min(sizes(f"Available KV cache memory: {_SIZE}"), default=None),
        measured_cache=min(sizes(rf"KV cache blocks \({_SIZE}\) fit within"), default=None),
        requests=requests,
        compiled=compiled if compiled or "Directly load" in log else None,
    )

"""What a reader hands over."""

from dataclasses import dataclass

from modelctl.explain.choice import Choice
from modelctl.explain.request import Request


@dataclass(slots=True)
class Exchange:
    line: int
    choices: list[Choice]
    request: Request | None = None
    custom_id: str | None = None


@dataclass(frozen=True)
class Caveat:
    """Something that holds for a whole file."""

    text: str
    fails: bool = False


def keeps_no_finish_reason(tool: str) -> Caveat:
    return Caveat(
        f"{tool} keeps no finish reason, so an answer that was cut part-way cannot be told from "
        "a whole one here. `modelctl exec -- COMMAND` can tell."
    )

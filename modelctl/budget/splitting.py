"""Telling reasoning from the answer by a pair of markers, in text that may still be arriving."""

from typing import NamedTuple


class Split(NamedTuple):
    reasoning: str = ""
    answer: str | None = None
    """None until reasoning has ended."""


def split(
    text: str, start: str, end: str, *, opened: bool, finished: bool, lead: str = ""
) -> Split:
    """What is certain so far. As `text` grows, each part only grows.

    Unless the prompt has `opened` reasoning, it counts only if the text begins with it. `lead` is
    markup that may stand before the answer, and is dropped.
    """
    bare = text.lstrip()
    if bare.startswith(start):
        text = bare.removeprefix(start)
    elif not finished and (start.startswith(bare) or end.startswith(bare)):
        return Split()
    elif not opened:
        return Split("", bare.removeprefix(end) if bare.startswith(end) else text)
    reasoning, has_ended, answer = text.partition(end)
    if has_ended:
        if lead and not finished and lead.startswith(answer.lstrip()):
            return Split(reasoning)
        has_lead = lead and answer.lstrip().startswith(lead)
        return Split(reasoning, answer.lstrip().removeprefix(lead) if has_lead else answer)
    begun = (length for length in range(len(end) - 1, 0, -1) if text.endswith(end[:length]))
    return Split(text if finished else text[: len(text) - next(begun, 0)])

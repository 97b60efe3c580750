"""Finding the variable that turns a template's thinking on and off, and the efforts it takes."""

import re
from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import Any

from modelctl.budget.format import Switch
from modelctl.budget.policy import EFFORTS
from modelctl.budget.template.conversations import Conversations
from modelctl.budget.template.tags import (
    ABOUT_THINKING,
    TAG,
    are_mirrored,
    described_pair,
    is_closing,
)

_NO_THINK = "no_think"
_WORDS = [("enabled", "disabled"), ("on", "off"), ("thinking", "chat"), (True, False)]
_LEVELS = [("high", _NO_THINK), ("high", "none"), ("high", "off")]
_USUAL = ("enable_thinking", "thinking")
_NOT_A_SWITCH = re.compile(r"^(messages|tools|documents|add_generation_prompt)$|_token$|content$")
_MOST_NAMES, _MOST_VALUES = 40, 4


def find_switch(probes: Conversations) -> Switch | None:
    """Find the variable that changes the tags after the question, or else any of the prompt.

    One that only chooses between other tags, such as speech and text, is no switch of thinking.
    Nor is one that is printed, since its tags are then the probe's own words.
    """
    default, weaker = probes.prompt(), None
    for name, on, off in _candidates(probes):
        with_on, with_off = probes.prompt({name: on}), probes.prompt({name: off})
        if not with_on or not with_off or with_on == with_off or probes.prints(name):
            continue
        tags_on, tags_off = (TAG.findall(probes.ending({name: value})) for value in (on, off))
        if len(tags_on) >= len(tags_off) and _ends_closed(tags_on) and not _ends_closed(tags_off):
            # As with `no_thinking`.
            on, off, with_on, with_off = off, on, with_off, with_on
            tags_on, tags_off = tags_off, tags_on
        switch = Switch(name, on, off, on_by_default=default != with_off)
        is_telling = ABOUT_THINKING.search(" ".join({name, *set(tags_on) ^ set(tags_off)}))
        if tags_on != tags_off and (is_telling or _ends_closed(tags_off)):
            return switch
        if name in _USUAL or (described_pair(with_on) and not described_pair(with_off)):
            weaker = weaker or switch
    return weaker


def rejected_efforts(probes: Conversations) -> dict[str, str]:
    """Map each effort that the template raises on to the nearest that it takes."""

    def takes(effort: str) -> bool:
        # As vLLM does, which also derives enable_thinking from the effort.
        return bool(
            probes.prompt({"reasoning_effort": effort, "enable_thinking": effort != "none"})
        )

    taken = [effort for effort in EFFORTS[1:] if takes(effort)]
    if not taken:
        return {}
    # A low effort may open reasoning with other markers, at which no budget would act.
    levels = [effort for effort in taken if _tags_at(probes, effort) == _tags_at(probes, taken[-1])]
    renamed = {effort: _nearest(effort, levels) for effort in EFFORTS if not takes(effort)}
    return renamed | ({"none": _NO_THINK} if "none" in renamed and takes(_NO_THINK) else {})


def efforts_with_other_markers(probes: Conversations, start: str) -> dict[str, str]:
    """Map each effort that opens reasoning with another tag to the nearest that uses `start`."""
    tags = {effort: _tags_at(probes, effort) for effort in EFFORTS[1:]}
    opened = {effort: each[-1] for effort, each in tags.items() if each and not _ends_closed(each)}
    usual = [effort for effort, tag in opened.items() if tag == start]
    return {
        effort: _nearest(effort, usual)
        for effort, tag in opened.items()
        if usual and tag != start and ABOUT_THINKING.search(tag)
    }


def _tags_at(probes: Conversations, effort: str) -> list[str]:
    return TAG.findall(probes.ending({"reasoning_effort": effort, "enable_thinking": True}))


def _candidates(probes: Conversations) -> Iterator[tuple[str, Any, Any]]:
    template = probes.template
    telling = [name for name in template.names if ABOUT_THINKING.search(name)]
    names = sorted(
        {*telling, *template.inputs}, key=lambda n: (n not in _USUAL, n not in telling, n)
    )
    for name in [name for name in names if not _NOT_A_SWITCH.search(name)][:_MOST_NAMES]:
        values = [(-1, 0)] if "budget" in name else _LEVELS if "effort" in name else _WORDS
        own = [*dict.fromkeys(template.compared.get(name, []))][:_MOST_VALUES]
        yield from ((name, on, off) for on, off in (*values, *combinations([*own, ""], 2)))


def _ends_closed(tags: list[str]) -> bool:
    """Whether a prompt's tags end in an end marker, or in an empty block and what follows it."""
    blocks = (a for a, b in pairwise(tags) if are_mirrored(a, b) and not is_closing(a))
    return any(blocks) or any(map(is_closing, tags[-1:]))


def _nearest(effort: str, accepted: list[str]) -> str:
    """Pick the closest effort, the higher in a tie. The budget still follows the one asked."""
    rank = EFFORTS.index
    return min(reversed(accepted), key=lambda other: abs(rank(other) - rank(effort)))

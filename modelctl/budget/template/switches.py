"""Finding the variable that turns a template's thinking on and off, and the efforts it takes."""

import re
from collections.abc import Iterator
from typing import Any

from modelctl.budget.format import Switch
from modelctl.budget.policy import EFFORTS
from modelctl.budget.template.conversations import Conversations
from modelctl.budget.template.tags import ABOUT_THINKING, TAG

_NO_THINK = "no_think"
_WORDS = [("enabled", "disabled"), ("on", "off"), ("thinking", "chat"), (True, False)]
_LEVELS = [("high", _NO_THINK), ("high", "none"), ("high", "off")]
_USUAL = ("enable_thinking", "thinking")
_NOT_A_SWITCH = re.compile(r"^(messages|tools|documents|add_generation_prompt)$|_token$|content$")
_MOST_NAMES = 40


def find_switch(probes: Conversations) -> Switch | None:
    """A variable that changes the tags after the question or, failing that, any of the prompt."""
    default, weaker = probes.prompt(), None
    for name, on, off in _candidates(probes):
        with_on, with_off = probes.prompt({name: on}), probes.prompt({name: off})
        if not with_on or not with_off or with_on == with_off:
            continue
        tags_on, tags_off = (TAG.findall(probes.ending({name: value})) for value in (on, off))
        if len(tags_on) > len(tags_off) and "/" in tags_on[-1]:
            on, off, with_off = off, on, with_on  # as with `no_thinking`
        switch = Switch(name, on, off, on_by_default=default != with_off)
        if tags_on != tags_off:
            return switch
        if name in _USUAL:
            weaker = weaker or switch
    return weaker


def rejected_efforts(probes: Conversations) -> dict[str, str]:
    """Each effort that the template raises on -> the nearest that it takes."""

    def takes(effort: str) -> bool:
        # As vLLM does, which also derives enable_thinking from the effort.
        return bool(
            probes.prompt({"reasoning_effort": effort, "enable_thinking": effort != "none"})
        )

    levels = [effort for effort in EFFORTS[1:] if takes(effort)]
    if not levels:
        return {}
    renamed = {effort: _nearest(effort, levels) for effort in EFFORTS if not takes(effort)}
    return renamed | ({"none": _NO_THINK} if "none" in renamed and takes(_NO_THINK) else {})


def _candidates(probes: Conversations) -> Iterator[tuple[str, Any, Any]]:
    template = probes.template
    telling = [name for name in template.names if ABOUT_THINKING.search(name)]
    names = sorted(
        {*telling, *template.inputs}, key=lambda n: (n not in _USUAL, n not in telling, n)
    )
    for name in [name for name in names if not _NOT_A_SWITCH.search(name)][:_MOST_NAMES]:
        values = [(-1, 0)] if "budget" in name else _LEVELS if "effort" in name else _WORDS
        yield from ((name, on, off) for on, off in values)


def _nearest(effort: str, accepted: list[str]) -> str:
    """A tie goes to the higher one: the budget still follows the effort that was asked."""
    rank = EFFORTS.index
    return min(reversed(accepted), key=lambda other: abs(rank(other) - rank(effort)))

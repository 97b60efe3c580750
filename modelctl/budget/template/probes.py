"""From a template's renderings to its markers, and to what it writes after reasoning.

Markers that a probe puts into a message prove nothing, since most templates copy them through.
"""

from typing import NamedTuple

from modelctl.budget.template import Reading, tags
from modelctl.budget.template.conversations import (
    ANSWER,
    QUESTION,
    THOUGHT,
    Conversations,
    Variables,
)
from modelctl.budget.template.sandbox import Template
from modelctl.budget.template.switches import find_switch, rejected_efforts
from modelctl.budget.template.tags import TAG, Pair


class Found(NamedTuple):
    pair: Pair
    forced: str | None = None
    lead: str = ""


def read(template: Template) -> Reading:
    probes = Conversations(template)
    switch = find_switch(probes)
    on = {switch.name: switch.on} if switch else {}
    ending = probes.ending(on)
    ending_when_off = (
        probes.ending({switch.name: switch.off}) if switch else probes.ending(system="/no_think")
    )
    in_prompt = (
        _by_switching(ending, ending_when_off)
        or _left_open(probes, ending, on)
        or _described(probes.prompt(on))
    )
    found = _in_finished_turn(probes, ending, on) or in_prompt or _empty_block(probes, on)
    efforts = rejected_efforts(probes)
    if found is None:
        return Reading(header=ending, switch=switch, efforts=efforts)
    start, end = found.pair
    return Reading(
        start,
        end,
        found.forced,
        header=ending.rpartition(start)[0] if start in ending else ending,
        lead=found.lead,
        switch=switch,
        prompted=bool(in_prompt or switch),
        efforts=efforts,
    )


def _in_finished_turn(probes: Conversations, ending: str, on: Variables) -> Found | None:
    call = next(probes.calling(on), None)
    for turn in probes.answered(on):
        if pair := _pair_around(probes, *turn, ending, on):
            forced = _until_a_choice(turn.after, pair, ending, call and call.after)
            return Found(pair, forced, lead=turn.after.partition(pair.end)[2].strip())
    # Some templates keep reasoning only in a turn that calls a tool.
    if call and (pair := tags.mirrored_pair(*call)):
        thought_end, _, rest = call.after.partition(pair.end)
        return Found(pair, thought_end + pair.end + rest.removesuffix(rest.lstrip()))
    return None


def _pair_around(
    probes: Conversations, before: str, after: str, ending: str, on: Variables
) -> Pair | None:
    if pair := tags.mirrored_pair(before, after):
        return pair
    is_opened = ending.rstrip() == before.rstrip()
    header = probes.before_answer(on, last=False) if is_opened else ending
    return tags.any_pair(before.removeprefix(tags.shared_beginning(before, header)), after)


def _until_a_choice(between: str, pair: Pair, ending: str, before_call: str | None) -> str:
    """Cut the text where it begins to name a channel or recipient, which the model must choose."""
    thought_end, end, rest = between.partition(pair.end)
    last_tag = [*TAG.finditer(ending)][-1:]
    header = ending[last_tag[0].start() :].rstrip() if last_tag else ""
    if header and header in rest and pair.start not in ending:
        rest = rest.partition(header)[0] + header
    elif before_call and end in before_call:
        shared = tags.shared_beginning(rest, before_call.partition(end)[2])
        rest = shared if rest.removeprefix(shared).strip() else rest
    return thought_end + end + rest


def _by_switching(ending: str, ending_when_off: str) -> Found | None:
    """With thinking off, a prompt ends in an empty block, or in the end marker alone."""
    shared = tags.shared_beginning(ending, ending_when_off)
    opened, closed = (TAG.findall(text.removeprefix(shared)) for text in (ending, ending_when_off))
    if not closed:
        return None
    earlier = [*TAG.findall(shared)[-1:], *opened, *closed]
    pairs = (Pair(a, b) for b in reversed(closed) for a in earlier if tags.are_mirrored(a, b))
    pair = next(pairs, None)
    if pair is None and len(opened + closed) == 2 and opened != closed:
        pair = Pair(*opened, *closed)
    return pair and Found(pair, _end_of_block(ending_when_off, pair))


def _end_of_block(text: str, pair: Pair) -> str:
    """An empty block holds the white space of both sides of a thought. Half is the end's."""
    inside, _, after = text.rpartition(pair.end)
    space = inside.removeprefix(inside.rstrip())
    return space[(len(space) + 1) // 2 :] + pair.end + after


def _left_open(probes: Conversations, ending: str, on: Variables) -> Found | None:
    """A prompt that ends in a tag about thinking, or in one whose text later turns drop."""
    last = [*TAG.findall(ending)][-1:]
    if not last or not ending.rstrip().endswith(last[0]) or "/" in last[0]:
        return None
    pair = Pair(last[0], tags.closing(last[0]))
    earlier = probes.before_answer(on, last=False, text=f"{pair.start}{THOUGHT}{pair.end}{ANSWER}")
    is_dropped = bool(earlier) and THOUGHT not in earlier
    return Found(pair) if is_dropped or tags.ABOUT_THINKING.search(pair.start) else None


def _described(prompt: str) -> Found | None:
    pair = tags.described_pair(prompt.rpartition(QUESTION)[0])
    return pair and Found(pair)


def _empty_block(probes: Conversations, on: Variables) -> Found | None:
    """A finished turn that was given no reasoning, and still has a place for it."""
    text = probes.before_answer(on, last=True)
    pair = tags.described_pair(text)
    return pair and Found(pair, _end_of_block(text, pair))

"""What a template's renderings show: its markers, the text after reasoning, and its tool calls.

Markers that a probe puts into a message prove nothing, since most templates copy them through.
"""

import json
import re
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from modelctl.budget.template import ARGUMENT, FUNCTION, TOOL, VALUE, TemplateFacts, ToolUse, tags
from modelctl.budget.template.conversations import (
    ANSWER,
    QUESTION,
    THOUGHT,
    Conversations,
    Template,
    Variables,
)
from modelctl.budget.template.switches import (
    efforts_with_other_markers,
    find_switch,
    rejected_efforts,
)
from modelctl.budget.template.tags import TAG, Pair

_LONGEST_HEADER = 1024
_KEEPS_HISTORY = re.compile(r"(keep|preserve|include|clear|drop|strip|truncate).*(think|reason)")

_ID, _RESULT = "call7f123", "Result7f"
"""Mistral's templates insist on an id of nine characters."""
_LONGEST = 20_000


class _Found(NamedTuple):
    pair: Pair
    forced: str | None = None
    lead: str = ""


def read(template: Template) -> TemplateFacts:
    probes = Conversations(template)
    switch = find_switch(probes)
    on = {switch.name: switch.on} if switch else {}
    if switch:
        ending, ending_when_off = probes.ending(on), probes.ending({switch.name: switch.off})
    else:
        ending = probes.ending(system="/think") or probes.ending()
        ending_when_off = probes.ending(system="/no_think")
    in_prompt = (
        _by_switching(ending, ending_when_off)
        or _left_open(probes, ending, on)
        or _described(probes.prompt(on))
    )
    in_turns = (_in_finished_turn(probes, ending, keep | on) for keep in _ways_to_keep(template))
    found = next(filter(None, in_turns), None) or in_prompt or _empty_block(probes, on)
    if found is None and "</think>" in template.literals:
        found = _Found(Pair("<think>", "</think>"))  # Only looked for, to strip past reasoning.
    efforts = rejected_efforts(probes)
    if found is None or (not switch and _is_closed(ending, found.pair)):
        return TemplateFacts(header=ending[-_LONGEST_HEADER:], switch=switch, efforts=efforts)
    start, end = found.pair
    header = ending.rpartition(start)[0] if start in ending else ending
    return TemplateFacts(
        start,
        end,
        found.forced,
        header=header[-_LONGEST_HEADER:],
        lead=found.lead,
        switch=switch,
        prompted=bool(in_prompt or switch),
        efforts=efforts,
        other_markers=efforts_with_other_markers(probes, start),
    )


def _ways_to_keep(template: Template) -> list[dict[str, bool]]:
    """List the variables to try, as some templates render past reasoning only when asked."""
    names = sorted(filter(_KEEPS_HISTORY.search, template.inputs))
    return [{}, *({name: value} for name in names for value in (True, False))]


def _is_closed(ending: str, pair: Pair) -> bool:
    """Whether the prompt ends in an empty block, which leaves the model no place to think."""
    _, opens, rest = ending.rpartition(pair.start)
    return bool(opens) and rest.lstrip().startswith(pair.end)


def _in_finished_turn(probes: Conversations, ending: str, on: Variables) -> _Found | None:
    call = next(probes.calling(on), None)
    for turn in probes.answered(on):
        if pair := _pair_around(probes, *turn, ending, on):
            forced = _until_a_choice(turn.after, pair, ending, call and call.after)
            return _Found(pair, forced, lead=turn.after.partition(pair.end)[2].strip())
    # Some templates keep reasoning only in a turn that calls a tool.
    if call and (pair := tags.mirrored_pair(*call)):
        thought_end, _, rest = call.after.partition(pair.end)
        return _Found(pair, thought_end + pair.end + rest.removesuffix(rest.lstrip()))
    return None


def _pair_around(
    probes: Conversations, before: str, after: str, ending: str, on: Variables
) -> Pair | None:
    without_reasoning = probes.before_answer(on, last=False)
    if before == without_reasoning and ending.startswith(before):
        before = ending  # A finished turn may leave out the start that the prompt wrote.
    is_opened = ending.rstrip() == before.rstrip()
    pair = tags.mirrored_pair(before, after)
    # A tag that the prompt has already written, without opening reasoning, begins every turn.
    if pair and (is_opened or pair.start not in ending or _is_closed(ending, pair)):
        return pair
    header = without_reasoning if is_opened else ending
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


def _by_switching(ending: str, ending_when_off: str) -> _Found | None:
    """Find the markers in a prompt with thinking off: an empty block, or the end alone."""
    shared = tags.shared_beginning(ending, ending_when_off)
    opened, closed = (TAG.findall(text.removeprefix(shared)) for text in (ending, ending_when_off))
    if not closed:
        return None
    earlier = [*TAG.findall(shared)[-1:], *opened, *closed]
    pairs = (Pair(a, b) for b in reversed(closed) for a in earlier if tags.are_mirrored(a, b))
    pair = next(pairs, None)
    if pair is None and len(opened + closed) == 2 and opened != closed:
        pair = None if tags.NOT_THINKING.search(closed[-1]) else Pair(*opened, *closed)
    return pair and _Found(pair, _end_of_block(ending_when_off, pair))


def _end_of_block(text: str, pair: Pair) -> str:
    """Take the forced text from an empty block, half of whose white space is the end's."""
    inside, _, after = text.rpartition(pair.end)
    # Before an end marker that stands alone, white space is only the template's indentation.
    space = inside.removeprefix(inside.rstrip()) if pair.start in inside else ""
    return space[(len(space) + 1) // 2 :] + pair.end + after


def _left_open(probes: Conversations, ending: str, on: Variables) -> _Found | None:
    """Find the markers from a prompt's last tag, if it is about thinking or its text is dropped."""
    last = [*TAG.findall(ending)][-1:]
    if not last or not ending.rstrip().endswith(last[0]) or "/" in last[0]:
        return None
    [start] = last
    written = [*dict.fromkeys(TAG.findall("\n".join(probes.template.literals)))]
    mirrors = [*(tag for tag in written if tags.are_mirrored(start, tag)), tags.closing(start)]
    is_telling = tags.ABOUT_THINKING.search(start) and not tags.NOT_THINKING.search(start)
    for end in [*mirrors, *written] if is_telling else mirrors:
        earlier = probes.before_answer(on, last=False, text=f"{start}{THOUGHT}{end}{ANSWER}")
        if earlier and THOUGHT not in earlier:
            return _Found(Pair(start, end))
    return _Found(Pair(start, mirrors[0])) if is_telling else None


def _described(prompt: str) -> _Found | None:
    pair = tags.described_pair(prompt.rpartition(QUESTION)[0])
    return pair and _Found(pair)


def _empty_block(probes: Conversations, on: Variables) -> _Found | None:
    """Find the markers in a turn that was given no reasoning, and still has a place for it."""
    text = probes.before_answer(on, last=True)
    pair = tags.described_pair(text)
    return pair and _Found(pair, _end_of_block(text, pair))


def read_tool_use(template: Template) -> ToolUse | None:
    """Render a tool and a call. None means that the model is never shown a request's tools."""
    try:
        talk = Conversations(template, {"tools": [TOOL]})
    except MemoryError:
        raise
    except Exception:  # It refuses tools, and may still render everything else.
        return None
    if FUNCTION not in (prompt := talk.prompt()):
        return None
    return ToolUse(prompt[-_LONGEST:], next(_calls(talk), "")[:_LONGEST])


def _calls(talk: Conversations) -> Iterator[str]:
    """Yield the assistant's turn with one call in it, for each way of giving it that renders."""
    arguments = {ARGUMENT: VALUE}
    result = talk.says("tool", _RESULT) | {"tool_call_id": _ID, "name": FUNCTION}
    for sequel, given in product(([], [result]), (arguments, json.dumps(arguments))):
        call = {"id": _ID, "type": "function", "function": {"name": FUNCTION, "arguments": given}}
        turn = talk.says("assistant", "") | {"tool_calls": [call], "reasoning_content": ""}
        text = talk.render([*talk.asking(), turn, *sequel])
        if VALUE in (written := text.rpartition(QUESTION)[2].partition(_RESULT)[0]):
            yield written

"""Counting a choice's thinking while stepping over most of its tokens."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelctl.plugin.recorder_thinking import Thinking, ThinkingReader
from modelctl_kernels.reference import Markers, Phase, Progress


def tokens(text):
    return tuple(text.encode())


MARKERS = Markers(
    starts=(tokens("<t>"),),
    end=tokens("</t>"),
    forced=tokens("Go.</t>\n"),
    tool_calls=(tokens("{"),),
    turn_tokens=frozenset(tokens("|")),
    utf8={ord("^"): 2, ord("~"): -1},
)


def read(prompt, output, budget=None, markers=MARKERS):
    return ThinkingReader(markers).read(tokens(prompt), tokens(output), budget)


@pytest.mark.parametrize(
    ("prompt", "output", "budget", "expected"),
    [
        ("|", "<t>abc</t>ok", None, Thinking(3, False, True, False, 10)),
        ("|<t>\n", "abc{call", None, Thinking(3, False, True, False, 4)),
        ("|<t>", "abcGo.</t>\nok", 3, Thinking(3, True, True, False, 11)),
        ("|<t>", "abc", 3, Thinking(3, False, True, True, 0)),
        ("<t>|", "ok", 0, Thinking()),
    ],
    ids=["markers", "tool-call", "forced-text", "cut-at-the-budget", "an-earlier-turn"],
)
def test_only_thought_is_counted(prompt, output, budget, expected):
    assert read(prompt, output, budget) == expected


def test_a_budget_that_nothing_enforced_ended_nothing():
    assert read("|<t>", "abcdef</t>ok", 3) == Thinking(6, False, True, False, 10)


def test_vllms_kernel_charges_what_the_prompt_thought():
    reader = ThinkingReader(MARKERS)
    counts = [reader.thought_in_prompt(tokens(each)) for each in ("<t>a>b", "<t>a</t>", "a")]
    assert counts == [3, 0, 0]


pieces = st.lists(st.sampled_from(["<t>", "</t>", "{", "|", ">", "<t", "^", "~", "a" * 17]))


@given(pieces, pieces, st.none() | st.integers(0, 60), st.booleans())
def test_it_agrees_with_stepping_through_every_token(prompt, script, budget, recurs):
    markers, prompt = replace(MARKERS, recurs=recurs), tokens("".join(prompt))
    progress, output = Progress(markers, prompt, budget), []
    forced, answer_from, in_markers = False, 0, 0
    for wanted in tokens("".join(script)):
        before = progress.phase
        output.append(progress.decision().forced or wanted)
        progress.advance(output[-1])
        forced |= before is Phase.FORCING
        if progress.phase is not before and progress.phase in (Phase.AFTER, Phase.OFF):
            answer_from = len(output)
            in_markers += 3 * (before is Phase.THINKING and wanted == ord(">"))
    found = ThinkingReader(markers).read(prompt, output, budget)
    assert found.tokens == max(progress.spent - in_markers, 0)
    assert (found.ended_by_budget, found.answer_from) == (forced, answer_from)
    assert found.still_open == (progress.phase in (Phase.THINKING, Phase.FORCING))

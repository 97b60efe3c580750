import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelctl.budget.format import natural_end
from modelctl.budget.vocabulary import forced_tokens, spellings, turn_tokens, utf8_effect


def encode(text):
    """Like real tokenizers, it merges punctuation, and has `=self` whole. A token is its text."""
    return re.findall(r"=self|\w+|[^\w ]+| ", text)


def test_a_marker_is_known_whole_and_in_pieces():
    assert spellings(("to=", "self"), encode) == (("to", "=self"), ("to", "=", "self"))
    assert spellings(("<think>",), encode) == (("<", "think", ">"),)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("</think> So", ("</", "think", ">", " ", "So")),
        ("Done.</think>", ("Done", ".", "</", "think", ">")),
        ("Done", ("Done", "</", "think", ">")),
    ],
)
def test_the_forced_text_always_holds_the_natural_end(text, tokens):
    assert forced_tokens(text, "</think>", encode) == tokens


@pytest.mark.parametrize(
    ("configured", "end"),
    [("Time is up.</plan> So", "</plan>"), ("Done [/PLAN]", "[/PLAN]"), ("<a><b>", "<a><b>")],
)
def test_words_around_ones_own_marker_are_not_part_of_it(configured, end):
    assert natural_end(configured) == end


def test_turns_begin_at_control_tokens_that_are_not_markers():
    added = {"<|im_start|>": 1, "[INST]": 2, "<think>": 3, "\n\n": 4}
    assert turn_tokens(added, [(3,)]) == {1, 2}


@given(st.text(min_size=1), st.sets(st.integers(1, 40)))
def test_utf8_effects_add_up_to_the_bytes_lacking(text, cuts):
    data = text.encode()
    ends = sorted({cut for cut in cuts if cut < len(data)} | {len(data)})
    lacking = 0
    for start, end in zip([0, *ends], ends, strict=False):
        effect = utf8_effect(data[start:end])
        lacking = effect if effect >= 0 else max(lacking + effect, 0)
        assert lacking == len(re.match(rb"[\x80-\xbf]*", data[end:])[0])

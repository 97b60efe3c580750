"""Markers in a vocabulary where they are plain text, and splitting text at them."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelctl.budget.families import Family
from modelctl.budget.format import split
from modelctl.budget.vocabulary import Vocabulary
from modelctl_kernels.reference import Phase, Progress, phase_after_prompt

WORDS = [
    "]~b]",
    ".</",
    ">\n\n",
    " <",
    "</",
    "<th",
    "think",
    "ink",
    ">\n",
    ">A",
    *"<>/.: \nAUaeiorsw",
]
THINK = Family(("<think>",), "</think>", forced="\n</think>\n")


class Tokenizer:
    """Takes the first word that fits, so that markers merge with their neighbours."""

    def __init__(self, added=()):
        self.added = added

    def get_vocab(self):
        return {word: token for token, word in enumerate(WORDS)}

    def get_added_vocab(self):
        return {word: WORDS.index(word) for word in self.added}

    def encode(self, text, add_special_tokens=False):
        return [WORDS.index(word) for word in re.findall("|".join(map(re.escape, WORDS)), text)]

    def decode(self, tokens, skip_special_tokens=False):
        return "".join(WORDS[token] for token in tokens)


encode = Tokenizer().encode


@pytest.mark.parametrize("start", ["<think>", "<think>\n", "<think>\n\n", " <think>A"])
@pytest.mark.parametrize("end", ["</think>", ".</think>\n\n"])
def test_a_marker_is_seen_however_it_merges(start, end):
    progress = Progress(Vocabulary(Tokenizer()).markers(THINK), encode("A:" + start), 9)
    assert progress.phase is Phase.THINKING
    for token in encode("a" + end):
        progress.advance(token)
    assert progress.phase is Phase.AFTER


def test_the_forced_text_is_tokenised_as_in_training_and_merged_starts_are_banned():
    markers = Vocabulary(Tokenizer()).markers(THINK)
    assert list(markers.forced) == encode("\n</think>\n")
    assert tuple(encode("<think>\n")) in markers.reopens


@pytest.mark.parametrize(
    ("added", "header"), [(["]~b]"], "]~b]ai\n"), ([], "\nAsser:")], ids=["token", "plain"]
)
def test_a_quoted_marker_is_in_an_earlier_turn(added, header):
    markers = Vocabulary(Tokenizer(added)).markers(THINK, header)
    for quote in ("Use <think>", "Use <think> or </think>"):
        assert phase_after_prompt(markers, encode(quote + header)) is Phase.BEFORE


@pytest.mark.parametrize(
    ("text", "opened", "expected"),
    [
        ("a</t>b", True, ("a", "b")),
        ("\n<t>a</t>b</t>", False, ("a", "b</t>")),
        ("a</", True, ("a</", None)),
        ("a<t>b", False, ("", "a<t>b")),
        ("</t>b", False, ("", "b")),
        ("<", False, ("", "<")),
        ("a</t>\n<a>b", True, ("a", "b")),
        ("a</t>\n<b", True, ("a", "\n<b")),
    ],
)
def test_splitting(text, opened, expected):
    assert split(text, "<t>", "</t>", opened=opened, finished=True, lead="<a>") == expected


@given(st.lists(st.sampled_from(["<t>", "</t>", "<", "</", "a", "\n"])).map("".join), st.booleans())
def test_a_stream_never_takes_anything_back(text, opened):
    whole = split(text, "<t>", "</t>", opened=opened, finished=True, lead="<a")
    for length in range(len(text) + 1):
        part = split(text[:length], "<t>", "</t>", opened=opened, finished=False, lead="<a")
        assert whole.reasoning.startswith(part.reasoning)
        assert (whole.answer or "").startswith(part.answer or "")

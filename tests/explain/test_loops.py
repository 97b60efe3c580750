"""Thinking that goes round in circles is told from thinking that is only long."""

import random

import pytest

from tests.explain.samples import chat, completion, flags, verdicts

WORDS = ["sum", "term", "so", "prime", "wait", "then", "odd", "root", "check", "holds", "left"]


def prose(words):
    return " ".join(random.Random(words).choices(WORDS, k=words))


EXACT = "Wait, perhaps the boat must go back. But the goat would be left. " * 80
NUMBERED = "".join(
    f"Step {n}: take the goat across, then bring it back again.\n" for n in range(99)
)
VARIED = "".join(f"{prose(40)} Or maybe {WORDS[n % 11]}{WORDS[n // 11]}. " for n in range(50))


@pytest.mark.parametrize("loop", [EXACT, NUMBERED, VARIED, "再想一想这个问题。" * 600])
def test_a_loop_is_named_only_while_it_lasts(loop):
    assert flags(chat(reasoning=prose(2000) + loop)) == {"reasoning-loop"}
    assert "reasoning-loop" in flags(completion(f"<think>{loop}", "length"))
    assert flags(chat(reasoning=loop + prose(2000))) == set()


@pytest.mark.parametrize(
    "thinking",
    [prose(9000), "".join(f"{n} squared is {n * n}, which is no match.\n" for n in range(900))],
    ids=["prose", "arithmetic"],
)
def test_long_work_is_no_loop(thinking):
    assert flags(chat(reasoning=thinking)) == set()


def test_the_advice_is_a_budget_and_not_a_larger_limit():
    [cut] = verdicts(chat("length", reasoning=EXACT, content=None), {"max_tokens": 20})
    assert (cut.ending, cut.fix) == ("max-tokens", None)
    assert "budget" in cut.findings[-1].fix
    assert not verdicts(chat(reasoning=EXACT))[0].is_problem

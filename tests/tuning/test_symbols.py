"""A symbol or a letter that changes an answer is never dropped."""

import pytest

from modelctl.tuning.matching import agree, matches

pytestmark = pytest.mark.slow

WORDINGS = (r"\boxed{%s}", "The answer is %s.", "%s", "So it is $%s$.")


def pairs(table):
    """Read entries of the form `given vs expected`, with semicolons or lines between them."""
    entries = table.strip().replace("\n", ";").split(";")
    return [tuple(entry.strip().split(" vs ")) for entry in entries]


PRODUCTS = pairs(r"""
    4xy vs 4; 4 vs 4xy; 2ab vs 2; 2gh vs 2g; 2mv vs 2mg; 2mgh vs 2mg; 3h vs 3; 3 vs 3h; 6mg vs 6
    1000mg vs 1g; 7kN vs 7; 7m/g vs 7; 7 pq vs 7; 7 m g vs 7; 7 m v vs 7 m; 7 abc vs 7; 7 nRT vs 7
    7 at vs 7; 7R vs 7; 7θ vs 7; 7 log n vs 7; 4th vs 4h
""")
LETTERS = pairs(r"""
    |x| vs x; |A| vs A; ⌊x⌋ vs x; f(x) vs x; A' vs A; A vs A'; A'' vs A'; (A)' vs A
    C# vs C; F# vs F; C vs C#; C++ vs C; C-- vs C; B- vs B; F♯ vs F; B-flat vs B; C sharp vs C
    n! vs n; A! vs A; x% vs x; A† vs A; x squared vs x; -A vs A; ¬p vs p; ~p vs p; !x vs x
    \neg A vs A; \bar{A} vs A; x̄ vs x; negative B vs B; 2 A vs A; 1/A vs A; A + 1 vs A; a - b vs a
    A > 0 vs A; A = 2B vs A; p → q vs p; \Delta H vs H
""")
NUMBERS = pairs(r"""
    6! vs 6; 6! vs 6!!; !6 vs 6; ¬6 vs 6; 6' vs 6; 6‰ vs 6; 6++ vs 6; |-6| vs -6; ⌊6.5⌋ vs 6.5
    ∛8 vs 8; 0.6̅ vs 0.6; 11₂ vs 112; 2ˣ vs 2x; x >= 6 vs 6; x != 6 vs 6; a + 6 vs 6; 6 · x vs 6
    6 mod 4 vs 6; 6 % 4 vs 6
""")
TEXTS_AND_FORMULAS = pairs(r"""
    !true vs true; *ptr vs ptr; #define vs define; .NET vs NET; Cl⁻ vs Cl; a_b vs ab; AB' vs AB
    |ab| vs ab; mc² vs mc; mgh/2 vs mgh; x != ab vs ab; y'=2x vs y=2x; y''=2x vs y'=2x
    A^T B + 1 vs AB + 1
""")
SAME = pairs(r"""
    4yx vs 4xy; 2hg vs 2gh; 2 \cdot g vs 2g; 2mg vs 2mg; |x| vs |x|; A' vs A'; C# vs C#; C++ vs C++
    n! vs n!; 720 vs 6!; f'(x) = 2x vs dy/dx = 2x; 'B' vs B; (B) C# vs B; D - Mars vs D
    \textbf{\text{B}} vs B; 6 m vs 6; 6cm vs 6; 6\text{m} vs 6; 6m/s vs 6; 6m vs 600 cm
    6 grams vs 6g; 6 men vs 6; 6 of them vs 6; 6 prime numbers vs 6; 6th vs 6; +6 vs 6; Huế vs Hue
""")


@pytest.mark.parametrize(("given", "expected"), PRODUCTS + LETTERS + NUMBERS + TEXTS_AND_FORMULAS)
def test_a_changed_answer_is_never_right(given, expected):
    assert not [each for each in WORDINGS if matches(each % given, expected)]


@pytest.mark.parametrize(("given", "expected"), SAME)
def test_the_same_answer_is_right(given, expected):
    assert not [each for each in WORDINGS if not matches(each % given, expected)]


@pytest.mark.parametrize(
    ("response", "expected", "verdict"),
    [
        ("The answer is 6m.", 6, None),
        ("The answer is 7m.", 6, False),
        ("The answer is 6!", 6, None),
        ("The answer is 6!", 720, None),
        (r"\boxed{6!}", 720, True),
        ("The answer is **6**!", 6, True),
        ("She earns $6!", 6, True),
        ("It is Oslo!", "Oslo", True),
    ],
)
def test_what_can_be_read_in_two_ways_is_unjudged(response, expected, verdict):
    assert matches(response, expected) is verdict


def test_the_question_can_show_that_a_letter_is_a_unit():
    assert matches("It is 6m.", 6, "How many metres long is it?")


def test_a_letter_with_a_symbol_can_be_the_text_of_an_option():
    question = "Which runs on .NET?\nA) C#\nB) Go\nC) Perl"
    assert matches("The answer is C#.", "A", question) is True
    assert matches("The answer is C#.", "C", question) is False


@pytest.mark.parametrize(
    ("one", "other"), pairs("4xy vs 4; 2 ab vs 2 cd; 2mv vs 2mg; 6! vs 6; A' vs A; |x| vs x")
)
def test_a_changed_answer_never_agrees(one, other):
    wordings = (*WORDINGS, "After all of this work we get %s.")
    assert not [each for each in wordings if agree(each % one, each % other)]

import json
from pathlib import Path

import pytest

from modelctl.tuning.matching import agree, matches

pytestmark = pytest.mark.slow

RIGHT = [
    ("42", 42),
    ("So we get $\\boxed{42}$. Check: 42 + 1 = 43.", "42"),
    ("\\[ \\boxed{\\frac{1}{2}} \\]", 0.5),
    ("\\boxed{1{,}234}", "1234"),
    ("It costs **$1,234.50** after 3 days.", 1234.5),
    ("**Step 1:** add 3.\n**Step 2**\nThat leaves 9.", 9),
    ("The answer is 6 * 7 = 42.", 42),
    ("The answer is 42 (6 times 7).", 42),
    ("**Answer:** 42\n\nWe multiplied 6 by 7.", 42),
    ("**Final Answer**\n\n42 apples in 2 boxes", 42),
    ("The answer is **42** in 2 steps.", 42),
    ("First 10, then \u22125.", -5),
    ("About 0.333", "1/3"),
    ("25%", "25"),
    ("It is 12 m².", 12),
    ("18", "She sells 9 at $2.\n#### 18"),
    ("0", 0),
    ("B", "b"),
    ("b) Mars", "B"),
    ("A planet that is red is Mars, so (C).", "C"),
    ("I think the answer is A because B is too small.", "A"),
    ("The correct option is **D**. A is wrong.", "D"),
    ("Yes, there is no other divisor.", "yes"),
    ("It has a divisor, so the answer is no.", False),
    ("The capital of Australia is Canberra. It was founded in 1913.", "canberra"),
    ("It is *The Hague*, not Amsterdam.", "the Hague"),
    ("The answer is J. R. R. Tolkien.", "Tolkien"),
    ("\\boxed{x^2 + 1}", "x^2+1"),
    ("答案是42。", 42),
    ("\\boxed{\\dfrac{\\sqrt{5}}{2}}", "\\frac{\\sqrt5}{2}"),
    ("\\boxed{2.5 \\times 10^{3}}", "2.5E+03"),
    ("\\boxed{-1\\frac{3}{4}}", -1.75),
    ("\\boxed{2x = 10}", 10),
    ("It weighs 4\u202f300 kg.", "4 300"),
    ("The chance is 25%.", 0.25),
    ('{"final_answer": 8, "confidence": 0.9}', 8),
    ("15\n\nThat is 45 shared among 3.", 15),
    ("7. That is all.", 7),
    ("To find the answer:\n1. Add 2 and 4.\n2. Halve it.\n\nThat gives 3.", 3),
    ("C) Mars\n\nThe others, A and B, are blue.", "C"),
    ("It is **Oslo**.\n\n- **Bergen** is wetter.", "Oslo"),
]
WRONG = [
    ("", 0),
    ("142", 42),
    ("It is a dollar sign.", "."),
    ("4.2", 42),
    ("-42", 42),
    ("42.5", 42),
    ("I first got 42, but \\boxed{41}", 42),
    ("The answer is not 42.", 42),
    ("The answer is 41, not 42.", 42),
    ("It is 41 or 42.", 42),
    ("A good guess is B.", "A"),
    ("The answer is B. A is tempting.", "A"),
    ("No, although yes is tempting.", "yes"),
    ("It is not Paris.", "Paris"),
    ("Paris or Lyon", "Paris"),
    ("Paris is large. The answer is Lyon.", "Paris"),
    ("\\boxed{2x}", "x"),
    ("\\boxed{x + 1}", "x"),
    ("\\boxed{2\\sqrt{3}}", 2),
    ("\\boxed{2x}", 2),
    ("\\boxed{2\\frac{1}{2}}", 2),
    ("\\boxed{\\frac{\\pi}{2}}", 2),
    ("\\boxed{\\frac{1}{\\sqrt{2}}}", 1),
    ("\\boxed{(2, 7)}", 2),
    ("\\boxed{- 2}", 2),
    ("\\boxed{2 - \\left(\\frac{1}{3}\\right)^n}", 2),
    ("The ratio is 2:7.", 7),
    ("It takes 2-7 days.", 7),
    ("One term is 2, so \\boxed{\\infty}", 2),
    ("It is 0.5%.", "50%"),
    ("There is no way to know.", "no"),
    ("It is **Oslo**.\n\n- **Bergen** is wetter.", "Bergen"),
    ("The answer is twice 12.", 12),
    ("It could be 12.", 12),
    ("She has 46 left. She gave away 14.", 14),
    ("The subtotal is **12**. Adding tax, she pays 13.", 12),
    ("\\boxed{12}\n\nHmm, that ignores the fee. With it the total is 15.", 12),
    ("She buys 3 * 4 = 12 pens.\nThen she gives some", 12),
    ("The answer is minus $\\sqrt{2}$.", "\\sqrt{2}"),
    ("The derivative of $x^2$ is zero here.", "x^2"),
    ("We can exclude B.", "B"),
    ("Yes, it looks prime, but it is 7 * 13.", "yes"),
    ("Paris, Lyon, Nice", "Paris"),
    ("Phobos orbits Mars.", "Mars"),
]


@pytest.mark.parametrize(("response", "expected"), RIGHT)
def test_right_answers(response, expected):
    assert matches(response, expected)


@pytest.mark.parametrize(("response", "expected"), WRONG)
def test_wrong_answers(response, expected):
    assert not matches(response, expected)


@pytest.mark.parametrize("name", ["first", "second", "third", "fourth", "fifth"])
def test_the_labelled_answers(name):
    """A model wrote and labelled these sets, and the rules have since been fitted to them."""
    lines = (Path(__file__).parent / f"answers/{name}.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    judged = [(row, matches(row["response"], row["reference"], row["question"])) for row in rows]
    assert not [row for row, verdict in judged if verdict and not row["right"]]
    missed = [row for row, verdict in judged if row["right"] and not verdict]
    assert len(missed) <= 0.05 * len(rows), missed
    assert len([row for row, verdict in judged if row["right"] and verdict is False]) <= 1
    assert sum(verdict is None for _, verdict in judged) <= 0.2 * len(rows)


@pytest.mark.parametrize(
    "formula",
    [
        "9^{9^{9^{9^{9}}}}",
        "(10^{100})!",
        r"\binom{10^{12}}{10^{11}}",
        "((9^{9999})^{9999})^{9999}",  # Only the limit on CPU time stops this one.
        "(" * 300 + "x" + ")" * 300,
        "x+" * 5000 + "x",
    ],
    ids=lambda formula: formula[:20],
)
def test_a_hostile_formula_is_given_up_on_and_the_next_is_judged(formula):
    assert matches(rf"\boxed{{{formula}}}", r"\sqrt{2}") is None
    assert matches(rf"\boxed{{2 \cdot {len(formula)} x}}", f"{2 * len(formula)}x") is True


def test_a_response_is_never_run_as_code(tmp_path):
    code = f'open("{tmp_path}/ran", "w").write(str(1+1))'
    for response in (code, rf"\boxed{{{code}}}", rf"\boxed{{\text{{{code}}}}}"):
        assert not matches(response, "x+1")
    assert not (tmp_path / "ran").exists()


def test_a_word_of_the_question_is_no_hedge():
    assert matches("It rings 12 times.", 12, "How many times does it ring?")
    assert matches("It is 12 times that.", 12, "How far is it?") is None


def test_a_number_from_the_question_is_not_taken_for_the_answer():
    assert matches("There are 12 apples in the 3 baskets.", 12, "3 baskets hold 4 each. How many?")
    assert matches("Answer: after 5 years it is 600.", 600, "And after five years?")
    assert matches("The answer is 3 pens, with 1 spare.", 3, "3 pupils need a pen. How many?")


@pytest.mark.parametrize(
    ("one", "other", "agrees"),
    [
        ("\\boxed{42}", "That makes 42.", True),
        ("That makes 42.", "That makes 41.", False),
        ("The capital of France is Paris.", "**Paris**", True),
        ("The capital of France is Paris.", "The capital of France is Lyon.", False),
        ("B) Mars", "The answer is B.", True),
        ("", "", None),
        ("\\boxed{\\frac{x+1}{2}}", "It is $x + \\frac{1}{2}$.", False),
        ("\\boxed{2\\sqrt{2}}", "So the side is $\\sqrt{8}$.", True),
        ("It is 5 cm long.", "It is 5 m long.", False),
        ("It takes 2 hours.", "It takes 120 minutes.", True),
        ('{"a": 1, "b": 2}', '{"b":2,"a":1}', True),
        ("ab1cd", "xy1z", False),
        ("That makes 42.\n\nHope that helps!", "It is 42.\n\nLet me know if not.", True),
        ("It is **Oslo**.\n\nIt lies on a fjord.", "That is **Oslo**.\n\nIt is old.", True),
        ("\\boxed{x + 1}", "\\boxed{y + 1}", False),
        ("It leaves at **9:15**.", "It leaves at **9:40**.", False),
        ("Tips:\n1. Sleep well.\n2. Walk.", "Tips:\n1. Stay up late.\n2. Sit.", None),
        ("**Verdict**\n\nThe plan is sound.", "**Verdict**\n\nThe plan is doomed.", None),
        ("```\nmax(a)\n```\n\nIt takes 1 pass.", "```\nmin(a)\n```\n\nIt takes 1 pass.", None),
        ('{"city": "Oslo", "days": 3}', '{"city": "Rome", "days": 3}', False),
    ],
)
def test_agreement(one, other, agrees):
    assert agree(one, other) == agree(other, one) is agrees

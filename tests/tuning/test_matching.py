import pytest

from modelctl.tuning.matching import agree, matches

RIGHT = [
    ("42", 42),
    ("So we get $\\boxed{42}$. Check: 42 + 1 = 43.", "42"),
    ("\\[ \\boxed{\\frac{1}{2}} \\]", 0.5),
    ("\\boxed{1{,}234}", "1234"),
    ("It costs **$1,234.50** after 3 days.", 1234.5),
    ("**Step 1:** add 3.\n**Step 2**\nThat leaves 9.", 9),
    ("The answer is 6 * 7 = 42.", 42),
    ("The answer is 42, not 41.", 42),
    ("The answer is 42 (6 times 7).", 42),
    ("**Answer:** 42\n\nWe multiplied 6 by 7.", 42),
    ("**Final Answer**\n\n42 apples in 2 boxes", 42),
    ("The answer is **42** in 2 steps.", 42),
    ("First 10, then \u22125.", -5),
    ("There are seven.", 7),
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
    ("\\boxed{\\text{C}}", "(C)"),
    ("Yes, there is no other divisor.", "yes"),
    ("It has a divisor, so the answer is no.", False),
    ("The capital of Australia is Canberra. It was founded in 1913.", "canberra"),
    ("It is *The Hague*, not Amsterdam.", "the Hague"),
    ("The answer is J. R. R. Tolkien.", "Tolkien"),
    ("\\boxed{x^2 + 1}", "x^2+1"),
    ("答案是42。", 42),
]
WRONG = [
    ("", 0),
    ("142", 42),
    ("4.2", 42),
    ("-42", 42),
    ("42.5", 42),
    ("I first got 42, but \\boxed{41}", 42),
    ("The answer is not 42.", 42),
    ("The answer is 41, not 42.", 42),
    ("It is 41 or 42.", 42),
    ("0.3", "1/3"),
    ("A good guess is B.", "A"),
    ("A or B", "A"),
    ("The answer is B. A is tempting.", "A"),
    ("No, although yes is tempting.", "yes"),
    ("It is not Paris.", "Paris"),
    ("Paris or Lyon", "Paris"),
    ("Paris is large. The answer is Lyon.", "Paris"),
    ("Parisian", "Paris"),
    ("\\boxed{2x}", "x"),
    ("\\boxed{x + 1}", "x"),
    ("\\boxed{2\\sqrt{3}}", 2),
    ("\\boxed{2^{10}}", 2),
]


@pytest.mark.parametrize(("response", "expected"), RIGHT)
def test_right_answers(response, expected):
    assert matches(response, expected)


@pytest.mark.parametrize(("response", "expected"), WRONG)
def test_wrong_answers(response, expected):
    assert not matches(response, expected)


def test_a_number_from_the_question_is_not_taken_for_the_answer():
    assert matches("There are 12 apples in the 3 baskets.", 12, "3 baskets hold 4 each. How many?")


@pytest.mark.parametrize(
    ("one", "other", "agrees"),
    [
        ("\\boxed{42}", "That makes 42.", True),
        ("That makes 42.", "That makes 41.", False),
        ("The capital of France is Paris.", "**Paris**", True),
        ("The capital of France is Paris.", "The capital of France is Lyon.", False),
        ("B) Mars", "The answer is B.", True),
        ("", "42", False),
        ("ab1cd", "xy1z", False),
    ],
)
def test_agreement(one, other, agrees):
    assert agree(one, other) == agree(other, one) == agrees

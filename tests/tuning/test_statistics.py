import random

import pytest

from modelctl.tuning.curve import PairedChange, wilson
from modelctl.tuning.run import TimeEstimate


def test_wilsons_interval():
    assert wilson(0.5, 20) == pytest.approx((0.2993, 0.7007), abs=1e-4)
    assert wilson(1, 16) == pytest.approx((0.8064, 1), abs=1e-4)


def test_no_change_on_a_few_prompts_proves_little():
    edge = 1.96**2 / (16 + 1.96**2)
    assert PairedChange(0, 0).interval(16) == pytest.approx((-edge, edge), abs=1e-4)


@pytest.mark.parametrize(("gained", "lost"), [(0, 0.06), (0.1, 0.16), (0.3, 0.1)])
def test_the_paired_interval_covers_the_truth(gained, lost):
    dice, covered = random.Random(0), 0
    for _ in range(400):
        changes = dice.choices([1, -1, 0], [gained, lost, 1 - gained - lost], k=60)
        low, high = PairedChange.of(changes).interval(60)
        covered += low <= gained - lost <= high
    assert 0.93 <= covered / 400 <= 0.99


@pytest.mark.parametrize(
    "paired", [PairedChange(0, 0), PairedChange(0.02, 0.05), PairedChange(0.1, 0)]
)
def test_the_prompts_needed_are_just_enough(paired):
    needed = paired.prompts_to_show(0.05)
    assert paired.interval(needed - 1)[0] < -0.05 <= paired.interval(needed)[0]


def test_no_number_of_prompts_hides_a_real_loss():
    assert PairedChange(0, 0.05).prompts_to_show(0.05) is None


def test_the_time_left_ignores_stored_work():
    pace = TimeEstimate("Samples", 10, clock=iter([0, 30]).__next__)
    for generating in [False] * 5 + [True]:
        pace.advance(generating=generating)
    assert pace.describe() == "Samples: 6 of 10, about 2m 0s left"

"""Plans that rest on what `bench` measured."""

import pytest

from modelctl.memory.cards import card
from modelctl.servers.launch import benches
from modelctl.servers.launch.benches import BenchResult, BenchStep
from modelctl.servers.launch.planning import PlanOverrides, plan_model
from tests.memory.configs import DENSE

LOAD = "--max-model-len 8K --prompt-tokens 500 --output-tokens 200"
EACH = "tokens_per_second_each"


@pytest.fixture
def model(folder):
    return folder(DENSE)


def save(model, speeds, *, on=None, **step):
    """Save a bench in which each number of users got these tokens a second."""
    assumed = PlanOverrides(card=on or card("rtx4090", None), release=(0, 36, 0))
    digest = plan_model(str(model), {}, assumed).speed.digest
    steps = [
        BenchStep(users, 3, 0, None, 500, 200, each, 0.9 * users * each, 0.25, 0.5)._replace(**step)
        for users, each in speeds.items()
    ]
    benches.add(BenchResult("s", len(benches.load()[0]), {}, 500, 200, steps, digest))


def width(speed):
    low, high = speed[f"{EACH}_range"]
    return high / low


def test_a_measured_load_is_planned_as_measured_and_others_are_scaled(plan, model):
    before = plan(model, f"{LOAD} --users 64")["speed"]
    save(model, {1: 5, 4: 4})
    save(model, {1: 30, 4: 24})
    same, far = (plan(model, f"{LOAD} --users {users}")["speed"] for users in (4, 64))
    assert (same[EACH], same["tokens_per_second_total"]) == pytest.approx((24, 86.4), rel=1e-3)
    assert same["first_token_seconds"] == pytest.approx(0.25, rel=1e-3)
    assert same["measured"] and not before["measured"] and "bench" in same["notes"][-1]
    assert far[EACH] < before[EACH] / 2
    assert width(same) < 1.11 < width(before) <= width(far)


@pytest.mark.parametrize(
    ("flags", "gpu", "step"),
    [
        ("--enforce-eager", "rtx4090", {}),
        ("--kv-cache-dtype fp8", "rtx4090", {}),
        ("--vllm-version 0.35", "rtx4090", {}),
        ("", "l40s", {}),
        ("", "rtx4090", {"failed": 1}),
        ("", "rtx4090", {"shared": True}),
    ],
)
def test_another_launch_or_a_disturbed_step_changes_nothing(plan, model, flags, gpu, step):
    before = plan(model, f"{LOAD} {flags}", gpu=gpu)["speed"]
    save(model, {1: 30}, **step)
    assert plan(model, f"{LOAD} {flags}", gpu=gpu)["speed"] == before


def test_advice_is_scaled_as_the_launch_that_it_changes(plan, model):
    def speeds():
        planned = plan(model, "--prompt-tokens 500 --output-tokens 200 --gpu-memory 8GiB")
        return [planned["speed"][EACH], *(change[EACH] for change in planned["changes"])]

    estimated = speeds()
    save(model, {1: estimated[0] / 2})
    assert estimated[1:] and speeds() == pytest.approx([n / 2 for n in estimated], rel=0.01)


def test_an_unknown_card_has_only_what_was_measured(plan, model):
    def speed(flags):
        return plan(model, f"--gpu-memory 24GiB {flags}", gpu=None)["speed"]

    save(model, {1: 40, 4: 10}, on=card(None, "24GiB"))
    alone = speed("")
    assert (alone[EACH], alone["prompt_tokens"], alone["unknown_reason"]) == (40, 500, None)
    assert speed("--users 2")[EACH] == 20
    for unmeasured in (speed("--users 8"), speed("--prompt-tokens 4000")):
        assert unmeasured[EACH] is None and "but not this" in unmeasured["unknown_reason"]

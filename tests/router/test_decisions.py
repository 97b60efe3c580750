"""The pure decisions, in a simulated machine: chosen cases, then seeded random histories."""

import random

import pytest

from modelctl.router.decisions import LONGEST_TURN_SECONDS, evictable, fewest
from modelctl.router.state import FIRST_BACKOFF_SECONDS, BackendState, State
from tests.router.simulation import Machine, Model


@pytest.mark.parametrize(
    ("needed", "stopped"),
    [(0, ""), (1, "a"), (2, "b"), (4, "d"), (5, "bc"), (6, "bd"), (10, "abcd"), (11, None)],
)
def test_the_fewest_are_stopped_and_the_least_recently_used_of_those(needed, stopped):
    sizes = {"a": 1, "b": 2, "c": 3, "d": 4}
    found = fewest("abcd", lambda leaving: sum(map(sizes.get, leaving)) >= needed, sizes.get)
    assert (found if found is None else "".join(found)) == stopped


@pytest.mark.parametrize("needed", [1, 600, 1200, 1270])
def test_the_choice_among_fifty_is_the_smallest_and_asks_about_once_for_each(needed):
    sizes, asked = {f"s{number}": number * 7 % 50 + 1 for number in range(50)}, []

    def fits(leaving):
        asked.append(leaving)
        return sum(map(sizes.get, leaving)) >= needed

    found = fewest(list(sizes), fits, sizes.get)
    assert len(asked) < 3 * 50
    assert fits(found)
    assert sum(sorted(sizes.values(), reverse=True)[: len(found) - 1]) < needed


def test_a_late_reading_of_metrics_does_not_reorder_the_recently_used():
    ready = {
        n: BackendState(n, on_demand=True).seen(State.READY, 0).measured(idle=True, now=1)
        for n in "abc"
    }
    ready["a"] = ready["a"].sent(1).answered(1.1).measured(idle=False, now=1.9)
    ready["b"] = ready["b"].sent(1).answered(1.2).measured(idle=False, now=1.3)
    assert evictable(ready) == ["c", "a", "b"]

    ready["c"] = ready["c"].measured(idle=True, now=2).measured(idle=False, now=3)  # used directly
    assert evictable(ready) == ["a", "b", "c"]


def steady(machine, seconds, *names, pause=0.0):
    """One client for each name, which asks again `pause` after each answer."""
    last, end = dict.fromkeys(names), machine.now + seconds
    while machine.now < end:
        for name, request in last.items():
            if request is None or (request.done_at and machine.now >= request.done_at + pause):
                last[name] = machine.ask(name, 1.0)
        machine.step()


@pytest.mark.parametrize("pause", [0.0, 3.0])
def test_two_that_exclude_each_other_take_turns_of_many_requests(pause):
    machine = Machine(10, a=Model(6, load=30), b=Model(6, load=30))
    steady(machine, 900, "a", "b", pause=pause)
    for name, model in machine.models.items():
        answered = [each for each in machine.requests if each.model == name and each.done_at]
        assert len(answered) > 5 * model.starts > 20
        assert max(each.done_at - each.arrived for each in answered) < 110


def test_a_large_model_is_not_starved_by_small_ones_that_come_back():
    machine = Machine(10, a=Model(5), b=Model(5), large=Model(10))
    steady(machine, 60, "a", "b")
    request = machine.ask("large", 1.0)
    steady(machine, 60, "a", "b")
    assert request.outcome == "answered"


def test_one_that_fits_does_not_wait_behind_a_long_drain():
    machine = Machine(10, a=Model(6), b=Model(6), small=Model(2))
    machine.ask("a", 500.0)
    machine.run(30)
    waiting, small = machine.ask("b", 1.0), machine.ask("small", 1.0)
    machine.run(30)
    assert (waiting.outcome, small.outcome) == (None, "answered")


def test_a_drain_is_called_off_when_nobody_waits_for_the_room():
    machine = Machine(10, a=Model(6), b=Model(6))
    machine.ask("a", 500.0)
    machine.run(30)
    waiting = machine.ask("b", 1.0)
    machine.run(5)
    behind = machine.ask("a", 1.0)
    machine.run(5)
    assert behind.outcome is None
    machine.hang_up(waiting)
    machine.run(5)
    assert (behind.outcome, machine.models["a"].starts) == ("answered", 1)


def test_a_start_that_keeps_failing_is_tried_ever_more_rarely():
    machine = Machine(10, a=Model(1, broken=True))
    steady(machine, 8 * FIRST_BACKOFF_SECONDS, "a")
    assert machine.models["a"].starts == 4  # after pauses of 1, 2 and 4 times the first
    assert {each.outcome for each in machine.requests} <= {"refused", None}


def test_a_first_crash_is_woken_at_once_and_a_second_is_not():
    machine, outcomes = Machine(10, a=Model(1)), []
    for _ in range(3):
        request = machine.ask("a", 1.0)
        machine.run(15)
        outcomes.append(request.outcome)
        machine.crash("a")
        machine.run(2)
    assert outcomes == ["answered", "answered", "refused"]


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
def test_random_histories_keep_every_rule(seed):
    """The machine checks the rules of safety at each action. Here, nobody is left waiting."""
    dice = random.Random(seed)
    models = {
        name: Model(
            size=dice.choice([2, 3, 5, 6, 8, 11]),
            load=dice.uniform(1, 20),
            on_demand=dice.random() < 0.8,
            idle_stop=dice.choice([None, 3, 20]),
        )
        for name in "abcd"
    }
    machine = Machine(10, dice, **models)
    commands = [machine.crash, machine.start, machine.stop, machine.restart, machine.edit]
    for _ in range(500):
        name = dice.choice("abcd")
        if dice.random() < 0.2:
            machine.ask(name, dice.expovariate(1 / 3))
        if dice.random() < 0.03:
            dice.choice([*commands, machine.ask_directly, machine.break_or_mend])(name)
        if dice.random() < 0.02 and (held := machine.held[name]):
            machine.hang_up(dice.choice(held))
        machine.step()
    deadline = machine.now + 4 * LONGEST_TURN_SECONDS
    while any(each.outcome is None for each in machine.requests):
        assert machine.now < deadline, machine.backends
        machine.step()
    machine.run(60)
    for backend in machine.backends.values():
        assert not (backend.on_demand and backend.idle_stop and backend.state is State.READY)

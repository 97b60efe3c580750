"""Fair turns, on a simulated server that runs the lowest number whenever a slot is free."""

import heapq
import random
from collections import Counter
from itertools import count

import pytest

from modelctl.turns import Turns


class Simulation:
    def __init__(self, slots):
        self.turns, self.slots, self.arrivals = Turns(), slots, count()
        self.waiting, self.running, self.started = [], [], []

    def ask(self, caller, times=1):
        for _ in range(times):
            turn = self.turns.take(caller)
            heapq.heappush(self.waiting, (turn.number, next(self.arrivals), turn))
            self._fill()
        return turn

    def finish(self, at=0):
        self.turns.end(turn := self.running.pop(at), served=True)
        self._fill()
        return turn

    def give_up(self, at):
        self.turns.end(self.waiting.pop(at)[2], served=False)
        heapq.heapify(self.waiting)

    def _fill(self):
        while self.waiting and len(self.running) < self.slots:
            self.running.append(turn := heapq.heappop(self.waiting)[2])
            self.started.append(turn)


def test_a_newcomer_is_next_however_long_the_flood_has_run():
    server = Simulation(slots=2)
    server.ask("flood", 500)
    for _ in range(300):
        server.finish(at=1)  # the first request never ends
    turn = server.ask("newcomer")
    server.finish(at=1)
    assert turn in server.running


def test_a_later_flood_earns_no_credit_for_the_time_it_was_away():
    server = Simulation(slots=2)
    server.ask("early", 500)
    for _ in range(300):
        server.finish(at=1)
    server.ask("late", 100)
    served = Counter(server.finish(at=1).caller for _ in range(40))
    assert abs(served["early"] - served["late"]) <= 4


def test_a_flood_that_was_given_up_or_refused_moves_nobody():
    server = Simulation(slots=1)
    server.ask("a", 50)
    server.ask("b", 50)
    while mine := [at for at, each in enumerate(server.waiting) if each[2].caller == "b"]:
        server.give_up(mine[-1])
    turn = server.ask("b")
    server.finish()
    assert server.running == [turn]


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.slow
def test_newcomers_go_ahead_nobody_starves_and_each_is_served_in_order(seed):
    chance = random.Random(seed)
    callers, server = "abcde"[: chance.randint(1, 5)], Simulation(chance.randint(1, 6))
    first_in_line = {}  # caller -> how many had started when its oldest waiting request became so
    for _ in range(1500):
        step, before = chance.random(), len(server.started)
        if step < 0.3:
            caller = chance.choice(callers)
            server.ask(caller, 25 if caller == "a" and step < 0.03 else 1)
        elif step < 0.33 and server.waiting:
            server.give_up(chance.randrange(len(server.waiting)))
        elif server.running:
            server.finish(chance.randrange(len(server.running)))
        waiting = {turn.caller for *_, turn in server.waiting}
        for turn in server.started[before:]:
            first_in_line.pop(turn.caller, None)
            assert all(
                t.number > turn.number for *_, t in server.waiting if t.caller == turn.caller
            )
        first_in_line = {each: first_in_line.get(each, len(server.started)) for each in waiting}
        # However long the queues are, the others can pass it only so often.
        passed = len(server.started) - min(first_in_line.values(), default=len(server.started))
        assert passed <= (len(callers) - 1) * (server.slots + 3)
    while server.running:
        server.finish()
    assert server.turns.counts() == {}

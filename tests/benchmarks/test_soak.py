"""The soak's judgements, which must tell a good run from a bad one."""

import pytest

from benchmarks.soak.__main__ import Reading, level_rows
from benchmarks.soak.clients import MESSAGES, TOKENS, Death, Outcome, Request, unexplained
from benchmarks.soak.faults import DEATHS, MOST_RESTARTS, OTHERS, Soak, schedule
from benchmarks.soak.machine import Levels
from tests.router.fleet import CHAT

WORDS = "".join(f"data: <c-1:{number}>\n\n" for number in range(TOKENS))
DONE = "data: [DONE]\n\n"


@pytest.mark.parametrize(
    ("route", "status", "text", "outcome"),
    [
        (CHAT, 200, f": held\n\n{WORDS}{DONE}", Outcome.WHOLE),
        (CHAT, 200, WORDS, Outcome.NO_REPLY),
        (CHAT, 200, WORDS * 2 + DONE, Outcome.NO_REPLY),
        (CHAT, 200, WORDS.replace("c-1", "c-2") + DONE, Outcome.NO_REPLY),
        (CHAT, 200, f'{WORDS}data: {{"error": {{}}}}\n\n{DONE}', Outcome.ERROR),
        (CHAT, 503, '{"error": {}}', Outcome.ERROR),
        (CHAT, 500, "Internal Server Error", Outcome.NO_REPLY),
        (MESSAGES, 200, "event: error\ndata: {}\n\n", Outcome.ERROR),
        (MESSAGES, 200, 'data: {"error": {}}\n\n', Outcome.NO_REPLY),
    ],
)
def test_a_reply_is_whole_only_with_its_own_words_and_its_end(route, status, text, outcome):
    assert Request("c", 1, "a", route, streamed=True).outcome_of(status, text) is outcome


def test_a_death_explains_only_the_requests_that_its_engine_had():
    def failed(client, number=0, server="a", began=9, ended=15, reply="HTTP 503"):
        return Request(client, number, server, began=began, ended=ended, reply=reply)

    explained = [failed("taken"), failed("on-the-wire", reply="server-hung-up")]
    others = [
        failed("taken", 1),
        failed("held"),
        failed("earlier", ended=9.5),
        failed("next-engine"),
        failed("neighbour", server="b", reply="server-hung-up"),
        failed("later", began=21, ended=22, reply="server-hung-up"),
    ]
    takers = {"taken-0": 7, "taken-1": 7, "earlier-0": 7, "next-engine-0": 8}
    death = Death("a", engine=7, began=10, gone=20)
    assert list(unexplained(explained + others, [death], takers)) == others


@pytest.mark.parametrize("place", range(len(Levels._fields)))
def test_what_keeps_growing_fails_and_what_levels_off_passes(place):
    def verdicts(values):
        levels = [Levels(*(value * (n == place) for n in range(6))) for value in values]
        return [row.passed for row in level_rows([Reading(each, 30, 60) for each in levels])]

    assert all(verdicts([0, 100, 200, 300, 300, 300, 300, 300]))
    assert verdicts(range(0, 800, 100)) == [n != place for n in range(8)]


@pytest.mark.parametrize("seed", range(5))
def test_a_schedule_has_every_fault_and_leaves_the_second_half_to_show_leaks(seed):
    faults = schedule(seed, 1800)
    assert faults == schedule(seed, 1800) != schedule(seed + 1, 1800)
    assert {fault for fault, _ in faults} == {*DEATHS, *OTHERS, Soak.router_restart}
    assert sum(steady for _, steady in faults) == MOST_RESTARTS
    late = faults[len(faults) // 2 :]
    assert not any(steady or fault is Soak.router_restart for fault, steady in late)

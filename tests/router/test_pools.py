"""Which member of a pool gets a request, and what happens while one is away."""

import json
from collections import Counter

import pytest

from modelctl.router import api, pools, prefixes
from modelctl.router.pools import Affinity, Member
from tests.support.processes import wait_until

SYSTEM = "You are terse. " * 100


@pytest.mark.parametrize(
    ("a", "b", "home", "chosen"),
    [
        (("ready", 7), ("ready", 0), "a", "a"),
        (("ready", 8), ("ready", 0), "a", "b"),
        (("ready", 60), ("ready", 40), "a", "a"),
        (("ready", 1), ("ready", 0), None, "b"),
        (("ready", 0, 3), ("ready", 0, 2), None, "b"),
        *[((away, 0), ("ready", 99), "a", "b") for away in pools.STATES[1:]],
        (("asleep", 0), ("starting", 99), "a", "b"),
        (("draining", 0), ("asleep", 0), "a", "b"),
    ],
)
def test_the_choice(a, b, home, chosen):
    assert pools.choose([Member("a", *a), Member("b", *b)], home) == chosen


def turns(who, count):
    said = [f"I am number {who}, and this is my question." * 4, *(f"{who}.{n}" for n in range(99))]
    return [
        {"role": ("user", "assistant")[n % 2], "content": said[n]} for n in range(2 * count - 1)
    ]


def as_claude_code(who, count):
    *earlier, last = turns(who, count)
    block = {"type": "text", "text": last["content"], "cache_control": {"type": "ephemeral"}}
    system = [{"text": f"x-anthropic-billing-header: cch={count}"}, {"text": SYSTEM}]
    return {"system": system, "messages": [*earlier, last | {"content": [block]}]}


SHAPES = {
    "chat": lambda *turn: {"messages": [{"role": "system", "content": SYSTEM}, *turns(*turn)]},
    "few-shot": lambda *turn: {"messages": [*turns("shot", 6)[:-1], *turns(*turn)]},
    "messages": as_claude_code,
    "responses": lambda who, count: {
        "instructions": SYSTEM,
        "input": turns(who, count) if count > 1 else turns(who, 1)[0]["content"],
    },
    "completions": lambda *turn: {"prompt": SYSTEM + "".join(m["content"] for m in turns(*turn))},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_conversations_that_share_a_prompt_spread_and_each_stays_from_its_first_turn(shape):
    affinity, went = Affinity(), {who: set() for who in range(12)}
    for count in (1, 2, 3, 20, 21):
        for who in went:
            body = api._parse(bytearray(json.dumps(SHAPES[shape](who, count)), "utf-8"), "")
            marks = prefixes.thread_of(body, "lab", f"/v1/{shape}").marks
            members = [Member(name, "ready", 0, affinity.newcomers(name)) for name in "ab"]
            affinity.note(marks, chosen := pools.choose(members, affinity.home(marks)))
            went[who].add(chosen)
    assert Counter("".join(members) for members in went.values()) == {"a": 6, "b": 6}


@pytest.mark.parametrize("odd", ['"messages": 1', '"messages": [1, null]', '"input": [[NaN]]'])
def test_a_prompt_of_any_shape_is_left_to_the_server(odd):
    body = api._parse(bytearray(f'{{{odd}, "previous_response_id": "a/../b"}}', "utf-8"), "")
    assert prefixes.thread_of(body, "lab", "/v1/responses").previous_response is None


@pytest.mark.slow
def test_one_sleeper_is_woken_and_a_request_goes_to_whichever_member_can_serve(fleet, cli):
    for name in "ab":
        fleet.add(name, "--on-demand")
    cli("alias", "add", "lab", "a", "b", exit=0)
    fleet.route()
    assert fleet.http.get("/v1/models/lab").json()["state"] == "asleep"
    said = {"messages": turns("me", 1)}
    with fleet.loading("a"):
        held = [fleet.ask_later("lab", **said) for _ in range(3)]
        wait_until(lambda: fleet.held("a") == 3, what="all three to wait for one member")
        assert not fleet.notes("b", "starts")
        fleet.home.run("start", "b")
        assert [each.result().status_code for each in held] == [200] * 3
    wait_until(lambda: fleet.http.get("/v1/models/a").json()["state"] == "ready", what="a")
    with fleet.loading("b"):
        restart = fleet.home.spawn("restart", "b", "--wait")
        wait_until(lambda: len(fleet.notes("b", "starts")) == 2, what="b to load again")
        assert fleet.ask("lab", **said).status_code == 200
    assert restart.wait() == 0
    assert [len(fleet.notes(name, "requests")) for name in "ab"] == [1, 3]

"""Requests that arrive while a server cannot take them."""

import itertools
import threading

import httpx
import pytest

from tests.support.processes import wait_until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("flags", [[], ["--plain"]], ids=["gated", "with no gate"])
def test_no_request_fails_or_runs_twice_through_restarts(fleet, flags):
    fleet.route()
    fleet.start("a", *flags)
    numbers, done = itertools.count(), threading.Event()

    def client(order):
        while not done.is_set():
            reply = fleet.ask("a", number=next(numbers), **order).raise_for_status()
            assert reply.text.endswith(("{}", "[DONE]\n\n"))

    orders = [{"delay": 0.02}, {"chunks": 3, "gap": 0.01}] * 2
    clients = [fleet.background.submit(client, order) for order in orders]
    try:
        wait_until(lambda: fleet.notes("a", "requests"), what="traffic")
        for verb in ("restart", "clear-cache"):
            fleet.home.run(verb, "a", "--wait")
    finally:
        done.set()
    for each in clients:
        each.result()
    ran = [request["body"]["number"] for request in fleet.notes("a", "requests")]
    assert sorted(ran) == list(range(next(numbers)))
    assert len(fleet.notes("a", "starts")) == 3


def test_many_requests_cause_one_start_and_go_out_in_order(fleet):
    fleet.route()
    fleet.add("a", "--on-demand")
    with fleet.loading("a"):
        held = [fleet.hold("a", number=number) for number in range(12)]
        with fleet.begin_request('{"model": "a", "number": "gave up"}'):
            wait_until(lambda: fleet.held("a") == 13, what="one more")
        wait_until(lambda: fleet.held("a") == 12, what="its hang-up")
        wait_until(lambda: fleet.home.json("status", "a")["requests_held"] == 12, what="its status")
    assert {each.result().status_code for each in held} == {200}
    assert [each["body"]["number"] for each in fleet.notes("a", "requests")] == list(range(12))
    assert len(fleet.notes("a", "starts")) == 1


def test_a_failed_start_tells_all_who_waited_and_is_not_repeated(fleet):
    fleet.route()
    fleet.add("a", "--on-demand")
    words = fleet.folder("a") / "dying-words"
    words.write_text("ValueError: the weights are damaged")
    with fleet.loading("a"):
        held = [fleet.hold("a") for _ in range(3)]
    for reply in [*(each.result() for each in held), fleet.ask("a")]:
        assert reply.status_code == 503
        assert "the weights are damaged" in reply.text
        assert int(reply.headers["Retry-After"]) > 10
    assert len(fleet.notes("a", "starts")) == 1

    words.unlink()
    file = fleet.home.server_file("a")
    file.write_text(f'idle_stop = "1h"\n{file.read_text()}')  # an edit ends the pause
    assert fleet.ask("a").status_code == 200


def test_another_commands_failed_start_reaches_those_who_waited(fleet):
    fleet.route()
    fleet.add("a")
    (fleet.folder("a") / "dying-words").write_text("ValueError: the weights are damaged")
    with fleet.loading("a"):
        fleet.home.run("start", "a", "--no-wait")
        held = fleet.hold("a")
    assert "the weights are damaged" in held.result().text


def test_a_request_that_may_have_run_is_never_sent_again(fleet):
    fleet.route()
    fleet.start("a")  # One that dies before its start has seen it serve is not restarted.
    with pytest.raises(httpx.RemoteProtocolError):
        fleet.ask("a", chunks=2, gap=0.2, die="midway")
    wait_until(lambda: len(fleet.notes("a", "listens")) == 2, what="its restart")
    assert fleet.ask("a", die="silently").status_code == 502
    assert [each["body"]["die"] for each in fleet.notes("a", "requests")] == ["midway", "silently"]


def test_past_each_limit_the_reply_is_a_503_with_retry_after(fleet):
    fleet.route("--max-held", 2, "--max-held-mib", 1)
    fleet.add("a")
    with fleet.loading("a"):
        fleet.home.run("start", "a", "--no-wait")
        first = fleet.hold("a", prompt="x" * 600_000)
        too_large = fleet.ask("a", prompt="x" * 600_000)
        second = fleet.hold("a")
        too_many = fleet.ask("a")
        fleet.route("--max-wait", "1s")  # the old router goes on holding those two
        too_late = fleet.ask("a")
    assert [first.result().status_code, second.result().status_code] == [200, 200]
    for reply, limit in ((too_large, "1 MiB"), (too_many, "2 requests"), (too_late, "1s")):
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "10")
        assert limit in reply.text

"""Evicting and idle stops, with real plans on an emulated device. The servers are stand-ins."""

import time

import pytest

from tests.support.processes import free_port, wait_until

pytestmark = pytest.mark.slow


def test_the_least_recently_used_makes_room_and_no_request_is_cut(new_fleet):
    fleet = new_fleet(room_for=2)
    fleet.route()
    for name in "abc":
        fleet.add(name, "--on-demand")
    for name in "aba":
        fleet.ask(name).raise_for_status()
    assert fleet.states() == {"a": "ready", "b": "ready", "c": "stopped"}

    with fleet.stalling("a"):
        long = fleet.ask_later("a", chunks=1, stalls=True)
        wait_until(lambda: len(fleet.notes("a", "requests")) == 3, what="the long request")
        fleet.ask("c").raise_for_status()
        assert fleet.states() == {"a": "ready", "b": "stopped", "c": "ready"}
    assert long.result().text.endswith("[DONE]\n\n")


def test_nothing_is_stopped_for_a_server_that_could_not_fit_or_start(new_fleet):
    fleet = new_fleet(room_for=2)
    fleet.route()
    fleet.add("large", "--on-demand", "--hf-overrides", '{"num_hidden_layers": 5}')
    fleet.add("broken", "--on-demand")
    file = fleet.home.server_file("broken")
    file.write_text(file.read_text().replace('"open"', '"missing"'))
    fleet.start("fixed")
    fleet.start("small", "--on-demand")

    for name, cause in (("large", "does not fit"), ("broken", "missing")):
        reply = fleet.ask(name)
        assert reply.status_code == 503
        assert cause in reply.text
    assert [name for name, state in fleet.states().items() if state == "ready"] == [
        "fixed",
        "small",
    ]


def test_servers_that_share_a_port_take_turns(fleet):
    fleet.route()
    port = free_port()
    for name in "ab":
        fleet.add(name, "--on-demand", port=port)
    for name in "ab":
        fleet.ask(name).raise_for_status()
        assert len(fleet.notes(name, "requests")) == 1


def test_idle_time_counts_requests_that_go_straight_to_the_server(fleet):
    fleet.start("a", "--on-demand", "--idle-stop", "1s")
    with fleet.busy("a"):
        fleet.route()
        wait_until(lambda: fleet.report()["a"]["state"] == "ready", what="the router to see it")
        time.sleep(3)  # nothing is to happen, however long this takes
        assert 0 <= fleet.report()["a"]["idle_stop_seconds"] <= 1
    wait_until(lambda: fleet.states() == {"a": "stopped"}, what="the idle stop")

    fleet.home.run("add", "a", "--idle-stop", "1h")
    assert fleet.ask("a").status_code == 200
    assert "next request" in fleet.home.run("stop", "a").output

"""Usage and /metrics, before stand-in servers in which no recorder runs."""

import json
import os
import re
import signal
import time
from functools import partial

import pytest

from modelctl import paths
from modelctl.router import metering
from modelctl.runtimes.metrics import Metrics
from modelctl.servers.live import incidents
from modelctl.supervisors.proc import Process
from tests.conftest import move_into
from tests.router.fleet import CHAT, Fleet
from tests.router.test_exposition import promtool
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow

PEOPLE = (["alice"], ["bob", "--servers", "asleep"], ["carol"], ["dan", "--tokens-per-day", 100])
USED = json.dumps({"usage": {"prompt_tokens": 30, "completion_tokens": 9}})


@pytest.fixture(scope="module")
def fleet(module_home):
    with Fleet(module_home()) as fleet:
        fleet.home.env["TZ"] = f"NOON{time.gmtime().tm_hour - 12}"  # so that no day ends meanwhile
        fleet.add("asleep", "--on-demand")
        fleet.keys = {
            name: fleet.home.json("keys", "add", name, *limits)["key"] for name, *limits in PEOPLE
        } | {"router": "router-key"}
        fleet.start("a")
        fleet.route("--api-key", "router-key")
        yield fleet
        assert not fleet.notes("asleep", "starts")


@pytest.fixture(autouse=True)
def _in_its_home(fleet, home, monkeypatch):
    move_into(fleet.home.root, monkeypatch)


def by(fleet, name):
    return {"x-api-key": fleet.keys[name]}


def scrape(fleet, name="router"):
    return fleet.http.get("/metrics", headers=by(fleet, name)).raise_for_status().text


def values(text, name):
    return {(*s.labels.values(),): s.value for s in Metrics(text).samples if s.name == name}


def row_of(cli, key):
    return next((row for row in cli("usage", "--json").json()["rows"] if row["key"] == key), {})


def test_the_router_counts_from_replies_what_no_recorder_does(fleet, cli):
    alice, row = by(fleet, "alice"), partial(row_of, cli, "alice")
    fleet.ask("a", headers=alice, status=400, reply=USED)
    fleet.ask("a", headers=alice, route="/tokenize", reply=USED)
    claims = {"X-Modelctl-Caller": "bob", "X-Modelctl-Probe": "1"}
    assert fleet.ask("a", headers=alice | claims, reply=USED).text == USED
    fleet.ask("a", headers=alice, reply=f'{{"text": "{"x" * 2**22}", {USED[1:]}', unlisted=True)
    fleet.ask("a", headers=alice, chunks=50, event=USED)
    endless = {"model": "a", "chunks": 10**6, "gap": 0.01}
    with fleet.http.stream("POST", CHAT, headers=alice, json=endless) as reply:
        next(reply.iter_bytes())
    wait_until(lambda: row().get("without_output_tokens"))
    figures = ("requests", "prompt_tokens", "output_tokens", "without_output_tokens")
    assert [row()[figure] for figure in figures] == [4, 90, 27, 1]
    assert row()["cached_tokens"] is None


def test_tokens_that_no_reply_tells_still_count_towards_the_day(fleet, cli, monkeypatch):
    dan = by(fleet, "dan")
    assert fleet.ask("a", headers=dan, chunks=100).status_code == 200
    wait_until(lambda: fleet.ask("a", headers=dan, route="/tokenize").status_code == 429)
    monkeypatch.setattr(metering, "midnight", lambda _: 0)  # this process is in another zone
    meter = metering.Meter()  # as after a restart
    meter.read()
    assert 100 < meter.tokens_today("dan") < 120
    wait_until(lambda: row_of(cli, "dan"))
    assert row_of(cli, "dan")["output_tokens"] is None


def test_the_owner_sees_everything_and_a_person_only_their_own(fleet, require):
    fleet.ask("a", headers=by(fleet, "carol"), reply=USED)
    incident = incidents.Incident("hang", 0, "hung", "It hung.", Process.of(os.getpid()))
    for kind in ("hang", "crash", "hang"):
        incidents.save("asleep", incident._replace(kind=kind))
    output = "modelctl_usage_output_tokens_total"
    wait_until(lambda: values(scrape(fleet), output).get(("carol", "a")) == 9)
    text = wait_until(lambda: "vllm:" in (text := scrape(fleet)) and text, what="a's own series")
    states = values(text, "modelctl_server_state")
    assert {state for state in states if states[state]} == {("a", "ready"), ("asleep", "asleep")}
    assert values(text, "modelctl_server_hangs_total") == {("a",): 0, ("asleep",): 2}
    assert values(text, "modelctl_server_crashes_total") == {("a",): 0, ("asleep",): 1}
    assert list(values(text, "vllm:num_requests_running")) == [("a",)]
    assert values(scrape(fleet, "carol"), output) == {("carol", "a"): 9}
    assert not re.search('"a"|carol', scrape(fleet, "bob"))
    assert fleet.http.get("/metrics").status_code == 401
    shipped = "".join(file.read_text() for file in paths.shipped("monitoring").iterdir())
    assert set(re.findall(r"modelctl_\w+", shipped)) < set(re.findall(r"modelctl_\w+", text))
    require("promtool")
    promtool("check", "metrics", text=re.sub("(?m)^vllm:.*\n", "", text))  # it dislikes colons


def test_a_frozen_server_costs_only_its_own_series(fleet, cli):
    wait_until(lambda: values(scrape(fleet), "modelctl_server_scraped") == {("a",): 1})
    pid = cli("status", "a", "--json").json()["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        text = scrape(fleet)
    finally:
        os.kill(pid, signal.SIGCONT)
    assert "vllm:" not in text and not any(values(text, "modelctl_server_scraped").values())
    assert ("asleep",) in values(text, "modelctl_requests_held")

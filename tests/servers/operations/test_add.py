"""`add`, and the keys that change without a restart. The servers are the stand-in."""

import pytest

from modelctl.servers.definition import store
from tests.support.processes import free_port


def test_it_saves_what_a_later_start_needs_and_launches_nothing(cli, home, stand_in, nvml, seven_b):
    nvml.add(24)
    cli("add", seven_b, "--name", "a", "--on-demand", "--idle-stop", "15m", "--seed", "1")
    server = store.load("a")
    assert (server.idle_seconds, server.flags, server.gpus) == (900, {"seed": 1}, None)
    assert server.executable == str(home.root / "env/bin/vllm")
    assert cli("status", "a", "--json", exit=None).json()["state"] == "stopped"
    cli("add", seven_b, "--name", "b")
    assert store.load("b").port not in (None, server.port)


@pytest.mark.parametrize("words", [["--sed", "1"], ["--profile", "none"], ["--idle-stop", "5"]])
def test_a_line_that_start_refuses_saves_nothing(cli, stand_in, model, words):
    cli("add", model, "--emulate", *words, exit=2)
    assert store.names() == []


def test_a_model_that_cannot_fit_needs_force(cli, stand_in, nvml, seven_b):
    nvml.add(8)
    cli("add", seven_b, exit=6)
    cli("add", seven_b, "--force", "--dry-run")
    assert store.names() == []
    cli("add", seven_b, "--force")
    assert store.names() == ["model"]


@pytest.mark.slow
def test_a_running_server_blocks_no_addition_and_becomes_on_demand_in_place(home, stand_in, model):
    line = (model, "--emulate", "--port", free_port())
    pid = home.json("start", *line, "--name", "a")["pid"]
    home.run("add", *line, "--name", "b")
    assert home.json("start", "a", "--on-demand")["pid"] == pid
    assert store.load("a").on_demand
    assert home.json("status", "a")["pending_edits"] == []
    assert "modelctl restart a" in home.run("add", "a", "--no-on-demand", "--seed", "2").stderr
    assert not store.load("a").on_demand

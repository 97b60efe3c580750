"""What a launch sends out or leaves open, and what `start` and `doctor` say about it."""

from dataclasses import replace

import pytest

from modelctl.runtimes import runtime_named
from modelctl.servers.live import record
from tests.cli import stand_in as running

pytestmark = pytest.mark.usefixtures("stand_in")

RUST = ("--env", "VLLM_USE_RUST_FRONTEND=1")


@pytest.fixture
def dry_run(cli, model, monkeypatch):
    monkeypatch.delenv("VLLM_NO_USAGE_STATS")
    line = ("start", model, "--emulate", "--dry-run", "--json")
    return lambda *words, exit=0: cli(*line, *words, exit=exit).json()


@pytest.mark.parametrize(
    ("words", "value"),
    [
        ((), "1"),
        (("--plain",), "1"),
        (RUST, "1"),
        (("--env", "VLLM_NO_USAGE_STATS=true"), "1"),
        (("--env", "VLLM_NO_USAGE_STATS=0"), "0"),
    ],
)
def test_usage_is_reported_only_if_that_is_turned_on(dry_run, words, value):
    assert dry_run(*words)["env"]["VLLM_NO_USAGE_STATS"] == value


@pytest.mark.parametrize("words", [("--plain",), RUST])
def test_start_names_what_it_cannot_guard(dry_run, words):
    assert "/invocations" in str(dry_run(*words, "--api-key", "hush")["warnings"])
    assert "web page" in str(dry_run(*words)["warnings"])


@pytest.mark.parametrize("words", [(), ("--env", "VLLM_USE_RUST_FRONTEND=auto")])
def test_any_other_launch_is_guarded(dry_run, words):
    launch = dry_run(*words, "--api-key", "hush")
    assert "modelctl.plugin.authentication.Authenticate" in launch["command"]
    assert "/invocations" not in str(launch["warnings"])


def test_an_origin_outside_a_list_is_refused(dry_run):
    error = dry_run("--allowed-origins", "http://localhost:3000", exit=2)["error"]
    assert "JSON list" in error["message"]


@pytest.mark.parametrize(
    ("settings", "route"),
    [
        ("plain = true\n[vllm]", "/invocations"),
        ('runtime = "sglang"\n[sglang]', "/health_generate"),
    ],
)
def test_doctor_names_it_too(cli, home, nvml, settings, route):
    home.write(home.server_file("s"), f'model = "m"\n{settings}\napi-key = "hush"')
    checks = cli("doctor", "--json").json()["checks"]
    [found] = [check for check in checks if check["check"] == "open routes"]
    assert route in found["detail"]


def test_doctor_asks_for_a_restart_of_what_an_older_modelctl_launched(cli, home, nvml):
    with running.stand_in(home, "old"):
        replace(record.read("old"), gate=str(home.root), api_key="hush").save()
        checks = cli("doctor", "--json").json()["checks"]
    [found] = [check for check in checks if check["check"] == "open routes"]
    assert "/invocations" in found["detail"] and found["fix"] == "modelctl restart old"


def test_a_plain_launch_keeps_probes_out_of_its_log_with_vllms_flag(dry_run):
    flag = "--disable-access-log-for-endpoints"
    assert flag not in " ".join(dry_run()["command"])
    assert "/own,/health," in " ".join(dry_run("--plain", flag, "/own")["command"])


@pytest.mark.parametrize(
    ("flags", "awaited"),
    [
        ({"nnodes": 2}, "rank 1 to join on port 29501"),
        (
            {"data-parallel-size": 4, "data-parallel-size-local": 2},
            "ranks 2 to 3 to join on port 29550",
        ),
        ({"data-parallel-size": 4}, "None"),
        ({"nnodes": 2, "node-rank": 1, "headless": True}, "None"),
    ],
)
def test_a_head_knows_the_ranks_that_it_waits_for(flags, awaited):
    assert str(runtime_named("vllm").peers(flags)) == awaited

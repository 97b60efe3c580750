"""Servers and a router of the last release go on working when the code under them is replaced."""

import subprocess
from pathlib import Path

import psutil
import pytest

from tests.router.fleet import Fleet
from tests.support.environments import change_vllm_version
from tests.support.processes import is_alive, wait_until

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
RELEASE = "e270988"
SHIPPED = ("modelctl", "kernels", "profiles", "units")


@pytest.fixture
def fleet(home):
    """The release runs a router and the servers a and b. There is no room for c beside them."""
    release, installed = home.root / "release", home.root / "installed"
    release.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE, *SHIPPED], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=release, check=True)
    installed.symlink_to(release)
    home.env["PYTHONPATH"] = f"{installed}:{installed}/kernels"
    with Fleet(home, room_for=2) as fleet:
        change_vllm_version(home, "0.35.0")  # the one that the release knew
        fleet.route()
        for name in "abc":
            fleet.add(name, "--on-demand")
        for name in "ab":
            fleet.ask(name).raise_for_status()
        assert (release / "modelctl/endings").is_dir() and runs_the_release(home, "b")
        installed.unlink()
        installed.symlink_to(ROOT)
        yield fleet


def runs_the_release(home, name):
    """Only the release's bundles hold the package `endings`."""
    server = psutil.Process(home.json("status", name)["pid"])
    bundle = server.environ()["PYTHONPATH"].partition(":")[0]
    return Path(bundle, "modelctl/endings").is_dir()


def during_a_stream(fleet, name, *command):
    """Run a command that must wait for a response that is under way."""
    before = len(fleet.notes(name, "requests"))
    stream = fleet.ask_later(name, chunks=20, gap=0.15)
    wait_until(lambda: len(fleet.notes(name, "requests")) > before, what="the stream to begin")
    fleet.home.run(*command)
    assert stream.result().text.count("data:") == 21


def test_the_old_router_wakes_and_evicts_and_the_new_commands_lose_no_request(fleet):
    home = fleet.home
    old_router = psutil.Process(home.json("router", "status")["pid"])
    assert fleet.states() == {"a": "ready", "b": "ready", "c": "stopped"}

    fleet.ask("c").raise_for_status()
    assert fleet.states() == {"a": "stopped", "b": "ready", "c": "ready"}
    assert runs_the_release(home, "b") and not runs_the_release(home, "c")

    during_a_stream(fleet, "b", "restart", "b", "--wait")
    assert not runs_the_release(home, "b")
    fleet.ask("b").raise_for_status()

    assert is_alive(old_router)
    during_a_stream(fleet, "c", "router", "stop")
    assert not is_alive(old_router)
    home.json("router", "start")
    fleet.ask("c").raise_for_status()

"""What the router does when its own files, or what a sleeping server needs, have gone."""

import os
import shutil
from dataclasses import replace

import httpx
import pytest

from modelctl import paths
from modelctl.errors import BadInput
from modelctl.router import presence, room, settings
from modelctl.supervisors.proc import Process


def test_a_router_is_found_without_its_state_and_only_from_its_own_home(fleet, cli, monkeypatch):
    pid = fleet.route()["pid"]
    shutil.rmtree(paths.host_state_dir().parent)
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("XDG_STATE_HOME", str(fleet.home.root / "other"))
        assert presence.running() is None
    assert cli("router", "status", "--json").json()["pid"] == pid
    cli("router", "stop", "--force", exit=0)
    with pytest.raises(httpx.ConnectError):
        fleet.ask("a")


def test_its_key_outlasts_the_secrets_file_until_it_is_unset():
    keyed = settings.Settings(api_key="hush")
    settings.save(keyed)
    presence.announce(Process(os.getpid(), 0, "an earlier boot"), "detached", keyed, "token")
    shutil.rmtree(paths.secrets_dir())
    assert settings.load() == keyed
    settings.save(replace(keyed, api_key=None))
    assert settings.load().api_key is None


def test_nothing_is_evicted_for_a_server_whose_runtime_is_broken(fleet, monkeypatch):
    fleet.add("b", "--on-demand")
    fleet.home.write("env/lib/python3/site-packages/vllm/__init__.py", "import gone")
    monkeypatch.setattr(room, "fewest", lambda candidates, _fits: candidates)
    assert not room.victims_for("b", [])  # with nothing to lose, the start will find out
    with pytest.raises(BadInput, match="No module named 'gone'"):
        room.victims_for("b", ["a"])

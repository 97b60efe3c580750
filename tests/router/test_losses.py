"""What the router does when its own files, or what a sleeping server needs, have gone."""

import os
import shutil
from dataclasses import asdict, replace

import httpx
import pytest

from modelctl import paths
from modelctl.errors import BadInput
from modelctl.router import discovery, room, settings
from modelctl.servers.definition import store
from modelctl.supervisors.proc import Process

pytestmark = pytest.mark.slow


def test_a_router_is_found_without_its_state_and_only_from_its_own_home(fleet, cli, monkeypatch):
    pid = fleet.route()["pid"]
    shutil.rmtree(paths.host_state_dir().parent)
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("XDG_STATE_HOME", str(fleet.home.root / "other"))
        assert discovery.running() is None
    assert cli("router", "status", "--json").json()["pid"] == pid
    cli("router", "stop", "--force", exit=0)
    with pytest.raises(httpx.ConnectError):
        fleet.ask("a")


def test_its_key_outlasts_the_secrets_file_until_it_is_unset():
    keyed = settings.Settings(api_key="hush")
    settings.save(keyed)
    gone = Process(os.getpid(), 0, "an earlier boot")
    discovery.announce(discovery.RouterProcess(gone, "detached", asdict(keyed), "token"))
    shutil.rmtree(paths.secrets_dir())
    assert settings.load() == keyed
    settings.save(replace(keyed, api_key=None))
    assert settings.load().api_key is None


@pytest.mark.parametrize("left", [None, "", 'api_key = ""'])
def test_it_does_not_start_on_another_host_without_its_key(cli, left):
    settings.save(settings.Settings(api_key="hush"))
    settings.secrets_path().unlink() if left is None else settings.secrets_path().write_text(left)
    assert cli("router", "start", "--json", exit=2).json()["error"]["code"] == "needs-api-key"


def test_its_owners_leave_to_go_without_a_key_is_saved():
    settings.save(settings.Settings(host="0.0.0.0", no_api_key=True))
    settings.load().require_key()
    with pytest.raises(BadInput, match="no API key"):
        replace(settings.load(), no_api_key=False).require_key()


def test_nothing_is_evicted_for_a_server_that_would_be_open(fleet, monkeypatch):
    fleet.add("b", "--on-demand")
    store.save(replace(store.load("b"), flags={"host": "0.0.0.0"}))
    monkeypatch.setattr(room, "fewest", lambda candidates, *_: candidates)
    with pytest.raises(BadInput, match="no API key"):
        room.victims_for("b", ["a"])


def test_nothing_is_evicted_for_a_server_whose_runtime_is_broken(fleet, monkeypatch):
    fleet.add("b", "--on-demand")
    fleet.home.write("env/lib/python3/site-packages/vllm/__init__.py", "import gone")
    monkeypatch.setattr(room, "fewest", lambda candidates, *_: candidates)
    assert not room.victims_for("b", [])  # with nothing to lose, the start will find out
    with pytest.raises(BadInput, match="No module named 'gone'"):
        room.victims_for("b", ["a"])

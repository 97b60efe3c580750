"""What only the unit does, under real systemd: restarts, drop-ins, the journal and boot."""

import os
import sys
from pathlib import Path

import pytest

from modelctl import paths
from modelctl.supervisors import ServerService, systemd
from tests.servers.operations.served import KEY
from tests.servers.operations.stand_in import StandIn
from tests.support.processes import wait_until
from tests.support.systemd import unit

pytestmark = [pytest.mark.slow, pytest.mark.systemd]


@pytest.fixture(scope="module")
def served(module_home):
    served = StandIn(module_home(systemd=True))
    # systemd must take this path as text.
    served.home.env["XDG_STATE_HOME"] = str(served.home.root / """s t%h$A'"\\e""")
    served.started = served.start("--max-model-len", "4096")
    yield served
    served.do("stop", "--force")
    served.do("remove")


def drop_in(served, name, text):
    units = Path(served.home.systemd.show(served.name, "FragmentPath")).parent
    path = served.home.write(units / f"{unit(served.name)}.d" / name, text)
    served.home.systemd.systemctl("daemon-reload")
    return path


def as_host(name, served, monkeypatch):
    """Let the test's own process act on this server, under another host name."""
    for variable, value in served.home.env.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setattr("os.uname", lambda: type("Uname", (), {"nodename": name}))


def test_start_warns_exactly_when_lingering_is_off(served):
    warned = "loginctl enable-linger" in str(served.started["warnings"])
    assert warned != systemd.lingering()


def test_the_journal_has_the_log(served):
    wait_until(lambda: "startup complete" in served.home.systemd.log(served.name), what="the log")


def test_enable_and_disable(served):
    manager = served.home.systemd
    served.do("enable")
    assert manager.show(served.name, "UnitFileState") == "enabled"
    served.do("disable")
    assert manager.show(served.name, "UnitFileState") == "disabled"
    assert served.status()["pid"] == served.started["pid"]


def test_a_killed_engine_comes_back_as_launched_after_another_install_has_started_one(served):
    home, other = served.home, StandIn(served.home, "other")
    python = home.root / "second-install/bin/python"
    python.parents[1].symlink_to(sys.prefix)
    home.executable, usual = python, home.executable
    elsewhere = {"XDG_STATE_HOME": home.root / "other-state"}
    home.run("-m", "modelctl", "start", *other.words("--no-wait"), env=elsewhere)
    home.executable = usual
    for verb in (["stop", "--force"], ["remove"]):
        other.do(*verb, env=elsewhere)
    python.parents[1].unlink()

    saved = served.file.read_text()
    served.file.write_text("not = [toml")
    served.engine().kill()
    wait_until(lambda: home.systemd.show(served.name, "NRestarts") == "1", 90, "a restart")
    assert served.until(state="ready")["max_model_len"] == 4096
    assert served.ask().status_code == 200
    served.file.write_text(saved)


def test_a_drop_in_sets_variables_and_the_key(served):
    path = drop_in(served, "key.conf", f"[Service]\nEnvironment=VLLM_API_KEY={KEY} NCCL_DEBUG=x\n")
    for _ in range(2):
        served.do("restart", env={"VLLM_API_KEY": ""})
        assert [served.ask(key=key).status_code for key in (KEY, "x")] == [200, 401]
    assert served.family()[0].environ()["NCCL_DEBUG"] == "x"
    served.do("restart", "--host", "0.0.0.0")
    path.unlink()
    served.do("restart")  # beyond loopback, the key outlasts its drop-in
    assert [served.ask(key=key).status_code for key in (KEY, "x")] == [200, 401]
    served.do("restart", "--unset", "host")
    assert served.ask(key="x").status_code == 200


def test_a_unit_that_another_host_enabled_starts_here_only_when_asked(served, monkeypatch):
    manager = served.home.systemd

    def starts_as_at_boot():
        served.do("stop", "--force")
        manager.systemctl("start", unit(served.name))
        return manager.show(served.name, "ConditionResult") == "yes"

    with monkeypatch.context() as patch:
        as_host("another-host", served, patch)
        systemd.Systemd().enable(ServerService(served.name))
    assert not starts_as_at_boot()
    assert served.do("start")["state"] == "ready"
    served.do("enable")
    assert starts_as_at_boot()
    served.do("disable")
    assert manager.show(served.name, "UnitFileState") == "enabled"
    assert not starts_as_at_boot()
    served.do("start")


def test_a_crash_after_the_host_was_renamed(served, monkeypatch):
    before = Path(served.family()[0].environ()["MODELCTL_STATE_DIR"])
    as_host("renamed", served, monkeypatch)
    systemd.Systemd().resume(served.name)
    assert (paths.state_dir(served.name) / "launch.json").samefile(before / "launch.json")


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a folder to another user")
def test_the_runtime_folder_that_su_leaves_behind_is_not_used(home):
    assert paths.xdg_runtime_dir() == home.root / "run"
    os.chown(home.root / "run", 12345, 12345)
    assert paths.xdg_runtime_dir() == Path("/run/user/0")


def test_the_start_limit_is_explained_and_a_deliberate_start_resets_it(served):
    path = drop_in(served, "quick.conf", "[Service]\nRestartSec=0.1\n")
    dying = served.mood("dying-None", "ValueError: no luck")
    served.family()[0].kill()
    wait_until(lambda: "start limit" in str(served.status()["problem"]), 180, "the start limit")
    assert served.status()["state"] == "failed"
    dying.unlink()
    path.unlink()
    assert served.do("start")["state"] == "ready"

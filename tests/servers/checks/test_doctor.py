import shutil
import socket
from types import SimpleNamespace

import pytest

from modelctl.client import Endpoint
from modelctl.servers.definition.launch import record_path
from modelctl.supervisors import systemd
from tests.cli import stand_in as running
from tests.conftest import require_vllm


@pytest.fixture
def doctor(cli):
    def run(*args, exit=7):
        checks = cli("doctor", "--json", *args, exit=exit).json()["checks"]
        return {check["check"]: check for check in checks}

    return run


@pytest.mark.slow
def test_a_sound_machine_passes(doctor, nvml, monkeypatch):
    require_vllm()
    nvml.add()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**40))
    levels = {name: check["level"] for name, check in doctor(exit=0).items()}
    assert levels.pop("user manager") == "warning"
    assert levels.pop("build tools") != "problem"
    assert levels == dict.fromkeys(["driver", "vLLM", "plugin", "disk", "ports", "exposure"], "ok")


def test_each_problem_is_found(doctor, home, stand_in, nvml, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port = stranger.getsockname()[1]
        home.write(
            home.server_file("open"), f'model = "m"\nport = {port}\n[vllm]\nhost = "0.0.0.0"'
        )
        home.write(home.server_file("typo"), 'modle = "m"')
        found = doctor()
    problems = {name for name, check in found.items() if check["level"] == "problem"}
    assert problems == {"server file", "driver", "plugin", "disk", "ports", "exposure"}
    assert found["exposure"]["fix"] == "modelctl add open --new-api-key"


def test_a_user_manager_without_its_bus(doctor, home, stand_in):
    assert "SSH" in doctor()["user manager"]["fix"]
    home.write(f"{home.env['XDG_RUNTIME_DIR']}/systemd/private", "")
    assert "dbus-user-session" in doctor()["user manager"]["fix"]


@pytest.mark.systemd
@pytest.mark.parametrize("lingering", [True, False])
def test_lingering(doctor, systemd_home, stand_in, monkeypatch, tmp_path, lingering):
    monkeypatch.setenv("XDG_RUNTIME_DIR", systemd_home.env["XDG_RUNTIME_DIR"])
    monkeypatch.setattr(systemd, "LINGER_DIR", tmp_path)
    if lingering:
        (tmp_path / systemd.linger_command().split()[-1]).touch()
    found = doctor()
    assert found["user manager"]["level"] == "ok"
    assert found["lingering"]["level"] == ("ok" if lingering else "problem")


@pytest.mark.parametrize(
    ("text", "level"),
    [
        ('host = "0.0.0.0"\nno_api_key = true', "warning"),
        ('host = "0.0.0.0"', "problem"),
        ("# has-api-key\n", "problem"),
    ],
)
def test_a_router_without_its_key_is_found(doctor, home, stand_in, text, level):
    home.write(".config/modelctl/router.toml", text)
    found = doctor()["router"]
    assert (found["level"], found["fix"]) == (level, "modelctl router start --new-api-key")


def test_a_damaged_file_hides_no_open_server_and_ends_no_report(doctor, home, stand_in):
    with running.stand_in(home, "open"), running.stand_in(home, "unrecorded"):
        running.launch_at(Endpoint("0.0.0.0", 1), "open").save()
        home.write(home.server_file("open"), 'modle = "m"')
        record_path("unrecorded").unlink()
        found = doctor()
    assert found["exposure"]["fix"] == "modelctl restart open --new-api-key"
    assert "unrecorded runs as pid" in found["launch record"]["detail"]

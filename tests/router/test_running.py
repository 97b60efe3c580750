"""Starting and stopping the router itself, detached and under real systemd."""

import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest

from modelctl.router import control, discovery
from modelctl.router.settings import Settings
from modelctl.supervisors.base import SupervisorState
from modelctl.supervisors.proc import Process
from tests.cli.json_keys import assert_documented
from tests.support.processes import is_alive, wait_until


@pytest.mark.slow
def test_stop_drains_and_a_killed_router_leaves_its_servers_to_the_next(fleet):
    fleet.add("a", "--on-demand", "--idle-stop", "1h")
    started = fleet.route()
    assert_documented("router", started, absent="servers enabled")
    assert (started["supervisor"], fleet.route()["changed"]) == ("detached", False)
    fleet.ask("a").raise_for_status()

    os.kill(started["pid"], signal.SIGKILL)
    assert fleet.states() == {"a": "ready"}
    wait_until(lambda: fleet.home.json("router", "status")["state"] == "ready", what="its return")
    assert fleet.home.json("router", "status")["pid"] != started["pid"]
    assert "is started again" in fleet.home.run("router", "logs").stdout
    with fleet.stalling("a"):
        long = fleet.ask_later("a", chunks=1, stalls=True)
        wait_until(lambda: len(fleet.notes("a", "requests")) == 2, what="the long request")
        assert "still draining" in fleet.home.run("router", "stop", "--timeout", 0, exit=4).stderr
    fleet.home.run("router", "stop")

    assert long.result().text.endswith("[DONE]\n\n")
    assert len(fleet.notes("a", "starts")) == 1
    with pytest.raises(httpx.ConnectError):
        fleet.ask("a")

    keeper = psutil.Process(fleet.home.json("router", "start")["pid"]).parent()
    fleet.home.run("router", "stop", "--force")
    wait_until(lambda: not is_alive(keeper), what="its keeper to leave")
    assert fleet.home.json("router", "status")["state"] == "stopped"


@pytest.mark.systemd
def test_under_systemd_its_own_restart_refuses_nobody(systemd_home, new_fleet):
    fleet, systemd, name = new_fleet(systemd_home), systemd_home.systemd, systemd_home.name("a")
    fleet.add(name, "--on-demand")
    first = fleet.route("--api-key", "secret-router")
    assert first["supervisor"] == "systemd"
    unit = systemd.systemctl("show", "--value", "-p", "Id", "modelctl-router*.service")
    assert "secret-router" not in systemd.systemctl("cat", unit)
    fleet.http.headers["x-api-key"] = "secret-router"
    done = threading.Event()

    def client():
        while not done.is_set():
            assert fleet.ask(name, chunks=3, gap=0.02).text.endswith("[DONE]\n\n")

    clients = [fleet.background.submit(client) for _ in range(4)]
    try:
        wait_until(lambda: fleet.notes(name, "requests"), what="traffic")
        systemd.systemctl("restart", unit)
        # systemctl returns before its router serves, and each of the two is to take requests.
        wait_until(lambda: fleet.home.json("router", "status")["pid"] not in (None, first["pid"]))
        second = fleet.route("--max-wait", "5m")
    finally:
        done.set()
    for each in clients:
        each.result()
    assert second["pid"] != first["pid"]

    os.kill(second["pid"], signal.SIGKILL)
    assert httpx.get(f"{fleet.url}/health", timeout=60, trust_env=False).status_code == 200
    assert fleet.home.json("status", name)["supervisor"] == "systemd"
    assert len(fleet.notes(name, "starts")) == 1

    fleet.home.run("router", "enable")
    assert systemd.systemctl("is-enabled", unit) == "enabled"
    fleet.home.run("router", "disable")
    fleet.home.run("router", "stop")
    with pytest.raises(httpx.ConnectError):
        httpx.get(fleet.url, trust_env=False)
    assert not systemd.systemctl("cat", unit, check=False)


def test_a_router_that_has_lost_its_main_process_is_not_taken_for_the_new_one(monkeypatch):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        doomed, new = (SimpleNamespace(process=Process.of(p)) for p in (os.getppid(), child.pid))
        monkeypatch.setattr(discovery, "running", iter([doomed, new]).__next__)
        unit = SimpleNamespace(state_of=lambda _: SupervisorState("spawning", pid=os.getpid()))
        assert control._await_listening(None, unit) is new


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("start --host 0.0.0.0", "--no-api-key"),
        ("run --host 0.0.0.0", "--no-api-key"),
        ("start --api-key a --api-key b", "given twice"),
        ("start --api-key a --no-api-key", "exclude each other"),
        ("run --new-api-key", "modelctl router start|restart|enable"),
        ("start --host example", "must be an IP address"),
        ("start --port 70000", "between 1 and 65535"),
        ("start --max-wait 5", "with its unit"),
        ("start --allow-origin localhost:3000", "is not an origin"),
        ("start --allow-origin https://*.example.com", "is not an origin"),
        ("start --api-key=", "is empty"),
        ("start --api-key é", "printable ASCII"),
        ("stop --port 1", "modelctl router start|restart|enable|run"),
        ("reload", "start"),
    ],
)
def test_bad_settings_are_refused_and_not_saved(cli, home, words, said):
    assert said in cli("router", *words.split(), exit=2).stderr
    assert not (home.root / ".config/modelctl").exists()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("prot = 1", "Did you mean port?"),
        ('port = "1"', "must be a whole number"),
        ("allow_origins = [1]", "a list of texts"),
        ('api_key = "secret"', "not kept here"),
        ("port = ", "not valid TOML"),
    ],
)
def test_a_wrong_file_is_named(cli, home, text, said):
    file = home.write(".config/modelctl/router.toml", text)
    error = cli("router", "start", exit=2).stderr
    assert said in error
    assert str(file) in error


def test_a_taken_port_names_its_holder(cli):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        error = cli("router", "start", "--port", holder.getsockname()[1], exit=2).stderr
    assert f"pid {os.getpid()}" in error


@pytest.mark.slow
def test_only_the_router_itself_loads_its_http_library():
    verbs = "from modelctl.cli import app; [app.command_of(verb) for verb in app.SUMMARIES]"
    code = f"{verbs}; import sys, modelctl.router.control; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_an_origin_is_kept_as_a_browser_sends_it():
    typed = ["HTTPS://Chat.example:443/", "http://a:80", "http://a:8080", "http://a:443"]
    sent = ["https://chat.example", "http://a", "http://a:8080", "http://a:443"]
    assert Settings(allow_origins=typed).allow_origins == sent


@pytest.mark.slow
def test_no_api_key_is_saved_and_warned_of_and_lets_no_page_in(fleet):
    fleet.route("--host", "0.0.0.0", "--no-api-key")
    assert "no API key" in fleet.route()["warnings"][-1]
    assert fleet.http.get("/v1/models").status_code == 200
    rebound = {"Host": "page.example", "Origin": "http://page.example"}
    assert fleet.http.get("/v1/models", headers=rebound).status_code == 403


@pytest.mark.systemd
def test_a_unit_that_its_user_wrote_or_masked_is_respected(systemd_home, new_fleet):
    fleet, systemctl = new_fleet(systemd_home), systemd_home.systemd.systemctl
    fleet.route()
    unit = Path(systemctl("show", "--value", "-p", "FragmentPath", "modelctl-router*.service"))
    ours = unit.read_text()
    fleet.home.run("router", "stop")
    environment = next(line for line in ours.splitlines() if line.startswith("Environment="))
    own = f"[Service]\n{environment}\nRestart=always\nRestartSec=1h\nExecStart="
    try:
        unit.symlink_to(os.devnull)
        assert "unmask" in fleet.home.run("router", "start", exit=2).stderr
        assert not unit.with_suffix(".socket").exists()
        unit.unlink()

        unit.write_text(f"{own}/bin/false\n")
        assert "journalctl" in fleet.home.run("router", "start", exit=1).stderr

        wrapped = f"{own}/bin/sh -c '{sys.executable} -m modelctl router run; true'\n"
        unit.write_text(wrapped)
        assert fleet.route()["state"] == "ready"
        fleet.home.run("router", "stop")
        assert unit.read_text() == wrapped
    finally:
        systemctl("stop", unit.name, check=False)
        unit.unlink(missing_ok=True)

"""A running server is found, guarded and stopped, whatever has become of its files."""

import json
import os
import signal
import socket
import subprocess

import psutil
import pytest

from modelctl import paths
from modelctl.servers.live.instance import Instance
from modelctl.supervisors.proc import Process
from modelctl.supervisors.processes import ProcessGroup
from tests.cli.stand_in import launch_at
from tests.servers.operations.served import KEY, delete
from tests.support.processes import is_alive, wait_until

pytestmark = pytest.mark.slow


def assert_guarded_then_stopped(server, pid):
    status = server.answered_status()
    assert (status["state"], status["pid"]) == ("ready", pid)
    family = server.family()
    with server.busy():
        assert server.do("stop", exit=4)["error"]["code"] == "busy"
        stop = server.home.spawn("stop", server.name, "--wait")
        server.until_draining()
    assert stop.wait() == 0
    assert not any(map(is_alive, family))
    assert server.status()["state"] == "stopped"


def wrapper(server, line):
    script = server.home.write("env/bin/wrapper", f'#!/bin/sh\n{line} "$@"\necho after\n')
    script.chmod(0o755)
    script.with_name("python3").symlink_to("python")
    return script


def test_a_deleted_state_folder(supervised):
    pid = supervised.start("--api-key", KEY)["pid"]
    delete(supervised.home.root / ".local/state/modelctl")
    assert "modelctl restart" in supervised.status()["warnings"][0]
    supervised.do("clear-cache", "--prefix-only")
    assert_guarded_then_stopped(supervised, pid)


def test_an_exported_key_outlasts_a_deleted_state_folder(server):
    server.start(env={"VLLM_API_KEY": KEY})
    delete(server.state)
    server.do("stop")
    server.do("start")
    assert server.ask(key="x").status_code == 401


def test_a_server_with_no_file_left_at_all(server):
    pid = server.start()["pid"]
    for folder in (".local/state/modelctl", ".config/modelctl"):
        delete(server.home.root / folder)
    assert [found["pid"] for found in server.home.json("status")["servers"]] == [pid]
    assert server.home.json("stop")["changed"]


def test_another_homes_server_of_the_same_name_is_not_ours(server, new_home):
    server.start()
    other = new_home()
    other.write(other.server_file("s"), 'model = "a/b"')
    assert not other.json("stop", "--force")["changed"]
    assert server.ask().status_code == 200


def test_a_changed_host_name(server, cli, monkeypatch):
    pid = server.start()["pid"]
    renamed = type("Uname", (), {"nodename": "renamed", "machine": "x86_64"})
    monkeypatch.setattr("os.uname", lambda: renamed)
    assert cli("status", "s", "--json").json()["pid"] == pid
    with server.busy():
        cli("stop", exit=4)
    assert (server.home.root / ".local/state/modelctl/renamed/servers/s/server.log").exists()
    cli("stop", exit=0)
    cli("remove", exit=0)
    wait_until(lambda: not server.home.processes(), what="the watchdog to leave")
    assert not list(server.home.root.glob(".local/state/modelctl/*/servers/*"))


def test_damaged_state_and_keys_from_a_later_release(server, cli):
    pid = server.start()["pid"]
    for name in ("process.json", "launch.json"):
        path = server.state / name
        sound = path.read_text()
        mistyped = json.dumps(json.loads(sound) | {"pid": None, "flags": 3})
        for damaged in ("", "[]", "null", sound[:20], "\0\xff", mistyped):
            path.write_text(damaged)
            status = cli("status", "s", "--json", exit=0).json()
            assert (status["state"], status["pid"]) == ("ready", pid), (name, damaged)
        later = json.loads(sound) | {"later": 1}
        later.get("server", {})["later"] = 1
        later.get("endpoint", []).append("later")
        path.write_text(json.dumps(later))
        status = cli("status", "s", "--json", exit=0).json()
        assert (status["state"], status["warnings"]) == ("ready", [])
        path.write_text("")
    assert_guarded_then_stopped(server, pid)


def test_a_stopped_servers_damaged_record_is_replaced(server):
    server.start()
    server.do("stop")
    (server.state / "launch.json").write_text("{")
    assert "modelctl start s" in server.status()["problem"]["fix"]
    assert server.do("start")["state"] == "ready"


def test_a_deleted_runtime_folder_leaves_the_gate(server):
    pid = server.start()["pid"]
    delete(server.home.root / "run")
    assert server.do("clear-cache", "--prefix-only")["warnings"] == []
    assert_guarded_then_stopped(server, pid)


def test_a_wrapper_script(supervised):
    script = wrapper(supervised, supervised.executable)
    pid = supervised.start("--executable", script)["pid"]
    assert_guarded_then_stopped(supervised, pid)
    assert "Shutting down" in supervised.log()


def test_a_wrapper_that_clears_the_environment(server):
    kept = 'MODELCTL_GATE="$MODELCTL_GATE" PYTHONPATH="$PYTHONPATH"'
    script = wrapper(server, f"env -i {kept} {server.executable}")
    assert_guarded_then_stopped(server, server.start("--executable", script)["pid"])


def test_a_runtime_that_outlives_its_wrapper(server):
    shell = psutil.Process(server.start("--executable", wrapper(server, server.executable))["pid"])
    [runtime] = [child for child in shell.children() if "serve" in child.cmdline()]
    shell.send_signal(signal.SIGKILL)
    wait_until(lambda: not is_alive(shell))
    assert_guarded_then_stopped(server, runtime.pid)


def test_the_earlier_children_of_a_shell_that_became_the_server_are_left_alone(server):
    home = server.home
    home.run("add", *server.words())
    line = ["sh", "-c", 'sleep 600 & exec "$0" run', home.executable]
    with subprocess.Popen(line, env=home.environ(), stdout=subprocess.DEVNULL):
        server.until(state="ready")
        [bystander] = [process for process in server.family() if process.name() == "sleep"]
        server.do("stop")
    assert is_alive(bystander)


def test_a_joined_rank_whose_log_is_gone_is_unknown_rather_than_loading(home):
    with socket.create_server(("127.0.0.1", 0)) as head:
        port = head.getsockname()[1]
        flags = {"headless": True, "data-parallel-rpc-port": port}
        rank = Instance(launch_at(None, flags=flags), ProcessGroup(Process.of(os.getpid())))
        assert rank.listening() is False
        with socket.create_connection(("127.0.0.1", port)):
            assert rank.listening() is None
            home.write(paths.log_file("one"), "Loading\n")
            assert rank.listening() is False

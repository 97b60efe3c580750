import json
import signal
import time
from dataclasses import replace

import pytest

from modelctl import paths
from modelctl.servers.live import record
from tests.cli.stand_in import stand_in


@pytest.mark.slow
def test_a_hung_or_damaged_server_does_not_hide_the_others(cli, home):
    home.write(paths.state_dir("damaged") / "launch.json", "{")
    with stand_in(home, "hung") as hung, stand_in(home, "well"):
        hung.send_signal(signal.SIGSTOP)
        servers = cli("status", "--json", exit=0).json()["servers"]
    assert [(each["name"], each["state"]) for each in servers] == [
        ("damaged", "failed"),
        ("hung", "unhealthy"),
        ("well", "ready"),
    ]
    assert [each["requests_running"] for each in servers] == [None, None, 0]


def test_no_servers(cli):
    assert cli("status", "--json", exit=0).json() == {"servers": [], "router": None}
    assert "modelctl start MODEL" in cli("status", exit=0).stdout


def test_the_kernels_self_test_is_shown_only_if_this_process_made_it(home, cli):
    def shown(written, mismatch=None):
        report = {"written": written, "device": "NVIDIA H100", "mismatch": mismatch}
        home.write(paths.state_dir("one") / "kernel.json", json.dumps(report))
        return cli("status", "one", "--json").json()["kernel"]

    with stand_in(home, "one"):
        replace(record.read("one"), env={"MODELCTL_KERNEL_REPORTS": "set"}).save()
        assert shown(0) == {"self_test": "unknown", "device": None}
        assert shown(time.time(), "row 3")["self_test"] == "failed"
        assert shown(time.time()) == {"self_test": "passed", "device": "NVIDIA H100"}
        assert "self-test passed on NVIDIA H100" in cli("status").stdout

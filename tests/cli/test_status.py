import signal

import pytest

from modelctl import paths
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
    assert cli("status", "--json", exit=0).json() == {"servers": []}
    assert "modelctl start MODEL" in cli("status", exit=0).stdout

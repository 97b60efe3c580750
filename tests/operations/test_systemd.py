"""What only the unit does: restarts, their limit, the journal and boot."""

import pytest

from modelctl.supervisors import systemd
from tests.operations.served import Served
from tests.support.processes import wait_until

pytestmark = [pytest.mark.vllm, pytest.mark.systemd]


@pytest.fixture(scope="module")
def served(module_home, tiny_model):
    served = Served(module_home(systemd=True))
    # systemd must take this path as text.
    served.home.env["XDG_STATE_HOME"] = str(served.home.root / """s t%h$A'"\\e""")
    served.started = served.start(tiny_model, "--max-model-len", "4096")
    yield served
    served.do("stop", "--force")
    served.do("remove")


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


def test_a_killed_engine_comes_back_as_it_was_launched(served):
    file = served.home.server_file(served.name)
    saved = file.read_text()
    file.write_text("not = [toml")
    served.engine().kill()
    wait_until(lambda: served.home.systemd.show(served.name, "NRestarts") == "1", 90, "a restart")
    assert served.until(state="ready")["max_model_len"] == 4096
    assert served.ask().status_code == 200
    file.write_text(saved)


def test_the_start_limit_is_explained_and_a_deliberate_start_resets_it(served):
    def killed_until_failed():
        status = served.status()
        if status["pid"]:
            served.family()[0].kill()
        return status["state"] == "failed" and status

    assert "start limit" in wait_until(killed_until_failed, 120)["problem"]["cause"]
    assert served.do("start")["state"] == "ready"

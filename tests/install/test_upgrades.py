"""One server under systemd, with vLLM in another environment, outlives its modelctl."""

import shutil
from importlib.metadata import version

import httpx
import pytest

from tests.install.installers import build_wheel, copy_of_checkout, with_uv
from tests.servers.operations.served import Served
from tests.servers.operations.stand_in import StandIn
from tests.support.processes import wait_until
from tests.support.stock_vllm import VLLM

pytestmark = [pytest.mark.slow, pytest.mark.systemd]

PROFILE_BUDGET = 5


@pytest.fixture
def next_release(tmp_path):
    """A release whose kernels would stop any server that loaded them by mistake."""
    source = copy_of_checkout(tmp_path / "source")
    project = source / "pyproject.toml"
    project.write_text(project.read_text().replace(f'"{version("modelctl")}"', '"99.0"', 1))
    (source / "kernels/modelctl_kernels/__init__.py").write_text("raise SystemExit('too new')\n")
    return build_wheel(source, tmp_path / "dist")


def thinking_tokens(status):
    """Only modelctl's kernel knows the profile, so this shows that the plugin is at work."""
    request = {
        "messages": [{"role": "user", "content": "Think."}],
        "chat_template_kwargs": {"open_think": True},
        "logit_bias": {ord("a"): 100},
        "max_tokens": 3 * PROFILE_BUDGET,
        "return_token_ids": True,
    }
    url = f"{status['url']}/v1/chat/completions"
    reply = httpx.post(url, json=request, timeout=120, trust_env=False).raise_for_status()
    return reply.json()["choices"][0]["token_ids"].index(ord("\n"))  # The forced text's first.


@pytest.mark.vllm
def test_a_server_survives_an_upgrade(systemd_home, wheel, next_release, tiny_model, tmp_path):
    served = Served(systemd_home, "kept")
    home, name = systemd_home, served.name
    first = tmp_path / "first"
    home.write(".config/modelctl/profiles/brief.toml", f"default = {PROFILE_BUDGET}\n")

    home.executable = with_uv(wheel, first).executable
    flags = ["--name", name, "--profile", "brief", "--emulate", "--executable", VLLM]
    flags += ["--port", served.port]
    started = home.json("start", tiny_model, *flags)
    assert started["supervisor"] == "systemd"
    assert thinking_tokens(started) == PROFILE_BUDGET

    with_uv(next_release, first)
    assert home.run("--version").stdout == "modelctl 99.0\n"
    running = home.json("status", name)
    assert (running["state"], running["pid"]) == ("ready", started["pid"])
    assert thinking_tokens(running) == PROFILE_BUDGET

    # vLLM exits 0 when its engine dies, and the unit repeats the recorded launch all the same.
    served.engine().kill()
    wait_until(lambda: home.systemd.show(name, "NRestarts") == "1", 90, "a restart")
    repeated = served.until(state="ready")
    assert repeated["pid"] != started["pid"]
    assert thinking_tokens(repeated) == PROFILE_BUDGET


def test_the_unit_follows_a_move(systemd_home, wheel, tmp_path):
    home, server = systemd_home, StandIn(systemd_home)
    first, second = tmp_path / "first", tmp_path / "second 100%"
    home.executable = with_uv(wheel, first).executable
    server.start()
    assert str(first) in home.systemd.show(server.name, "ExecStart")

    shutil.rmtree(first)
    home.executable = with_uv(wheel, second).executable
    server.do("restart")
    assert str(tmp_path / "second 100") in home.systemd.show(server.name, "ExecStart")
    assert server.ask().status_code == 200
    assert server.do("clear-cache", "--prefix-only")["pid"]  # Only modelctl's gate serves this.

    server.do("stop")
    assert home.systemd.show(server.name, "ActiveState") == "inactive"

"""Real vLLM, emulated, in a real container."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.servers.operations.served import Served, is_engine
from tests.support.engines import mount_options
from tests.support.processes import is_alive, wait_until

pytestmark = pytest.mark.vllm

IMAGE = "localhost/vllm:emulated"
ON_REQUEST = pytest.mark.skipif(
    "MODELCTL_TEST_DOCKER" not in os.environ,
    reason="set MODELCTL_TEST_DOCKER=1; test_container_lifecycle.py runs this client on a stand-in",
)


def budgeted_text(served):
    """What a model that would say "a" for ever says within a budget of 8."""
    steering = {"prompt": "<think>", "logit_bias": {ord("a"): 100}, "skip_special_tokens": False}
    return served.ask(24, thinking_token_budget=8, **steering).json()["choices"][0]["text"]


@pytest.mark.parametrize(
    "engine",
    [pytest.param("podman", marks=pytest.mark.systemd), pytest.param("docker", marks=ON_REQUEST)],
    ids=["podman under systemd", "docker client on podman"],
)
def test_from_start_to_stop(podman_in, tiny_model, engine):
    podman = podman_in(systemd=engine == "podman", docker=engine == "docker")
    podman.make_image(IMAGE, entrypoint=["vllm", "serve"], path=f"{sys.prefix}/bin")
    served = Served(podman.home)
    mounts = mount_options(f"{sys.prefix}:{sys.prefix}:ro")
    started = served.start(tiny_model, "--image", IMAGE, "--engine", engine, *mounts)
    assert started["supervisor"] == ("systemd" if engine == "podman" else "detached")
    text = budgeted_text(served)

    with served.busy():
        served.do("clear-cache", exit=4)
    served.until(requests_running=0)
    with ThreadPoolExecutor() as pool, served.busy(tokens=400) as in_flight:
        clearing = pool.submit(served.do, "clear-cache", "--wait")
        assert "data: [DONE]" in list(in_flight)
    cleared = clearing.result()
    assert cleared["pid"] != started["pid"]
    assert served.ask().is_success, served.home.run("logs", served.name).output

    def whole_family():
        (container,) = podman.containers()
        init = psutil.Process(int(podman("inspect", "--format={{.State.Pid}}", container)))
        family = [init, *init.children(recursive=True)]
        return any(map(is_engine, family)) and family

    family = wait_until(whole_family)
    next(filter(is_engine, family)).kill()
    wait_until(lambda: not any(map(is_alive, family)), 120)
    wait_until(lambda: served.status()["pid"] not in (None, cleared["pid"]), 60)
    wait_until(podman.containers, 60)

    served.do("stop")
    assert served.status()["state"] == "stopped"
    assert not podman.containers()
    wait_until(lambda: not served.home.processes())
    assert re.match(r"a{8}\s*</think>", text), text

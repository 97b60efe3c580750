"""Real vLLM, emulated, in a real container."""

import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.operations.served import Served
from tests.support.engines import mount_options
from tests.support.models import TOKEN_IDS
from tests.support.processes import is_alive, wait_until

pytestmark = pytest.mark.vllm

IMAGE = "localhost/vllm:emulated"


def thinking_tokens(served, budget):
    end = TOKEN_IDS["</think>"]
    body = {
        "model": "tiny",
        "messages": [{"role": "user", "content": "Hi"}],
        "max_tokens": budget + 12,
        "thinking_token_budget": budget,
        "logit_bias": {ord("a"): 100},
        "return_token_ids": True,
    }
    reply = httpx.post(f"{served.url}/v1/chat/completions", json=body, timeout=120, trust_env=False)
    tokens = reply.json()["choices"][0]["token_ids"]
    return tokens[: tokens.index(end)].count(ord("a"))


@pytest.mark.parametrize(
    "engine",
    [pytest.param("podman", marks=pytest.mark.systemd), "docker"],
    ids=["podman under systemd", "docker client on podman"],
)
def test_from_start_to_stop(podman_in, tiny_model, engine):
    podman = podman_in(systemd=engine == "podman", docker=engine == "docker")
    podman.make_image(IMAGE, entrypoint=["vllm", "serve"], path=f"{sys.prefix}/bin")
    served = Served(podman.home)
    mounts = mount_options(f"{sys.prefix}:{sys.prefix}:ro")
    started = served.start(tiny_model, "--image", IMAGE, "--engine", engine, *mounts)
    assert started["supervisor"] == ("systemd" if engine == "podman" else "detached")
    assert 0 < thinking_tokens(served, 8) <= 8

    with served.busy():
        served.do("clear-cache", exit=4)
    served.until(requests_running=0)
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(served.streamed_tokens, 400)
        served.until(requests_running=1)
        cleared = served.do("clear-cache", "--wait")
        assert in_flight.result() == 400
    assert cleared["pid"] != started["pid"]

    (container,) = podman.containers()
    init = psutil.Process(int(podman("inspect", "--format={{.State.Pid}}", container)))
    family = [init, *init.children(recursive=True)]
    next(process for process in family if "EngineCor" in process.name()).kill()
    wait_until(lambda: not any(map(is_alive, family)), 120)
    if engine == "podman":
        wait_until(lambda: served.status()["pid"] not in (None, cleared["pid"]), 60)
        wait_until(podman.containers, 60)
    else:
        served.until(state="failed")

    served.do("stop")
    assert served.status()["state"] == "stopped"
    assert not podman.containers()
    wait_until(lambda: not served.home.processes(), 10)

"""The other proxies that the router is measured against. uv fetches them on first use."""

import json
import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil
from uv import find_uv_bin

from tests.support.processes import free_port, kill_all, wait_until

PROXYD = "/usr/lib/systemd/systemd-socket-proxyd"
VLLM_ROUTER = "vllm-router==0.1.17"
LITELLM = "litellm[proxy]==1.108.22"


class Way(NamedTuple):
    """A proxy that is running, and the key that its clients send."""

    port: int
    pid: int
    key: str = "none"


@contextmanager
def proxyd(target: int) -> Iterator[Way]:
    """Run systemd's byte relay. The socket is passed as by systemd, with NoDelay=yes."""
    passing = 'export LISTEN_PID=$$ LISTEN_FDS=1; exec "$@" 3<&0'
    command = ["sh", "-c", passing, "sh", PROXYD, f"127.0.0.1:{target}"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with subprocess.Popen(command, stdin=listener.fileno()) as process:
            try:
                yield Way(listener.getsockname()[1], process.pid)
            finally:
                process.terminate()


@contextmanager
def vllm_router(urls: list[str], key: str) -> Iterator[Way]:
    """Run vllm-router with its `cache_aware` policy, and with no log line for each request."""
    command = ["vllm-router", "--policy", "cache_aware", "--log-level", "warning"]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
    command += ["--worker-startup-check-interval", "1", "--worker-urls", *urls]
    with _serving(VLLM_ROUTER, command, "/health", {"OPENAI_API_KEY": key}) as way:
        yield way._replace(key=key)


@contextmanager
def litellm(urls: list[str], key: str, model: str) -> Iterator[Way]:
    """Run LiteLLM's proxy with no database, so with no personal keys and no usage."""
    members = [
        {"model": f"hosted_vllm/{model}", "api_base": f"{url}/v1", "api_key": key} for url in urls
    ]
    config = {"model_list": [{"model_name": model, "litellm_params": each} for each in members]}
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": f"sk-{key}"}
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "config.yaml")).write_text(json.dumps(config))
        command = ["litellm", "--config", str(file)]
        with _serving(LITELLM, command, "/health/liveliness", env) as way:
            yield way._replace(key=env["LITELLM_MASTER_KEY"])


@contextmanager
def _serving(package: str, command: list[str], health: str, env: dict[str, str]) -> Iterator[Way]:
    port = free_port()
    words = [find_uv_bin(), "tool", "run", "--quiet", "--from", package, *command]
    words += ["--host", "127.0.0.1", "--port", str(port)]

    def answers() -> bool:
        assert uv.poll() is None, f"{command[0]} exited."
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}{health}", trust_env=False).is_success
        return False

    with psutil.Popen(words, env=os.environ | env, stdout=subprocess.DEVNULL) as uv:
        try:
            wait_until(answers, 600, command[0])
            yield Way(port, uv.children()[0].pid)
        finally:
            with suppress(psutil.NoSuchProcess):
                kill_all([*uv.children(recursive=True), uv])

"""An imported Compose file starts in a real container. vLLM is the stand-in."""

import os
import tempfile
from functools import partial
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from modelctl.servers.definition import store
from modelctl.servers.launch.container.target import ImageTarget
from tests.conftest import missing
from tests.servers.launch.container.test_container_lifecycle import IMAGE, SCRIPT, make_image
from tests.servers.operations.served import Served
from tests.support.engines import PYTHON, SYSTEM_MOUNTS, mount_options
from tests.support.processes import free_port, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("compose")]

CACHE = "/root/.cache/huggingface"


def test_it_answers_on_the_published_port_under_the_models_old_name(podman_in, model):
    podman, port = podman_in(), free_port()
    make_image(podman)
    service = {
        "image": IMAGE,
        "command": "--model /models/m --api-key ${KEY:-hush}",
        "environment": ["STAND_IN=/tmp"],
        "ports": [f"127.0.0.1:{port}:8000"],
        "volumes": [f"{model}:/models/m:ro"],
        "ipc": "host",
        "cap_drop": ["NET_RAW"],
    }
    podman.home.write("compose.yaml", yaml.safe_dump({"services": {"vllm": service}}))
    podman.home.run("import", "compose.yaml", "--name", "s")
    podman.home.run("start", "s", "--emulate", "--engine", "podman", *mount_options())
    reply = httpx.get(
        f"http://127.0.0.1:{port}/v1/models", headers={"Authorization": "Bearer hush"}, timeout=60
    )
    assert reply.json()["data"][0]["id"] == "/models/m"


def test_it_and_a_neighbour_find_each_other_by_name(podman_in, model):
    podman = podman_in()
    if not Path("/usr/lib/podman/aardvark-dns").exists():
        missing("CONTAINERS", "aardvark-dns is not installed")
    listening = SCRIPT.replace('"127.0.0.1"', 'sys.argv[sys.argv.index("--host") + 1]')
    make_image(podman, listening)
    served = Served(podman.home, "s")
    llm = {
        "image": IMAGE,
        "command": f"{model} --max-num-seqs 2",
        "ports": [f"127.0.0.1:{served.port}:8000"],
    }
    services = {"llm": llm | {"environment": ["STAND_IN=/tmp"]}, "chat": {"image": "chat"}}
    podman.home.write("compose.yaml", yaml.safe_dump({"name": "ai", "services": services}))
    podman.home.run("import", "compose.yaml", "--name", served.name)
    start = ("start", served.name, "--emulate", "--engine", "podman", *mount_options())
    assert "no network ai_default" in str(podman.home.json(*start, "--dry-run")["warnings"])

    podman("network", "create", "ai_default")
    podman.home.run(*start)  # As the first on the network, it has Podman start the DNS server.
    mounts = [f"--volume={mount}" for mount in SYSTEM_MOUNTS]
    chat = ("--name=chat", "--network=ai_default", f"--entrypoint={PYTHON}", *mounts, IMAGE)
    podman("run", "--detach", *chat, "-m", "http.server", "81")

    def calls(container, url):
        code = f"import urllib.request as r; print(r.build_opener(r.ProxyHandler({{}})).open({url!r}).status)"  # noqa: E501
        return podman("exec", container, PYTHON, "-c", code) == "200"

    (own,) = set(podman.containers()) - {"chat"}
    wait_until(lambda: ":0051" in podman("exec", "chat", "cat", "/proc/net/tcp", "/proc/net/tcp6"))
    assert calls("chat", "http://llm:8000/v1/models")
    assert calls(own, "http://chat:81/")
    assert podman("port", own) == f"8000/tcp -> 127.0.0.1:{served.port}"
    assert served.status()["state"] == "ready"
    served.do("clear-cache")
    assert calls("chat", "http://llm:8000/v1/models")
    served.do("stop")
    names = {process.pid: process.info["name"] for process in psutil.process_iter(["name"])}
    assert "aardvark-dns" in {names.get(process.pid) for process in podman.home.processes()}

    # It then ends by itself. Killed, it would leave its pid in a file that every store shares.
    podman.close()
    wait_until(lambda: not podman.home.processes())


def test_a_user_who_is_not_root_gets_the_cache_that_root_filled(
    podman_in, home, cli, model, monkeypatch
):
    podman = podman_in()
    make_image(podman)
    podman("volume", "create", "hub")
    volume = Path(podman("volume", "inspect", "--format={{.Mountpoint}}", "hub"))
    home.write(volume / "hub/kept", "weights").chmod(0o600)
    for name in ("CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF"):
        monkeypatch.setenv(name, podman.home.env[name])
    monkeypatch.setattr(os, "getuid", lambda: 4321)
    # The image is read into a folder that the real user makes.
    monkeypatch.setattr(tempfile, "mkdtemp", partial(open_folder, tempfile.mkdtemp))
    words = (model, "--name", "s", "--image", IMAGE, "--engine", "podman", "--emulate")
    words += ("--env", f"VLLM_CACHE_ROOT={CACHE}/vllm")
    words += tuple(mount_options(f"hub:{CACHE}", f"{model}:{CACHE}/within"))
    cli("add", *words)
    ImageTarget(store.load("s"), os.environ, print, pull=True)  # the first step of a real start
    assert (model / "config.json").stat().st_uid == 0  # the host's files are left alone

    launch = cli("start", "s", "--dry-run", "--json").json()
    kept = ("--user=", "--volume=hub:", *(f"--volume={mount}" for mount in SYSTEM_MOUNTS))
    options = [word for word in launch["command"] if word.startswith(kept)]
    use = f"cd {launch['env']['HF_HUB_CACHE']} && mkdir .locks && cat kept && id -u"
    assert (
        podman("run", "--network=none", *options, "--entrypoint=sh", IMAGE, "-c", use)
        == "weights4321"
    )


def open_folder(make, **where):
    Path(folder := make(**where)).chmod(0o777)
    return folder

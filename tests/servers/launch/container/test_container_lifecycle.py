"""A server in a real container, with Podman and with the Docker client. vLLM is the stand-in."""

import json
from pathlib import Path

import psutil
import pytest

from tests.servers.operations.served import Served
from tests.support.engines import mount_options, stand_in_files
from tests.support.processes import is_alive, wait_until

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[2].joinpath("stand_in.py").read_text()
IMAGE = "localhost/served:1"


def make_image(podman, script=SCRIPT, **contents):
    files = stand_in_files(script, **contents)
    return podman.make_image(IMAGE, files=files, entrypoint=["vllm", "serve"])


def words(served, model, engine):
    where = ["--name", served.name, "--port", served.port, "--image", IMAGE, "--engine", engine]
    return [model, *where, "--emulate", "--env", "STAND_IN=/tmp", *mount_options()]


def record(served):
    return json.loads(next(served.home.root.glob(".local/state/**/launch.json")).read_text())


def runtime_of(served):
    (pid,) = {c.pid for c in psutil.net_connections() if c.laddr.port == served.port and c.pid}
    return psutil.Process(pid)


@pytest.mark.parametrize("engine", ["podman", "docker"])
def test_the_container_never_outlives_its_server(podman_in, model, engine):
    podman = podman_in(docker=engine == "docker")
    make_image(podman)
    served = Served(podman.home)
    podman("create", "--name=mine", "--label=modelctl.server=mine", IMAGE)

    started = served.home.json("start", *words(served, model, engine), "--api-key", "hush")
    client, runtime = psutil.Process(started["pid"]), runtime_of(served)
    assert runtime.environ()["VLLM_API_KEY"] == "hush"
    assert "hush" not in " ".join(client.cmdline() + runtime.cmdline())
    assert served.status()["state"] == "ready"

    client.kill()
    wait_until(lambda: not is_alive(runtime))
    assert served.until(state="ready")["last_incident"]["kind"] == "crash"

    runtime = runtime_of(served)
    served.do("stop")
    assert not is_alive(runtime) and podman.containers() == ["mine"]


@pytest.mark.systemd
@pytest.mark.parametrize(("engine", "kind"), [("podman", "crash"), ("docker", "hang")])
def test_a_unit_restarts_it_in_a_new_container(podman_in, model, engine, kind):
    podman = podman_in(systemd=True, docker=engine == "docker")
    make_image(podman)
    served = Served(podman.home)
    impatient = ["--hang-timeout", "1s"] if kind == "hang" else []
    pid = served.home.json("start", *words(served, model, engine), *impatient)["pid"]
    first = runtime_of(served)
    if kind == "crash":
        psutil.Process(pid).kill()
    else:
        Path(f"/proc/{first.pid}/root/tmp/metrics").write_text("second-engine-busy")
    wait_until(lambda: served.status()["pid"] not in (None, pid), 120)
    assert served.until(state="ready")["last_incident"]["kind"] == kind
    second = runtime_of(served)
    assert not is_alive(first) and len(podman.containers()) == 1
    served.do("stop")
    assert not is_alive(second) and not podman.containers()


def test_a_moved_tag_waits_for_restart_and_a_roll_back_keeps_the_old_image(podman_in, model):
    podman = podman_in()
    first = make_image(podman)
    served = Served(podman.home)
    served.home.run("start", *words(served, model, "podman"))
    assert record(served)["image_id"] == first

    make_image(podman, package="import torch_gone")
    pid = served.do("clear-cache")["pid"]
    assert "torch_gone" in served.do("restart", exit=2)["error"]["message"]
    assert served.status()["pid"] == pid

    make_image(podman, "raise ValueError('a bad build')")
    message = served.do("restart", exit=1)["error"]["message"]
    assert "a bad build" in message and "serving again" in message
    assert record(served)["image_id"] == first

    newer, pid = make_image(podman, version="0.36.0"), served.status()["pid"]
    with podman.publishing(IMAGE) as published:
        assert (
            served.do("restart", "--image", f"{published}.x", exit=2)["error"]["code"]
            == "unknown-image"
        )
        assert served.status()["pid"] == pid
        served.do("restart", "--image", published)
    assert (record(served)["image_id"], record(served)["runtime_version"]) == (newer, "0.36.0")


def test_in_the_foreground_with_a_wrapping_entry_point_and_a_mounted_model(podman_in, model):
    podman = podman_in()
    files = stand_in_files(SCRIPT) | {"wrap.sh": '#!/bin/sh\necho banner\nSTAND_IN=/tmp exec "$@"'}
    podman.make_image(IMAGE, files=files, entrypoint=["/wrap.sh"])
    served = Served(podman.home)
    where = ["--name", served.name, "--port", served.port, "--image", IMAGE, "--emulate"]
    line = [*where, *mount_options(f"{model.parent}:/models:ro")]
    assert "/models/absent" in served.home.run("add", "/models/absent", *line, exit=2).stderr
    served.home.run("add", f"/models/{model.name}", *line)
    assert 'engine = "podman"' in served.home.server_file(served.name).read_text()

    run = served.home.spawn("run")
    assert served.until(state="ready")["supervisor"] == "foreground"
    assert record(served)["plan"]["verdict"] == "fits"
    assert "banner" in served.home.run("logs").stdout
    run.terminate()
    run.wait(120)
    wait_until(lambda: not podman.containers())

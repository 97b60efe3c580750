"""An imported Compose file starts in a real container. vLLM is the stand-in."""

import httpx
import pytest
import yaml

from tests.servers.launch.container.test_container_lifecycle import IMAGE, make_image
from tests.support.engines import mount_options
from tests.support.processes import free_port


@pytest.mark.slow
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
        f"http://127.0.0.1:{port}/v1/models", headers={"Authorization": "Bearer hush"}
    )
    assert reply.json()["data"][0]["id"] == "/models/m"

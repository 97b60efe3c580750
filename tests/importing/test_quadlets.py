"""Quadlets, whose reader is held to Podman's own generator."""

import random
import shutil
import subprocess

import pytest

from tests.conftest import missing

START = "[Container]\nImage=docker.io/vllm/vllm-openai\nExec=m\nPublishPort=8000:8000\n"
KEY = START + "Secret=door,type=env,target=VLLM_API_KEY"
REFERRED_TO = {
    "hub.volume": "[Volume]",
    "named.volume": "[Volume]\nVolumeName=weights",
    "ai.network": "[Network]",
    "web.network": "[Network]\nNetworkName=front",
    "vllm.image": "[Image]\nImage=docker.io/vllm/vllm-openai:v1",
    "mine.build": "[Build]\nImageTag=localhost/vllm-openai:mine\nSetWorkingDirectory=unit",
    "container.d/all.conf": "[Container]\nEnvironment=SHARED=1",
    "llm.container.d/own.conf": "[Container]\nEnvironment=OWN=1",
    "one.env": "FROM_FILE=1\nA=file",
}
LINES = [
    *("Image=vllm.image", "Image=mine.build", 'Image="docker.io/vllm/vllm-openai:v2"'),
    *("Exec=n --seed 1", "Exec=--model n \\\n  --hf-overrides '{\"a\": 1}'", "Exec=n --seed ${S}"),
    *("Volume=hub.volume:/hub", "Volume=named.volume:/w:ro,Z", "Volume=./m:/m", "Volume=%h/c:/c"),
    *("Volume=plain:/p", "Volume=/anonymous", "Mount=type=volume,source=hub.volume,target=/h"),
    *("Mount=type=bind,src=./b,dst=/b,ro=true", "Volume=", "Volume=/with space:/s"),
    *("AddDevice=nvidia.com/gpu=0 nvidia.com/gpu=1", "AddDevice=-/dev/absent -/dev/null"),
    *("Network=ai.network", "Network=web.network:alias=api", "Network=plain", "NetworkAlias=llm"),
    *("ContainerName=chat", "ContainerName=%N-1", 'Environment=A=1 "B=two words"'),
    *("Environment=A=2", 'Environment=J="x y" P=50%%', "EnvironmentFile=one.env"),
    *("Environment=C='{\"a\": 1}'", "Environment=VLLM_API_KEY=hush", "WorkingDir=/w"),
    *("PodmanArgs=--ipc=host --cpus 2", "PodmanArgs=-e D=1 --privileged", "Ulimit=memlock=-1:-1"),
    *("AddCapability=sys_nice ipc_lock", "DropCapability=net_raw", "AddHost=db:10.0.0.1"),
    *("Memory=8g", "GroupAdd=keep-groups", "Tmpfs=/t", "Sysctl=a.b=1", "DNS=10.0.0.2"),
    *("Secret=hf,type=env,target=HF_TOKEN", "Secret=door", "ShmSize=8g"),
]


@pytest.fixture
def generated(home):
    """Give the service that Podman makes of a quadlet, which `read` has just written."""
    generator = shutil.which("quadlet") or shutil.which("/usr/libexec/podman/quadlet")
    if not generator:
        missing("QUADLET", "Podman's quadlet generator is not installed")

    def run():
        env = {"QUADLET_UNIT_DIRS": str(home.root / "app")}
        printed = subprocess.check_output(
            [generator, "-user", "-dryrun"], env=env, text=True, stderr=subprocess.DEVNULL
        )
        return printed.partition("---llm.service---\n")[2].partition("\n---")[0]

    return run


def essence(server):
    unordered = {"mounts": sorted(server.mounts), "engine_args": sorted(server.engine_args)}
    return vars(server) | unordered


@pytest.mark.slow
def test_it_reads_what_podmans_generator_makes(read, home, generated):
    for name, text in REFERRED_TO.items():
        home.write(f"app/{name}", text)
    chance = random.Random(1)
    for _ in range(40):
        text = START + "\n".join(chance.sample(LINES, 9)) + "\n[Service]\nEnvironment=S=2\n"
        ours = read(text, "llm.container").server
        assert essence(ours) == essence(read(generated(), "llm.service").server), text


def test_references_and_lists_of_devices(read, home):
    home.write("app/hub.volume", "[Volume]")
    text = START + "Volume=hub.volume:/data\nAddDevice=nvidia.com/gpu=0 nvidia.com/gpu=1"
    server = read(text, "llm.container").server
    assert (server.mounts, server.gpus) == (["systemd-hub:/data"], [0, 1])


def test_a_missing_reference_is_named(refusal):
    assert "hub.volume, which is not in" in refusal(START + "Volume=hub.volume:/d", "llm.container")


def test_in_a_pod_it_has_the_pods_port_and_is_told_what_it_loses(read, home):
    home.write("app/ai.pod", "[Pod]\nPublishPort=127.0.0.1:81:8000")
    imported = read(START.replace("PublishPort=8000:8000", "Pod=ai.pod"), "llm.container")
    assert (imported.server.flags["host"], imported.server.port) == ("127.0.0.1", 81)
    assert "the pod systemd-ai" in imported.warnings[0]


def test_a_key_in_podmans_store_must_be_supplied(read, refusal, monkeypatch):
    assert "had VLLM_API_KEY from Podman's secret door" in refusal(KEY, "llm.container")
    monkeypatch.setenv("VLLM_API_KEY", "hush")
    assert read(KEY, "llm.container").server.env == {"VLLM_API_KEY": "hush"}


@pytest.mark.parametrize(
    ("folder", "stop"), [("etc", "sudo systemctl"), (".config", "systemctl --user")]
)
def test_its_folder_says_whose_it_is(read, home, folder, stop):
    text = START + "Volume=%h/c:/c\n[Install]\nWantedBy=multi-user.target default.target"
    imported = read(text, f"{folder}/containers/systemd/llm.container")
    assert imported.server.mounts == [f"{'/root' if folder == 'etc' else home.root}/c:/c"]
    assert imported.commands[0] == f"{stop} stop llm.service"

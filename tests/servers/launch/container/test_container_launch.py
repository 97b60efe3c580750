"""What a container is given, and what is refused. A script stands in for the engine's client."""

import json
import os

import pytest

from modelctl.servers.launch.container import options
from modelctl.servers.launch.container.image import Image
from tests.runtimes.test_installed_flags import PACKAGES, SOURCE

pytestmark = pytest.mark.slow

ID = "sha256:" + "a" * 64
CLIENT = f"""#!/bin/sh
here=${{0%/*}}
echo "$1" >> $here/calls
case $1 in
info) cat $here/refusal >&2 2>/dev/null && exit 1; read -r info < $0.info; echo "$info" ;;
image) [ -e $here/absent ] ||
    echo '[{{"Id": "{ID}", "Config": {{"Entrypoint": ["vllm", "serve"]}}}}]' ;;
pull) echo "manifest unknown"; exit 1 ;;
run) case "$*" in *--gpus*|*nvidia.com*) exit 125 ;; esac
    while [ "$1" != -c ]; do shift; done; PATH=$here/../env/bin exec python "$@" ;;
esac
"""


@pytest.fixture(autouse=True)
def engines(home, stand_in, monkeypatch):
    infos = {"docker": {"ID": "x"}, "podman": {"host": {"security": {"rootless": True}}}}
    for name, info in infos.items():
        home.write(f"engines/{name}", CLIENT).chmod(0o755)
        home.write(f"engines/{name}.info", json.dumps(info))
    (home.root / "engines/cat").symlink_to("/bin/cat")
    monkeypatch.setenv("PATH", str(home.root / "engines"))
    monkeypatch.setenv("HF_HOME", str(home.root / "hf"))
    monkeypatch.setattr(options, "CDI_FOLDERS", [home.root / "cdi"])
    monkeypatch.setattr(options, "AMD_DRIVER", home.root / "absent")
    return home.root / "engines"


@pytest.fixture
def start(cli, model):
    def run(*args, exit=0, model=model, dry_run=True):
        line = [model, "--name", "s", "--image", "vllm/vllm-openai", *["--dry-run"] * dry_run]
        return cli("start", *line, "--json", *args, exit=exit).json()

    return run


def volumes(launch):
    return [word.removeprefix("--volume=") for word in launch["command"] if "--volume=" in word]


def test_it_gets_what_people_get_wrong(start, home, model, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/host/lib")
    monkeypatch.setenv("CUDA_HOME", "/host/cuda")
    monkeypatch.setenv("NCCL_DEBUG", "INFO")
    command = (launch := start("--emulate", "--api-key", "hush", "--env", "ODD=hush"))["command"]
    assert {"--init", "--ipc=host", "--network=host", "--rm", ID, "127.0.0.1"} < set(command)
    assert {f"{model}:{model}:ro", f"{home.root}/hf:{home.root}/hf"} < set(volumes(launch))
    passed = {word.split("=")[1] for word in command if word.startswith("--env=")}
    assert {"VLLM_API_KEY", "ODD", "NCCL_DEBUG", "HF_HOME"} < passed
    assert not passed & {"LD_LIBRARY_PATH", "CUDA_HOME", "XDG_RUNTIME_DIR"}
    assert "hush" not in str(command)


def test_a_secret_inside_a_flag_goes_in_through_a_mounted_file(start, monkeypatch):
    monkeypatch.delenv("VLLM_NO_USAGE_STATS")
    launch = start("--emulate", "--model-share-config", '{"token": "hush"}')
    *words, flag, config = launch["command"]
    assert flag == "--config" and "--model-share-config" not in words
    assert "{0}:{0}".format(os.path.split(config)[0]) in volumes(launch)
    assert "--env=VLLM_NO_USAGE_STATS" in words and launch["env"]["VLLM_NO_USAGE_STATS"] == "1"


def test_an_image_is_read_once(start, engines):
    start("--emulate"), start("--emulate", "--seed", "1")
    assert (engines / "calls").read_text().split().count("run") == 1


@pytest.mark.parametrize(
    ("engine", "given"),
    [
        ("docker", ['--gpus="device=GPU-1abc-def,GPU-2abc-def"']),
        ("podman", [f"--device=nvidia.com/gpu=GPU-{n}abc-def" for n in (1, 2)]),
    ],
)
def test_only_its_own_gpus_go_in(start, nvml, home, engine, given):
    nvml.add(), nvml.add(), nvml.add()
    words = ("--engine", engine, "--gpus", "1,2", "-tp", "2")
    assert "nvidia-container-toolkit" in str(start(*words)["warnings"])
    assert start(*words, exit=2, dry_run=False)["error"]["code"] == "missing-toolkit"
    home.write("cdi/nvidia.yaml", "kind: nvidia.com/gpu")
    launch = start(*words)
    assert [word for word in launch["command"] if "GPU-" in word] == given
    assert "toolkit" not in str(launch["warnings"])


@pytest.mark.parametrize(("engine", "user"), [("docker", "4321:99"), ("podman", "0:0")])
def test_what_it_writes_is_the_users(start, monkeypatch, engine, user):
    monkeypatch.setattr(os, "getuid", lambda: 4321)
    monkeypatch.setattr(os, "getgid", lambda: 99)
    command = start("--emulate", "--engine", engine)["command"]
    assert f"--user={user}" in command
    assert any(word.startswith("--env=HOME=") for word in command) == (engine == "docker")
    start("--emulate", "--engine", engine, "--engine-arg=--user=0", exit=2 * (engine == "docker"))


def test_an_older_release_gets_its_gpus_by_the_containers_numbers(start, nvml, home):
    [info] = (home.root / PACKAGES).glob("vllm-*.dist-info")
    home.write(info / "METADATA", "Name: vllm\nVersion: 0.30.0")
    nvml.add(), nvml.add(), nvml.add()
    env = start("--gpus", "2,1")["env"]
    assert (env["CUDA_VISIBLE_DEVICES"], env["CUDA_DEVICE_ORDER"]) == ("1,0", "PCI_BUS_ID")
    env = start("--gpus", "2,1", "--engine-arg=--privileged=true")["env"]
    assert env["CUDA_VISIBLE_DEVICES"] == "2,1"


def test_a_user_can_reach_what_is_mounted_under_root(start, model, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: 4321)
    mounts = ("--mount", f"{model}:/root/m", "--mount", "part:/p:ro,subpath=a")
    command = start("--emulate", "--engine", "docker", *mounts, model="/root/m")["command"]
    assert "--volume=modelctl-root-4321:/root:nocopy" in command
    assert "--mount=type=volume,source=part,target=/p,volume-subpath=a,readonly" in command


def test_docker_is_given_its_name_on_each_network(start):
    words = ("--network=a", "--network=b", "--network-alias=llm", "--expose=80")
    command = start("--emulate", "--port=8123", *(f"--engine-arg={w}" for w in words))["command"]
    assert [word for word in command if word.startswith(("--net", "--publish"))] == [
        *("--network=name=a,alias=llm", "--network=name=b,alias=llm"),
        "--publish=127.0.0.1:8123:80",
    ]


def test_the_files_own_mounts_win(start, home, model):
    mounts = [f"{home.root}/big:/root/.cache/huggingface", f"{model}:/m:ro", "named:/data"]
    words = [word for mount in mounts for word in ("--mount", mount)]
    launch = start("--emulate", *words, "--engine-arg=--shm-size=8g", model="/m")
    assert (launch["env"]["HF_HOME"], launch["plan"]["verdict"]) == (f"{home.root}/big", "fits")
    assert set(mounts) < set(volumes(launch)) and f"{home.root}/hf" not in str(volumes(launch))
    assert "--ipc=host" not in launch["command"]


def test_a_folder_of_links_brings_what_they_lead_to(start, home, model):
    (model / "config.json").rename(blob := home.root / "blob")
    (model / "config.json").symlink_to("../blob")
    assert f"{blob}:{blob}:ro" in volumes(start("--emulate"))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--mount", "/absent:/data"], "/absent"),
        (["--chat-template", "/absent.jinja"], "--chat-template names /absent.jinja"),
        (["--engine-arg=--publish=80:80"], "--publish"),
        (["--engine-arg=--network=bridge"], "bridge"),
        (["--engine-arg=--detach"], "--detach"),
        (["--engine-arg=--env=HF_TOKEN=hush"], "HF_TOKEN"),
        (["--executable", "other"], "no command other"),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_bad_input_is_named(start, words, said):
    message = start("--emulate", *words, exit=2)["error"]["message"]
    assert said in message and "hush" not in message


def test_a_missing_image_is_pulled_except_by_a_dry_run(start, engines):
    (engines / "absent").touch()
    assert "docker pull" in start("--emulate", exit=2)["error"]["hint"]
    assert "pull" not in (engines / "calls").read_text()
    assert "manifest unknown" in start("--emulate", exit=2, dry_run=False)["error"]["message"]


@pytest.mark.parametrize(
    ("refusal", "code", "fix"),
    [
        (None, "missing-engine", "Install Docker or Podman"),
        ("permission denied while trying to connect", "engine-forbidden", "usermod"),
        ("Cannot connect to the Docker daemon", "engine-unreachable", "systemctl start docker"),
    ],
)
def test_start_and_doctor_explain_an_engine(start, cli, home, engines, refusal, code, fix):
    (engines / "podman").unlink()
    (engines / "refusal").write_text(refusal) if refusal else (engines / "docker").unlink()
    error = start("--emulate", exit=2)["error"]
    assert (error["code"], fix in error["hint"]) == (code, True)
    home.write(home.server_file("s"), 'model = "m"\nimage = "i"')
    checks = {check["check"]: check for check in cli("doctor", "--json", exit=7).json()["checks"]}
    assert fix in checks["engine"]["fix"] and "vLLM" not in checks


def test_doctor_reads_the_image_and_looks_for_the_toolkit(cli, home, nvml):
    nvml.add()
    home.write(home.server_file("s"), 'model = "m"\nimage = "i"\nengine = "podman"')
    checks = {check["check"]: check for check in cli("doctor", "--json", exit=7).json()["checks"]}
    assert "nvidia-ctk cdi generate" in checks["GPU toolkit"]["fix"]
    assert "vLLM 0.36.0" in checks["image"]["detail"]


@pytest.mark.parametrize(
    ("entrypoint", "line"),
    [
        ([], "ID run"),
        (["vllm", "serve"], "--entrypoint=run ID"),
        (["python3", "-m", "vllm.entrypoints.openai.api_server"], "--entrypoint=run ID"),
        (["/bin/bash", "-c"], "--entrypoint=run ID"),
        (["/opt/nvidia/nvidia_entrypoint.sh"], "ID run"),
        (["bash", "/setup.sh"], "ID run"),
        (["tini", "--", "/usr/bin/vllm", "serve"], "--entrypoint=tini ID -- run"),
    ],
)
def test_an_entry_point_is_kept_as_far_as_it_only_prepares(entrypoint, line):
    assert Image("ID", entrypoint, {}).running(["run"], []) == line.split()


def test_an_image_of_another_release_lists_its_flags_once(start, home, engines):
    [info] = (home.root / PACKAGES).glob("vllm-*.dist-info")
    home.write(info / "METADATA", "Name: vllm\nVersion: 0.99.0")
    for file, text in SOURCE.items():
        home.write(f"{PACKAGES}/vllm/{file}", text)
    home.write(f"{PACKAGES}/mine-1.dist-info/METADATA", "Name: mine\nVersion: 1")
    home.write(f"{PACKAGES}/mine-1.dist-info/entry_points.txt", "[vllm.general_plugins]")
    assert "--warp-factor" in start("--emulate", "-wf", 9, "--tool-call-parser", "mine")["command"]
    assert "--warp-drive" in start("--emulate", "--warp-drve", exit=2)["error"]["hint"]
    assert (engines / "calls").read_text().split().count("run") == 2

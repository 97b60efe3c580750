"""`install`, `--vllm` and `rollback`, with the real uv and a tiny wheel of the stand-in."""

import json
import shutil
import signal
import site
import sys
import threading
import zipfile
from types import SimpleNamespace

import pynvml
import pytest

from modelctl import paths
from modelctl.runtimes import install, installs, toolchain
from modelctl.servers.definition import keys, store
from modelctl.servers.live import record
from modelctl.servers.operations import installing
from tests.cli.json_keys import assert_documented
from tests.memory.configs import THINKING_AWQ
from tests.servers.conftest import CONFIG
from tests.servers.operations.served import KEY, OTHER_KEY, Served
from tests.servers.operations.stand_in import SCRIPT, StandIn
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow

OLD, NEW = "0.35.0", "0.36.0"
KERNELS = """
import os, sys, time
if sys.argv[1:] == ["download-kernels"]:
    open(os.path.join(os.environ["HOME"], "fetching"), "w").close()
    time.sleep(float(os.environ.get("FETCH_SECONDS", 0)))
    sys.exit(int(os.environ.get("FETCH_STATUS", 0)))
"""


def make_wheel(folder, version, cuda=13):
    info = f"vllm-{version}.dist-info"
    files = {
        "vllm/__init__.py": "",
        "vllm/_C.so": f"libcudart.so.{cuda}",
        "vllm/entrypoints/cli/download_kernels.py": "",
        "nvidia/cu13/bin/nvcc": "",
        "nvidia/cu13/lib/libcudart.so.13": "runtime",
        "libraries.pth": "\n".join(site.getsitepackages()),
        f"vllm-{version}.data/scripts/vllm": f"#!python\n{KERNELS}{SCRIPT.read_text()}",
        f"vllm-{version}.data/scripts/EngineCore": "#!/bin/sh\nexec cat\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"vllm-{version}-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)


@pytest.fixture(autouse=True)
def bare_machine(home, monkeypatch):
    """No vLLM anywhere, room on the disk, and a uv that knows only a local folder."""
    for version in (OLD, NEW):
        make_wheel(home.root / "wheels", version)
    (home.root / "empty").mkdir()
    settings = f'offline = true\nfind-links = ["{home.root}/wheels"]\n'
    monkeypatch.setenv("UV_CONFIG_FILE", str(home.write("uv.toml", settings)))
    monkeypatch.setenv("UV_DEFAULT_INDEX", (home.root / "empty").as_uri())
    monkeypatch.setenv("UV_CACHE_DIR", str(home.root / "uv"))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setattr(install, "sys", SimpleNamespace(executable="/nowhere/python"))
    monkeypatch.setattr(installing, "PACKAGES_BYTES", 2**20)
    monkeypatch.setattr(installing, "KERNELS_BYTES", 2**20)


@pytest.fixture
def model(home):
    home.write("model/pytorch_model.bin", "")
    return home.write("model/config.json", json.dumps(CONFIG | {"num_hidden_layers": 1})).parent


def left():
    return sorted(path.name for path in paths.installs_dir().glob("*") if path.name != ".lock")


def test_an_install_is_made_once_listed_and_removed(cli):
    made = cli("install", "--json", exit=0).json()
    assert made["changed"]
    assert_documented("install", made, absent="installs")
    assert not cli("install", "v0.36", "--json", exit=0).json()["changed"]
    assert f"start MODEL --vllm {OLD}" in cli("install", OLD, exit=0).stdout
    listed = cli("install", "--list", "--json", exit=0).json()["installs"]
    assert [(each["version"], each["default"]) for each in listed] == [(OLD, False), (NEW, True)]
    cli("install", "--remove", NEW, exit=0)
    assert left() == [OLD]
    assert install.find_install("vllm").version == OLD


def test_a_vllm_of_the_users_own_comes_first(cli, server, monkeypatch):
    cli("install", exit=0)
    monkeypatch.setenv("PATH", str(server.executable.parent))
    assert install.find_install("vllm").executable == server.executable


@pytest.mark.parametrize(
    ("words", "status"),
    [(["9.9.9"], 1), (["../x"], 2), ([""], 2), (["--remove"], 2), (["--remove", OLD], 2)],
)
def test_a_bad_version_leaves_nothing(cli, words, status):
    cli("install", *words, exit=status)
    assert left() == []


def test_the_disk_is_checked_first(cli, monkeypatch):
    monkeypatch.setattr(installing, "PACKAGES_BYTES", 2**60)
    assert cli("install", "--json", exit=2).json()["error"]["code"] == "disk"
    assert left() == []


def test_a_cuda_12_driver_needs_an_index_that_has_its_build(cli, nvml, home):
    nvml.add()
    nvml.version, nvml.cuda = "550.54", 12040
    assert "580 or later" in cli("install", exit=2).stderr
    assert "cannot run" in cli("install", "--index", home.root / "empty", exit=2).stderr
    assert left() == []
    make_wheel(home.root / "cu12/vllm", f"{NEW}+cu129", cuda=12)
    wheel = f"vllm-{NEW}+cu129-py3-none-any.whl"
    home.write("cu12/vllm/index.html", f'<a href="{wheel}">{wheel}</a>')
    cli("install", "--index", home.root / "cu12", exit=0)
    assert install.find_install("vllm").version == f"{NEW}+cu129"


def test_a_card_with_no_build_can_still_rehearse(cli, nvml, home):
    nvml.add()
    pynvml.nvmlDeviceGetCudaComputeCapability.side_effect = lambda _: (7, 0)
    assert "--image" in cli("install", exit=2).stderr
    cli("install", "--emulate", exit=0)
    assert not (home.root / "fetching").exists()


def test_without_kernels_a_gpu_builds_them_with_the_installs_nvcc(cli, nvml, home, monkeypatch):
    nvml.add()
    monkeypatch.setenv("FETCH_STATUS", "1")
    monkeypatch.setattr(toolchain, "DEFAULT_CUDA_HOME", "/nowhere")
    assert "kernels could not be fetched" in cli("install", exit=0).stderr
    found, env = install.find_install("vllm"), {"PATH": "/nowhere", "CXX": sys.executable}
    toolkit = home.root / toolchain.own_toolkit(found, env)["CUDA_HOME"]
    assert (toolkit / "bin/nvcc").exists()
    assert (toolkit / "lib64/libcudart.so").read_text() == "runtime"
    assert toolchain.own_toolkit(found, env | {"CUDA_HOME": "/mine"}) == {}


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_an_interrupted_install_leaves_nothing(cli, nvml, home, monkeypatch, ending):
    nvml.add()
    monkeypatch.setenv("FETCH_SECONDS", "600")

    def interrupt():
        wait_until((home.root / "fetching").exists)
        signal.pthread_kill(threading.main_thread().ident, ending)

    threading.Thread(target=interrupt).start()
    cli("install", exit=130)
    assert left() == []


def test_two_at_once_make_one_and_clear_what_a_kill_left(home):
    if shutil.disk_usage(home.root).free < 11 * 2**30:
        pytest.skip("a real install's room is asked for")
    home.write(installs.draft() / "bin/vllm", "")
    both = [home.spawn("install", "--json") for _ in range(2)]
    assert sorted(json.loads(each.communicate()[0])["changed"] for each in both) == [False, True]
    assert left() == [NEW]


def test_with_no_vllm_a_launch_needs_leave_to_install(cli, model, monkeypatch):
    hint = cli("add", model, "--emulate", exit=2).stderr
    assert "modelctl install" in hint
    assert "--yes" in hint
    cli("add", model, "--emulate", "--yes", "--dry-run", exit=2)
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda: "n")
    cli("add", model, "--emulate", exit=2)
    assert left() == []
    monkeypatch.setattr("builtins.input", lambda: "")
    cli("add", model, "--emulate", exit=0)
    assert store.load("model").executable == str(installs.executable_of(NEW))
    assert "model (saved)" in cli("install", "--remove", NEW, "--force", exit=4).stderr


def test_an_upgrade_is_undone_and_redone_but_a_new_key_stays(cli, home, model):
    server = Served(home, "s")
    cli("start", *server.start_words(model, "--vllm", OLD), exit=0)
    first, text = record.read("s"), store.path_of("s").read_text()
    assert cli("rollback", "--json", exit=2).json()["error"]["code"] == "no-earlier-launch"
    cli("restart", "s", "--vllm", "9.9.9", exit=1)
    assert "s (running)" in cli("install", "--remove", OLD, "--force", exit=4).stderr

    cli("restart", "s", "--vllm", NEW, "--max-num-seqs", 3, exit=0)
    assert f"vLLM {NEW}" in cli("status", exit=0).stdout
    assert "s (rollback)" in cli("install", "--remove", OLD, exit=4).stderr
    assert_documented("rollback", cli("rollback", "--json", exit=0).json())
    assert (record.read("s"), store.path_of("s").read_text()) == (first, text)

    cli("restart", "s", "--api-key", KEY, exit=0)
    cli("install", "--remove", NEW, "--force", exit=0)
    assert f"modelctl install {NEW}" in cli("rollback", exit=2).stderr
    assert "keeps its present API key" in cli("rollback", "--yes", exit=0).stderr
    assert cli("status", "s", "--json").json()["runtime_version"] == NEW
    assert (store.load("s").flags["max-num-seqs"], keys.saved(store.load("s"))) == (3, [KEY])
    assert [server.ask(key=key).status_code for key in (KEY, OTHER_KEY)] == [200, 401]


def test_a_stopped_server_with_a_ruined_file_returns_to_what_served(cli, server):
    cli("start", *server.words("--api-key", KEY), exit=0)
    before = store.load("s")
    cli("stop", exit=0)
    server.file.write_text("model = [")
    cli("rollback", "--dry-run", exit=0)
    assert server.file.read_text() == "model = ["
    cli("rollback", exit=0)
    assert store.load("s") == before
    assert "model = [" in server.file.with_suffix(".toml.bak").read_text()


def test_several_servers_are_taken_in_turn_and_a_busy_one_stops_no_other(cli, home, server):
    other = StandIn(home, "t")
    for each in (server, other):
        cli("start", *each.words(), exit=0)
    cli("stop", "s", "typo", exit=2)
    cli("stop", "s", "--all", exit=2)
    with server.busy():
        result = cli("restart", "s", "t", "--max-num-seqs", 3, "--json", exit=4).json()
    busy, done = result["servers"]
    assert (busy["name"], busy["error"]["code"]) == ("s", "busy")
    assert [change["setting"] for change in done["changes"]] == ["--max-num-seqs"]
    assert cli("stop", "--all", exit=0).stdout == "Stopped s.\nStopped t.\n"
    assert cli("restart", "--all", "--json", exit=0).json() == {"servers": []}


def test_nothing_is_installed_for_a_launch_that_would_be_refused(cli, home, nvml, model):
    def refusal(*words):
        return cli("start", *words, "--yes", "--json").json()["error"]["code"]

    assert refusal(home.root / "typo", "--emulate") == "unknown-model"
    assert refusal(model) == "no-gpu"
    nvml.add()
    home.write(model / "config.json", json.dumps(THINKING_AWQ))
    line = [model, "--reasoning-parser", "qwen3", "--plain"]
    assert refusal(*line) == "does-not-fit"
    assert left() == []
    cli("add", *line, "--yes", "--fit", exit=0)
    assert left() == [NEW]


def test_an_install_that_is_a_link_is_left_alone(cli, home):
    own = home.write("own/bin/vllm", "").parents[1]
    paths.installs_dir().mkdir(parents=True)
    installs.folder_of(OLD).symlink_to(own)
    assert "is a link" in cli("install", "--remove", OLD, exit=2).stderr
    assert left() == [OLD]


def test_a_rollback_past_an_upgrade_in_place_names_the_way_back(cli, server):
    cli("start", *server.words(), exit=0)
    cli("restart", "s", "--max-num-seqs", 3, exit=0)
    found = install.find_install("vllm", str(server.executable))
    info = found.package_dir.with_name(f"vllm-{found.version}.dist-info")
    info.rename(info.with_name("vllm-0.37.0.dist-info"))
    assert f"restart s --vllm {found.version}" in cli("rollback", exit=2).stderr

"""A driver or kernels that broke while a server ran. NVML and vLLM's package are stand-ins."""

import subprocess
import sys
from pathlib import Path

import pynvml
import pytest

from modelctl import paths
from modelctl.errors import BadInput
from modelctl.servers.launch import trial_load
from modelctl.servers.launch.prepare import require_launchable
from tests.support.processes import free_port

pytestmark = pytest.mark.slow

PACKAGES = "env/lib/python3/site-packages"
PLATFORM = "class current_platform:\n    device_type = {!r}"
NO_CUDART = "raise ImportError('libcudart.so.13: cannot open shared object file')"


@pytest.fixture
def start(cli, model, stand_in, nvml):
    nvml.add()

    def run(name, *flags, exit=0):
        words = [model, "--name", name, "--port", free_port(), *flags, "--json"]
        return cli("start", *words, exit=exit).json()

    return run


@pytest.fixture
def refusals(cli, model, start):
    """Starts a server, and gives the errors of every command that would stop it for another."""
    pid = start("s")["pid"]

    def gather():
        verbs = [["restart", "s"], ["clear-cache", "s"], ["start", model, "--replace", "s"]]
        lines = [[*words, *more] for words in verbs for more in ([], ["--dry-run"], ["--force"])]
        errors = [cli(*words, "--json", exit=2).json()["error"] for words in lines]
        assert cli("status", "s", "--json").json()["pid"] == pid
        return {f"{error['message']} {error['hint']}" for error in errors}

    return gather


def findings(cli, check):
    checks = cli("doctor", "--json").json()["checks"]
    return [" ".join(map(str, each.values())) for each in checks if check in each.values()]


def test_nothing_is_stopped_unless_the_driver_and_the_kernels_load(refusals, nvml, home):
    nvml.error = pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
    assert all("mismatch" in said and "Reboot" in said for said in refusals())
    nvml.error = pynvml.NVML_ERROR_DRIVER_NOT_LOADED
    assert all("GPU" in said for said in refusals())
    nvml.error, nvml.cards[0]["lost"] = None, True
    assert all("GPU 0 does not answer" in said for said in refusals())
    nvml.cards[0]["lost"] = False

    home.write(f"{PACKAGES}/vllm/platforms.py", PLATFORM.format(""))
    assert all("no platform" in said for said in refusals())
    home.write(f"{PACKAGES}/vllm/platforms.py", PLATFORM.format("cuda"))
    home.write(f"{PACKAGES}/vllm/_moe_C_stable_libtorch.py", NO_CUDART)
    assert all("built for CUDA 13" in said for said in refusals())


def test_a_mismatch_is_named_and_does_not_hinder_the_emulator(cli, start, nvml, home):
    nvml.error = pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
    home.write(f"{PACKAGES}/vllm/_C.py", NO_CUDART)
    assert start("a", exit=2)["error"]["code"] == "driver-mismatch"
    assert "Reboot" in findings(cli, "driver")[0]
    start("e", "--emulate")
    cli("restart", "e", "--dry-run", exit=0)


def test_an_emulated_server_is_spared_unless_its_platform_loads(cli, start, home):
    pid = start("e", "--emulate")["pid"]
    needs_the_emulator = f"import modelctl_emulator\n{PLATFORM.format('cpu')}"
    home.write(f"{PACKAGES}/vllm/platforms.py", needs_the_emulator)
    away = paths.bundles_dir().rename(paths.bundles_dir().with_name("away"))  # as after an upgrade
    cli("restart", "e", "--dry-run", exit=0)
    away.rename(paths.bundles_dir())
    home.write(f"{PACKAGES}/vllm/platforms.py", NO_CUDART)
    for verb in ("restart", "clear-cache"):
        assert cli(verb, "e", "--json", exit=2).json()["error"]["code"] == "broken-runtime"
    assert cli("status", "e", "--json").json()["pid"] == pid


@pytest.mark.parametrize("error", ["LIB_RM_VERSION_MISMATCH", "DRIVER_NOT_LOADED"])
def test_the_router_evicts_nothing_under_a_broken_driver(cli, model, start, nvml, error):
    start("awake")
    cli("add", model, "--name", "asleep", "--on-demand", "--force", exit=0)
    require_launchable("asleep", ["awake"])
    nvml.error = getattr(pynvml, f"NVML_ERROR_{error}")
    with pytest.raises(BadInput, match="Nothing was stopped"):
        require_launchable("asleep", ["awake"])


@pytest.mark.parametrize("size", ['"two"', "1.5", "true"])
def test_a_parallel_size_that_is_no_count_is_named(cli, home, model, start, size):
    home.write(home.server_file("s"), f'model = "{model}"\n[vllm]\ntensor-parallel-size = {size}')
    for words in (["start", "s", "--dry-run"], ["plan-memory", "s"]):
        assert "tensor-parallel-size" in cli(*words, exit=2).stderr


def test_a_gpu_that_does_not_answer_is_named(cli, start, nvml):
    nvml.add(lost=True)
    assert "GPU 1 does not answer" in str(start("a", "--dry-run")["warnings"])
    assert "GPU 1 does not answer" in start("a", "--gpus", "1", exit=2)["error"]["message"]
    assert "GPU 1 does not answer" in findings(cli, "driver")[1]
    pynvml.nvmlDeviceGetCount.side_effect = pynvml.NVMLError(pynvml.NVML_ERROR_UNKNOWN)
    assert start("a", exit=2)["error"]["code"] == "driver-failed"


def test_a_driver_that_is_older_than_the_wheel_is_refused(cli, start, nvml, home):
    home.write(f"{PACKAGES}/torch/version.py", "cuda: Optional[str] = '12.8'")
    nvml.version, nvml.cuda = "570.86", 12080
    start("a", "--dry-run")
    home.write(f"{PACKAGES}/vllm/_C_stable_libtorch.abi3.so", "\0libcudart.so.13\0")
    assert "580 or later" in start("a", exit=2)["error"]["hint"]
    assert "built for CUDA 13" in findings(cli, "CUDA")[0]
    start("a", "--dry-run", "--env", "VLLM_ENABLE_CUDA_COMPATIBILITY=1")


def test_numbers_are_doubted_among_cards_that_differ(start, nvml, monkeypatch):
    nvml.add()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert "cards differ" not in str(start("a", "--dry-run")["warnings"])
    pynvml.nvmlDeviceGetName.side_effect = lambda card: card["uuid"]
    assert "cards differ" in str(start("a", "--dry-run")["warnings"])


@pytest.mark.parametrize(
    ("status", "version", "said"), [(0, 13000, ""), (999, 0, "999"), (0, 12080, "insufficient")]
)
def test_cuda_itself_is_asked(tmp_path, status, version, said):
    (tmp_path / "sglang.py").write_text(f"""
import ctypes, sys, types
sys.modules["torch.version"] = types.SimpleNamespace(cuda="13.0")
ctypes.CDLL = lambda name: types.SimpleNamespace(
    cuInit=lambda flags: {status},
    cuDriverGetVersion=lambda into: setattr(into._obj, "value", {version}),
    cuGetErrorName=lambda status, into: None,
)""")
    code = Path(trial_load.__file__).read_text() + "load('sglang', False)"
    run = [sys.executable, "-S", "-c", code]
    done = subprocess.run(run, env={"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    assert bool(done.returncode) == bool(said) and said in done.stderr

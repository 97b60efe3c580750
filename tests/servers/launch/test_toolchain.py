"""Missing build tools are named before a load, by `start` and `doctor`."""

import pytest

from modelctl.runtimes import toolchain

TOOLS = ("C compiler", "Python.h", "ninja", "nvcc")


@pytest.fixture
def bare(home, stand_in, nvml, monkeypatch):
    """A GPU, and an environment that has none of the tools."""
    nvml.add(80)
    monkeypatch.setenv("PATH", str(home.root / "env/bin"))
    for name in ("CC", "CUDA_HOME", "CUDA_PATH", "CPATH", "C_INCLUDE_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(toolchain, "DEFAULT_CUDA_HOME", str(home.root / "absent"))
    monkeypatch.setattr(toolchain, "AMD_DRIVER", home.root / "absent")
    (home.root / "env/bin/python").unlink()
    home.write("env/bin/python", f"#!/bin/sh\necho {home.root}/include").chmod(0o755)


@pytest.fixture
def missed(cli, model, bare):
    def run(*args):
        warnings = str(cli("start", model, "--dry-run", "--json", *args, exit=0).json()["warnings"])
        return {tool for tool in TOOLS if tool in warnings}

    return run


def test_start_warns_of_each_until_the_server_has_it(missed, home):
    assert missed() == set(TOOLS)
    for tool in ("env/bin/ninja", "cuda/bin/nvcc", "my-cc", "include/Python.h"):
        home.write(tool, "").chmod(0o755)
    assert missed() == {"C compiler", "nvcc"}
    assert not missed("--env", f"CC={home.root}/my-cc", "--env", f"CUDA_HOME={home.root}/cuda")


def test_a_launch_that_compiles_nothing_gets_no_warning(missed, home):
    assert not missed("--emulate")
    (home.root / "env/lib/python3/site-packages/flashinfer_jit_cache").mkdir()
    assert missed() == {"C compiler", "Python.h"}


def test_doctor_looks_in_each_servers_environment(cli, home, bare):
    compiler = home.write("my-cc", "")
    compiler.chmod(0o755)
    home.write(home.server_file("a"), f'model = "m"\n[env]\nCC = "{compiler}"')
    home.write(home.server_file("b"), 'model = "m"')
    checks = cli("doctor", "--json").json()["checks"]
    warned = [c["detail"] for c in checks if (c["check"], c["level"]) == ("build tools", "warning")]
    assert [detail.partition(":")[0] for detail in warned] == ["a, b", "a, b", "a, b", "b"]
    assert "C compiler" in warned[-1]

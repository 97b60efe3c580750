"""However it is installed, the CLI is whole and light."""

import filecmp
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.install.installers import find_python, with_pip, with_pipx, with_uv

pytestmark = pytest.mark.slow

SHIPPED = {
    "modelctl": "modelctl",
    "modelctl_kernels": "kernels/modelctl_kernels",
    "modelctl_emulator": "kernels/modelctl_emulator",
    "modelctl/shipped/completions": "completions",
    "modelctl/shipped/monitoring": "monitoring",
    "modelctl/shipped/profiles": "profiles",
    "modelctl/shipped/units": "units",
}
IMPORT_THE_WHOLE_CLI = """
import importlib, pkgutil, modelctl
for module in pkgutil.walk_packages(modelctl.__path__, "modelctl."):
    if not module.name.startswith(("modelctl.plugin", "modelctl.__main__")):
        importlib.import_module(module.name)
"""


@pytest.mark.parametrize(
    ("install", "origin"), [(with_pipx, "git_url"), (with_uv, "git_url"), (with_pip, "wheel")]
)
def test_each_installer_and_source(install, origin, source, request, home, tmp_path):
    assert_whole_and_light(install(request.getfixturevalue(origin), tmp_path), source, home)


@pytest.mark.parametrize("release", ["3.11", "3.12", "3.13"])
def test_each_python(release, source, wheel, home, tmp_path):
    python = find_python(release) or pytest.skip(f"Python {release} is not installed")

    installed = with_uv(wheel, tmp_path, python)

    assert installed.python("import sys; print(sys.version)").startswith(release)
    assert_whole_and_light(installed, source, home)


def assert_whole_and_light(installed, source, home):
    [packages] = installed.environment.glob("lib/python3*/site-packages")
    for target, folder in SHIPPED.items():
        wanted = files_in(source / folder)
        same, _, _ = filecmp.cmpfiles(source / folder, packages / target, wanted, shallow=False)
        assert wanted
        assert same == wanted
    assert not [name for name in ("torch", "triton", "vllm") if (packages / name).exists()]
    installed.python(IMPORT_THE_WHOLE_CLI)

    home.executable = installed.executable
    assert home.run("--version").stdout == f"modelctl {version('modelctl')}\n"
    assert Path(home.json("profiles", "action")["file"]).is_relative_to(packages)
    assert (
        home.run("completion", "fish").stdout == (source / "completions/modelctl.fish").read_text()
    )


def files_in(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file() and path.suffix != ".pyc")
    return sorted(path.relative_to(folder) for path in files)

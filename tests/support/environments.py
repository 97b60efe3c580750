"""Python environments for stand-in runtimes."""

import site
import sys
from pathlib import Path

VLLM_VERSION = "0.36.0"
PACKAGES = "env/lib/python3/site-packages"


def install_vllm(home, script, *, libraries=False):
    """Make a script the `vllm` command of the virtual environment `env`, and return its path.

    With `libraries`, the script can import what the tests can. An empty `vllm` hides the real one.
    """
    env, python = home.root / "env", Path(sys.executable).resolve()
    executable = home.write(env / "bin/vllm", f"#!{env}/bin/python\n{script.read_text()}")
    executable.chmod(0o755)
    (env / "bin/python").symlink_to(python)
    home.write(env / "pyvenv.cfg", f"home = {python.parent}\ninclude-system-site-packages = true\n")
    home.write(f"{PACKAGES}/vllm/__init__.py", "")
    metadata = f"Name: vllm\nVersion: {VLLM_VERSION}\n"
    home.write(f"{PACKAGES}/vllm-{VLLM_VERSION}.dist-info/METADATA", metadata)
    (env / "lib/python{}.{}".format(*sys.version_info)).symlink_to("python3")
    if libraries:
        home.write(f"{PACKAGES}/libraries.pth", "\n".join(site.getsitepackages()))
    return executable


def change_vllm_version(home, version):
    [info] = home.root.glob(f"{PACKAGES}/vllm-*.dist-info")
    (info / "METADATA").write_text(f"Name: vllm\nVersion: {version}\n")
    info.rename(info.with_name(f"vllm-{version}.dist-info"))

"""Python environments for stand-in runtimes."""

import sys
from pathlib import Path


def as_virtual_environment(folder):
    """Let `folder`/bin/python import what lies in `folder`/lib/python3/site-packages."""
    base = Path(sys.executable).resolve().parent
    (folder / "pyvenv.cfg").write_text(f"home = {base}\ninclude-system-site-packages = true\n")
    (folder / "lib/python{}.{}".format(*sys.version_info)).symlink_to("python3")

"""Describes the runtime that an image holds. The image's own Python runs it, as text.

Its arguments are the runtime's package, its command, and a folder to write to. It copies out the
source in which modelctl looks for a release's abilities, and the declarations of its plugins.
"""

import importlib.metadata
import importlib.util
import json
import os
import shutil
import sys
from pathlib import Path

_BULK = {"model_executor", "third_party", "vllm_flash_attn", "kernels", "models", "benchmarks"}


def describe(package: str, command: str, folder: Path) -> dict[str, str]:
    script = shutil.which(command, path=f"{os.environ['PATH']}:{Path(sys.executable).parent}")
    if script is None:
        return {"error": f"it has no command {command}"}
    with Path(script).open(errors="replace") as file:
        python = file.readline(4096).removeprefix("#!").strip()
    if Path(python).name.startswith("python") and python != sys.executable:
        return {"python": python}
    spec = importlib.util.find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        return {"error": f"its {sys.executable} has no package {package}"}
    source = Path(next(iter(spec.submodule_search_locations)))
    for path in source.rglob("*.py"):
        if (inside := path.relative_to(source)).parts[0] not in _BULK:
            (folder / package / inside).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / package / inside)
    for found in importlib.metadata.distributions():
        if f"[{package}." in (declared := found.read_text("entry_points.txt") or ""):
            (info := folder / f"{found.name.replace('-', '_')}.dist-info").mkdir(exist_ok=True)
            (info / "entry_points.txt").write_text(declared)
    return {
        "executable": script,
        "python": sys.executable,
        "version": importlib.metadata.version(package),
        "package_dir": str(source),
        "network": str(Path("/proc/self/ns/net").readlink()),
        "boot_id": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
    }


if __name__ == "__main__":
    sys.path[:] = filter(None, sys.path)  # the working directory may hold the package's checkout
    facts = describe(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
    Path(sys.argv[3], "facts.json").write_text(json.dumps(facts))

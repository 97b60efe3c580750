"""The copy of modelctl's plugin that a server loads.

It is named by its content and never changed, so upgrading modelctl disturbs neither a running
server nor its next restart. vLLM's entry points are declared only here, so no other vLLM sees them.
"""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from modelctl import paths
from modelctl.files import write_atomically
from modelctl.retention import SPARE_BUNDLES
from modelctl.supervisors import proc

_CONTENTS = {
    "modelctl": [
        *("__init__.py", "access.py", "errors.py", "paths.py", "schema.py", "turns.py"),
        *("wording.py", "plugin/**/*.py", "budget/*.py", "records/**/*.py"),
    ],
    "modelctl_kernels": ["**/*.py"],
    "modelctl_emulator": ["**/*.py"],
}
_ONLY_FOR_THE_CLI = {"recognition.py"}
_DISTRIBUTION = "modelctl_plugin-1.dist-info"
_RECORDS = ("launch", "served", "previous")
_MENTION = re.compile(rb"/bundles/([0-9a-f]{16})")


@dataclass(frozen=True)
class Bundle:
    """The files of the plugin, by their paths inside the folder that a server loads."""

    files: dict[str, bytes]

    @property
    def path(self) -> Path:
        digest = hashlib.sha256(repr(sorted(self.files.items())).encode())
        return paths.bundles_dir() / digest.hexdigest()[:16]

    def install(self) -> None:
        target = self.path
        if target.is_dir():
            with suppress(OSError):
                os.utime(target)  # no record names it yet
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=target.parent))
        try:
            self._write_to(draft)
            draft.rename(target)
        except OSError:
            if not target.is_dir():  # else another start has just installed the same one
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    @contextmanager
    def on_trial(self, env: Mapping[str, str]) -> Iterator[dict[str, str]]:
        """Give `env` a temporary copy if none is installed, since a check changes nothing."""
        if self.path.is_dir():
            yield dict(env)
            return
        with tempfile.TemporaryDirectory() as folder:
            self._write_to(Path(folder))
            yield {**env, "PYTHONPATH": env["PYTHONPATH"].replace(str(self.path), folder)}

    def _write_to(self, folder: Path) -> None:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def bundle_with(entry_points: Mapping[str, Mapping[str, str]]) -> Bundle:
    files = {
        f"{package}/{path.relative_to(root)}": path.read_bytes()
        for package, patterns in _CONTENTS.items()
        for root in [_package_dir(package)]
        for pattern in patterns
        for path in root.glob(pattern)
        if path.name not in _ONLY_FOR_THE_CLI
    }
    for path in paths.shipped("profiles").glob("*.toml"):
        files[f"modelctl/shipped/profiles/{path.name}"] = path.read_bytes()
    declared = "".join(
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in points.items())
        for group, points in entry_points.items()
    )
    files[f"{_DISTRIBUTION}/entry_points.txt"] = declared.encode()
    files[f"{_DISTRIBUTION}/METADATA"] = (
        b"Metadata-Version: 2.1\nName: modelctl-plugin\nVersion: 1\n"
    )
    return Bundle(files)


def prune(besides: str | None) -> None:
    """Delete the bundles that no launch or process needs, `besides` the one about to be loaded.

    Hosts that share a home may each have a state folder that the others cannot see, so each leaves
    a list of what it needs. If a record or a list cannot be read, nothing is deleted.
    """
    bundles, state = paths.bundles_dir(), paths.host_state_dir()
    if not bundles.is_dir():
        return
    lists = bundles.with_name("bundles-in-use")
    with suppress(OSError):
        records = (state.parent.glob(f"*/servers/*/{stem}.json") for stem in _RECORDS)
        texts = [file.read_bytes() for found in records for file in found]
        texts += [proc.read(pid, "environ") for pid in proc.all_pids()]
        texts.append(os.fsencode(besides or ""))
        own = lists / hashlib.sha256(os.fsencode(state)).hexdigest()[:16]
        names = {name.decode() for text in texts for name in _MENTION.findall(text)}
        write_atomically(own, "\n".join(sorted(names)))
        needed = {name for file in lists.glob("[!.]*") for name in file.read_text().split()}
        SPARE_BUNDLES.prune(bundles, needed | names)


def _package_dir(package: str) -> Path:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(package)
    return Path(spec.origin).parent

"""The demo's terminal session: modelctl with folders of its own, which go when it ends."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub.constants import HF_HOME
from rich.console import Console

MODELCTL = Path(sys.executable).with_name("modelctl")
FOLDERS = [
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "XDG_CACHE_HOME",
    "XDG_RUNTIME_DIR",
]
INTERRUPTIONS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]

console = Console(markup=False, highlight=False, emoji=False)


class Session:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        own_folders = {name: str(folder / name.lower()) for name in FOLDERS}
        # vLLM leaves sockets in the one, and its libraries keep compiled kernels in the other.
        own_folders |= {"TMPDIR": str(folder), "HOME": str(folder)}
        self._environ = os.environ | own_folders | {"HF_HOME": HF_HOME, "VLLM_NO_USAGE_STATS": "1"}
        self._environ.pop("DBUS_SESSION_BUS_ADDRESS", None)
        self._environ.pop("VLLM_API_KEY", None)

    def show(self, *args: str, exit: int = 0) -> None:
        """Run modelctl as if it had been typed. The demo ends if it exits with another status."""
        show_command(shlex.join(["modelctl", *args]))
        status = self._run(*args).returncode
        if status != exit:
            sys.exit(f"The demo expected exit status {exit}, and got {status}.")

    def status(self) -> dict[str, Any]:
        [server] = json.loads(self._run("status", "--json", quiet=True).stdout)["servers"]
        return dict(server)

    def stop(self) -> None:
        self._run("router", "stop", "--force", quiet=True)
        self._run("stop", "--force", quiet=True)

    def _run(self, *args: str, quiet: bool = False) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            [MODELCTL, *args],
            cwd=self.folder,
            env=self._environ,
            capture_output=quiet,
            start_new_session=quiet,  # Out of reach of a Ctrl-C, which is the demo's to handle.
        )


def show_command(text: str) -> None:
    console.print(f"$ {text}", style="bold", soft_wrap=True)


@contextmanager
def temporary_session() -> Iterator[Session]:
    _on_interruption(signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="modelctl-demo-") as folder:
        session = Session(Path(folder))
        try:
            yield session
        finally:
            _on_interruption(lambda *_: None)  # A second Ctrl-C must not cut the clean-up short.
            session.stop()


def _on_interruption(handler: Any) -> None:
    for number in INTERRUPTIONS:
        signal.signal(number, handler)

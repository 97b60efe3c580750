"""Plain `vllm serve` on the emulator, started by hand rather than by modelctl."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from modelctl.runtimes.vllm.emulation import emulation
from tests.support.processes import free_port, wait_until

VLLM = Path(sys.executable).with_name("vllm")
START_TIMEOUT = 300
# A request on a kept connection could cross a hang-up: vLLM's after 5 idle seconds, or that of
# a router that was replaced.
NO_KEEP_ALIVE = httpx.Limits(max_keepalive_connections=0)


@dataclass
class StockVllm:
    process: subprocess.Popen
    port: int
    http: httpx.Client
    log_file: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def log(self):
        return self.log_file.read_text(errors="replace")

    def post(self, path, **body):
        response = self.http.post(path, json=body)
        assert response.is_success, f"{response.text}\n{self.log()[-6000:]}"
        return response.json()

    def wait_until_ready(self):
        wait_until(self._is_ready, START_TIMEOUT, "vLLM to answer")

    def _is_ready(self):
        assert self.process.poll() is None, f"vLLM exited:\n{self.log()[-12000:]}"
        with suppress(httpx.TransportError):
            return self.http.get("/health").is_success
        return False


@contextmanager
def stock_vllm(model, flags=None, *, env=None, entry_points=None, wait=True):
    """`flags`, `env` and `entry_points` have the forms that `LaunchExtras` gives them."""
    flags = {"host": "127.0.0.1", "port": free_port(), **(flags or {})}
    emulated = emulation(flags)
    with tempfile.TemporaryDirectory(prefix="vllm-") as scratch:
        _declare(Path(scratch), emulated.entry_points, entry_points or {})
        own_folders = {"VLLM_CACHE_ROOT": scratch, "TMPDIR": scratch}
        environ = {**os.environ, **emulated.env, **own_folders, **(env or {})}
        environ["VLLM_NO_USAGE_STATS"] = "1"
        environ["PYTHONPATH"] = os.pathsep.join(filter(None, [scratch, environ.get("PYTHONPATH")]))
        command = [VLLM, "serve", model, *_words(flags | emulated.flags)]
        log_file = Path(scratch, "log")
        with (
            _process_group(command, environ, log_file) as process,
            httpx.Client(
                base_url=f"http://127.0.0.1:{flags['port']}",
                timeout=120,
                trust_env=False,
                limits=NO_KEEP_ALIVE,
            ) as http,
        ):
            server = StockVllm(process, flags["port"], http, log_file)
            if wait:
                server.wait_until_ready()
            yield server


@contextmanager
def _process_group(command, environ, log_file):
    with log_file.open("wb") as log:
        process = subprocess.Popen(
            command, env=environ, stdout=log, stderr=log, start_new_session=True
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _declare(folder, *declarations):
    groups = {}
    for declaration in declarations:
        for group, names in declaration.items():
            groups.setdefault(group, []).extend(f"{n} = {target}\n" for n, target in names.items())
    info = folder / "stock_plugins-0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: stock-plugins\nVersion: 0\n")
    sections = (f"[{group}]\n{''.join(lines)}" for group, lines in groups.items())
    (info / "entry_points.txt").write_text("".join(sections))


def _words(flags):
    for name, value in flags.items():
        match value:
            case bool():
                yield f"--{name}" if value else f"--no-{name}"
            case list():
                yield from (f"--{name}", *map(str, value))
            case dict():
                yield from (f"--{name}", json.dumps(value))
            case _:
                yield from (f"--{name}", str(value))

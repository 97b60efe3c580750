"""A server that the first release launched and left running, rebuilt from what that one stored."""

import json
import os
import struct
import subprocess
from pathlib import Path
from zlib import crc32

import pytest

from tests.servers.operations.served import KEY
from tests.support.processes import is_alive

pytestmark = pytest.mark.slow

# The shell marks itself and becomes the runtime, as that release's `modelctl run` did.
MARK_AND_RUN = """
ticks=$(cut -d ' ' -f 22 /proc/$$/stat) boot=$(cat /proc/sys/kernel/random/boot_id)
echo "{\\"pid\\": $$, \\"start_ticks\\": $ticks, \\"boot_id\\": \\"$boot\\"}" > process.json
MODELCTL_INVOCATION=$$-$ticks-$boot exec "$@" > server.log 2>&1
"""


@pytest.fixture
def inherited(server):
    home, model, executable = server.home, str(server.model), str(server.executable)
    state = home.root / ".local/state/modelctl" / os.uname().nodename / "servers/s"
    gate = home.root / "run/modelctl/s"
    for name, text in {"admission": "", "in-flight": "", "token": "0f"}.items():
        home.write(gate / name, text)
    top = f'model = "{model}"\nport = {server.port}\nemulate = true\nexecutable = "{executable}"\n'
    home.write(server.file, f'{top}\n[vllm]\nserved-model-name = ["tiny"]  # mine\n')
    home.write(".config/modelctl/secrets/s.toml", f'[vllm]\napi-key = ["{KEY}"]\n')

    flags = {"served-model-name": ["tiny"], "middleware": ["modelctl.plugin.gate.Gate"]}
    argv = [executable, "serve", model, "--host", "127.0.0.1", "--port", str(server.port)]
    argv += [word for name, [value] in flags.items() for word in (f"--{name}", value)]
    env = {"VLLM_API_KEY": KEY, "MODELCTL_GATE": str(gate), "MODELCTL_RECORD_DIR": str(state)}
    env["PYTHONPATH"] = str(Path(__file__).parents[3])
    definition = {
        **{"name": "s", "model": model, "runtime": "vllm", "port": server.port, "profile": "open"},
        **{"gpus": None, "emulate": True, "executable": executable, "directory": None, "env": {}},
        "flags": {"served-model-name": ["tiny"], "api-key": [KEY]},
    }
    record = {
        **{"format": 1, "server": definition, "settings_id": "0a1b2c3d", "supervisor": "detached"},
        **{"runtime_version": "0.36.0", "argv": argv, "flags": flags, "env": env, "shell_env": {}},
        **{"directory": "/", "endpoint": ["127.0.0.1", server.port, False, None], "api_key": KEY},
        **{"gate": str(gate), "bundle": None, "gpus": [], "plan": None, "secret_files": {}},
    }
    home.write(state / "launch.json", json.dumps(record))
    one_response = struct.pack("<Q", 1) + struct.pack("<IIdII", crc32(b"0a1b2c3d"), 0, 1e9, 5, 7)
    (state / "endings-v1.bin").write_bytes(one_response)
    line = ["sh", "-c", MARK_AND_RUN, "sh", *argv]
    with subprocess.Popen(line, cwd=state, env=home.environ(env)) as process:
        try:
            assert server.until(state="ready")["pid"] == process.pid
            yield server
        finally:
            process.kill()


def test_it_is_shown_guarded_cleared_and_restarted(inherited):
    status, typed, family = inherited.status(), inherited.file.read_text(), inherited.family()
    assert (status["finished"], status["pending_edits"], status["warnings"]) == (1, [], [])
    inherited.do("clear-cache", "--prefix-only")
    with inherited.busy():
        inherited.do("restart", exit=4)
        clearing = inherited.home.spawn("clear-cache", "--wait")
        inherited.until_draining()
    assert clearing.wait() == 0
    assert not any(map(is_alive, family))
    assert inherited.status()["finished"] == 1
    inherited.do("restart")
    assert [inherited.ask(key=key).status_code for key in (KEY, "x")] == [200, 401]
    assert inherited.file.read_text() == typed


def test_with_its_state_lost_only_force_stops_it(inherited):
    family = inherited.family()
    for path in inherited.state.iterdir():
        path.unlink()
    status = inherited.status()
    assert (status["state"], status["pid"]) == ("unhealthy", family[0].pid)
    for verb in ("stop", "restart", "start", "clear-cache", "remove"):
        inherited.do(verb, exit=4)
    inherited.do("stop", "--force")
    assert not any(map(is_alive, family))

import json
from pathlib import Path

import pytest

from modelctl.bench import environment, run
from modelctl.servers.checks import ramp
from modelctl.servers.launch import benches
from tests.servers.conftest import CONFIG
from tests.support.environments import install_vllm
from tests.support.processes import free_port

SCRIPT = Path(__file__).with_name("stand_in.py")


class Bed:
    """A home with the stand-in installed, and the folder that scripts it."""

    def __init__(self, home):
        self.home, self.moods = home, home.root / "moods"
        self.executable = install_vllm(home, SCRIPT, libraries=True)
        self.moods.mkdir()
        home.write("model/pytorch_model.bin", "")
        self.model = home.write("model/config.json", json.dumps(CONFIG | {"num_hidden_layers": 1}))

    def words(self, *flags, name="s", model=None):
        place = [] if "--uds" in flags else ["--port", free_port()]
        own = ["--executable", self.executable, "--env", f"STAND_IN={self.moods}"]
        return [model or self.model.parent, "--name", name, *place, *own, *flags]

    def mood(self, name, text=""):
        (self.moods / name).write_text(str(text))

    def calls(self):
        return list(map(json.loads, (self.moods / "calls").read_text().splitlines()))

    def given(self, option):
        """The value of an option in each call."""
        return [call["words"][call["words"].index(option) + 1] for call in self.calls()]

    def reset(self):
        for file in (*self.moods.iterdir(), benches.path()):
            file.unlink(missing_ok=True)


@pytest.fixture(autouse=True)
def _without_pauses(monkeypatch):
    """The stand-in's gauges never lag."""
    monkeypatch.setattr(run, "GAUGE_LAG_SECONDS", 0)
    monkeypatch.setattr(ramp, "GAUGE_LAG_SECONDS", 0)
    monkeypatch.setattr(environment, "LOOK_SECONDS", 0.05)


@pytest.fixture
def bed(home):
    return Bed(home)

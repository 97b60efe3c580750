"""A server that runs tests/support/gated_vllm.py, for permutations and for misbehaviour."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

from tests.servers.conftest import CONFIG
from tests.servers.operations.served import Served
from tests.support.environments import install_vllm
from tests.support.processes import wait_until

SCRIPT = Path(__file__).parents[2] / "support/gated_vllm.py"


class StandIn(Served):
    def __init__(self, home, stem="s", port=None):
        super().__init__(home, stem, port)
        self.executable, self.model = home.root / "env/bin/vllm", home.root / "model"
        self.file = home.server_file(self.name)
        if not self.executable.exists():
            self._install()

    @property
    def state(self):
        [folder] = self.home.root.glob(f".local/state/modelctl/*/servers/{self.name}")
        return folder

    def words(self, *flags):
        return self.start_words(self.model, "--executable", self.executable, *flags)

    def start(self, *flags, **options):
        return self.home.json("start", *self.words(*flags), **options)

    def log(self):
        return self.home.run("logs", self.name).stdout

    def mood(self, name, text=""):
        return self.home.write(f"moods/{name}", str(text))

    def until_draining(self):
        wait_until(lambda: self.ask(0).status_code == 503, what="the gate to close")

    @contextmanager
    def busy(self):
        """A request that runs until the block ends, and must then end whole."""
        hold = self.mood("hold")
        with super().busy(tokens=1) as lines:
            try:
                yield
            finally:
                hold.unlink()
            assert "data: [DONE]" in list(lines)

    def _install(self):
        home = self.home
        install_vllm(home, SCRIPT, libraries=True)
        self.executable.with_name("EngineCore").symlink_to(shutil.which("cat"))
        home.write("model/pytorch_model.bin", "")
        home.write("model/config.json", json.dumps(CONFIG | {"num_hidden_layers": 1}))

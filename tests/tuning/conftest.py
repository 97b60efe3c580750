import json
from dataclasses import replace

import httpx
import pytest

from modelctl.client import Endpoint
from modelctl.tuning import api
from modelctl.tuning.server import TunedServer
from tests.cli.stand_in import launch_at
from tests.tuning.simulated import CONTEXT, MARKERS, Simulated


@pytest.fixture
def server(home, monkeypatch):
    """A simulated server named one. `server.changes` alters what `tune` learns of it."""
    simulated = Simulated()
    simulated.changes = {}
    launch = launch_at(Endpoint("127.0.0.1", 1))

    def tuned_server(_name):
        target = TunedServer(launch, CONTEXT, simulated.profile, MARKERS, {}, "identity")
        return replace(target, **simulated.changes)

    home.write(home.server_file("one"), 'model = "Org/Model"')
    monkeypatch.chdir(home.root)
    monkeypatch.setattr("modelctl.cli.tune.tuned_server", tuned_server)
    monkeypatch.setattr(httpx, "AsyncHTTPTransport", lambda **_: httpx.MockTransport(simulated))
    monkeypatch.setattr(api, "RETRY_SECONDS", (0, 0))
    return simulated


@pytest.fixture
def write_rows(home):
    def write(rows):
        return home.write("prompts.jsonl", "".join(json.dumps(row) + "\n" for row in rows))

    return write

"""A model that is cached starts, whatever the Hub or the way to it does."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import pytest

from tests.support.processes import free_port

COMMIT = "c" * 40
START = ("start", "org/m", "--emulate", "--dry-run", "--json")


class FailsAfterOneAnswer(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests += 1
        self.send_response(200 if self.server.requests == 1 else self.server.status)
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()

    do_GET = do_HEAD


@pytest.fixture(autouse=True)
def cached(home, model, stand_in, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(home.root / "hub"))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    home.write("hub/models--org--m/refs/main", COMMIT)
    config = (model / "config.json").read_text()
    home.write(f"hub/models--org--m/snapshots/{COMMIT}/config.json", config)


@pytest.mark.parametrize("status", [401, 429, 503])
def test_a_later_error_falls_back_on_the_cache(cli, monkeypatch, status):
    with ThreadingHTTPServer(("127.0.0.1", 0), FailsAfterOneAnswer) as hub:
        hub.status, hub.requests = status, 0
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        launch = cli(*START, exit=0).json()
        hub.shutdown()
    assert "cached copy" in str(launch["warnings"])
    assert hub.requests == 2


@pytest.mark.slow
@pytest.mark.skipif(find_spec("socksio") is not None, reason="socksio is installed")
def test_a_socks_proxy_is_explained(home):
    nowhere = f"127.0.0.1:{free_port()}"
    env = {"all_proxy": f"socks5://{nowhere}", "HF_ENDPOINT": f"http://{nowhere}", "no_proxy": ""}
    assert "socksio" in str(home.run(*START, env=env).json()["warnings"])
    error = home.json("start", "org/other", "--emulate", env=env, exit=1)["error"]
    assert (error["code"], "socksio" in error["message"]) == ("hub-unreachable", True)

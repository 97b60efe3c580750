"""A mock Hub on loopback, which is the only one that a test can reach."""

import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer


@contextmanager
def mock_hub(handler, monkeypatch, home):
    """Serve `handler` as the Hub, with an empty cache and no token."""
    for name in ("HF_TOKEN", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(home.root / "hf"))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()

"""A router in a test's home, before stand-in servers that real modelctl commands manage."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.servers.conftest import CONFIG
from tests.support.environments import install_vllm
from tests.support.processes import free_port, wait_until
from tests.support.stock_vllm import NO_KEEP_ALIVE

CHAT = "/v1/chat/completions"
STAND_IN = Path(__file__).with_name("stand_in.py")
ROOM_FOR = {1: "4.5GiB", 2: "8GiB", "all": "64GiB"}
"""Sizes of the emulated device. Each stand-in is planned to take about 3.3 GiB."""


class Fleet:
    def __init__(self, home, room_for="all", script=STAND_IN):
        self.home, self.port = home, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(
            base_url=self.url, timeout=120, trust_env=False, limits=NO_KEEP_ALIVE
        )
        self.background = ThreadPoolExecutor(32)
        home.env["MODELCTL_EMULATED_MEMORY"] = ROOM_FOR[room_for]
        home.env["HF_HUB_OFFLINE"] = "1"  # Its adapters are only names.
        home.write("model/pytorch_model.bin", "")
        home.write("model/config.json", json.dumps(CONFIG | {"num_hidden_layers": 1}))
        install_vllm(home, script, libraries=True)

    def add(self, name, *flags, verb="add", port=None):
        self.folder(name).mkdir(parents=True, exist_ok=True)
        return self.home.json(
            *(verb, self.home.root / "model", "--name", name, "--emulate"),
            *("--port", port or free_port()),
            *("--executable", self.home.root / "env/bin/vllm"),
            *("--env", f"STAND_IN={self.folder(name)}", *flags),
        )

    def start(self, name, *flags):
        return self.add(name, *flags, verb="start")

    def route(self, *options):
        return self.home.json("router", "start", "--port", self.port, *options)

    def ask(self, model, *, route=CHAT, headers=None, **order):
        return self.http.post(route, json={"model": model, **order}, headers=headers)

    def ask_later(self, model, **order):
        return self.background.submit(self.ask, model, **order)

    def begin_request(self, body, length=None):
        """Send a body, or the beginning of one, and return the connection."""
        client = socket.create_connection(("127.0.0.1", self.port), 60)
        head = f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nContent-Length: {length or len(body)}\r\n\r\n"
        client.sendall((head + body).encode())
        return client

    def hold(self, model, **order):
        """Send a request, and return its future once the router holds it."""
        before = self.held(model)
        future = self.ask_later(model, **order)
        wait_until(lambda: self.held(model) > before or future.done(), what="a held request")
        return future

    def held(self, name):
        return self.report().get(name, {}).get("requests_held", 0)

    def report(self):
        [file] = self.home.root.glob(".local/state/modelctl/*/router/process.json")
        headers = {"X-Modelctl-Token": json.loads(file.read_text())["token"]}
        return self.http.get("/modelctl/status", headers=headers).json()["servers"]

    def states(self):
        return {each["name"]: each["state"] for each in self.home.json("status")["servers"]}

    def folder(self, name):
        return self.home.root / "stand-ins" / name

    def notes(self, name, kind):
        """What the stand-in has listed: starts, listens, requests or hang-ups."""
        file = self.folder(name) / kind
        *lines, _unfinished = (file.read_text() if file.exists() else "").split("\n")
        return [json.loads(line) for line in lines]

    def loading(self, name):
        """Inside, a start of this server does not finish."""
        return self._marked(name, "loading")

    def stalling(self, name):
        """Inside, a stream that was asked for with `stalls` does not end."""
        return self._marked(name, "stalling")

    def busy(self, name):
        """Inside, this server has made a token between any two readings of its metrics."""
        return self._marked(name, "busy")

    @contextmanager
    def _marked(self, name, mark):
        (file := self.folder(name) / mark).parent.mkdir(parents=True, exist_ok=True)
        file.touch()
        try:
            yield
        finally:
            file.unlink()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.home.run("router", "stop", "--force")
        self.background.shutdown()
        self.http.close()

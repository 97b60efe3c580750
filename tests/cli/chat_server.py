"""A served model that says what it is told to, and notes what it was asked."""

import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from modelctl.client import Endpoint
from modelctl.servers.definition import store
from modelctl.servers.live.instance import Instance
from modelctl.supervisors.proc import Process
from modelctl.supervisors.processes import ProcessGroup
from tests.cli.stand_in import MODEL, launch_at

TOOLS = {"enable-auto-tool-choice": True, "tool-call-parser": "hermes"}


class Model(ThreadingHTTPServer):
    context = 40960
    deltas = ({"reasoning": "Hm."}, {"content": "\n\nPar"}, {"content": "is.\n"})
    finish = "stop"
    tokens = (10, 3)
    refusal = None

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.asked, self.hung_up = [], threading.Event()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._reply(200, {"data": [{"id": MODEL, "max_model_len": self.server.context}]})

    def do_POST(self):
        model = self.server
        model.asked.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        model.headers = self.headers
        if model.refusal:
            self._reply(400, {"error": {"message": model.refusal}})
            return
        self._reply(200)
        try:
            for delta in model.deltas:
                self._event(choices=[{"index": 0, "delta": delta, "finish_reason": None}])
        except OSError:
            model.hung_up.set()
            return
        if model.finish:
            self._event(choices=[{"index": 0, "delta": {}, "finish_reason": model.finish}])
            usage = dict(zip(("prompt_tokens", "completion_tokens"), model.tokens, strict=True))
            self._event(choices=[], usage=usage)
            self.wfile.write(b"data: [DONE]\n\n")

    def _event(self, **event):
        self.wfile.write(f"data: {json.dumps(event, ensure_ascii=False)}\n\n".encode())

    def _reply(self, status, body=None):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if body else b"")

    def log_message(self, *_):
        pass


@contextmanager
def served(name="one", **fields):
    """Yield the model of a running server, whose process is the test's own."""
    with Model() as model, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=model.serve_forever, args=[0.01], daemon=True).start()
        launch = launch_at(Endpoint(*model.server_address), name, **{"flags": TOOLS} | fields)
        store.save(launch.server)
        launch.save()
        instance = Instance(launch, ProcessGroup(Process.of(os.getpid())))
        patch.setattr(Instance, "last", lambda asked: instance if asked == name else None)
        try:
            yield model
        finally:
            model.shutdown()

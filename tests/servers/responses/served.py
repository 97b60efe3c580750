"""A real vLLM whose tiny model follows a script; see puppet.py."""

import json
import sys
import time
from contextlib import contextmanager, redirect_stdout
from datetime import datetime
from io import StringIO
from pathlib import Path

import pytest

from modelctl.cli import app
from modelctl.records import record
from tests.budget.served import client_of
from tests.conftest import move_into
from tests.support.home import temporary_home
from tests.support.models import TEMPLATE
from tests.support.processes import free_port, wait_until

NAME, SERVED = "tiny", "org/tiny"
XML_CALL = "'<function=%s>\\n<parameter=%s' % (call.function.name, call.function.arguments)"
KEY = "a-key-for-tests"
OTHER_KEY = "another-key"
SECRET = "hush-inside-a-flag"
PAGE = "http://localhost:3000"
CONTEXT = 640
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
THINK = "<think>Hm</think>"
PUPPET = ("--logits-processors", "tests.servers.responses.puppet:Puppet")


def after_a_pause():
    """A --since that leaves out everything so far."""
    time.sleep(0.05)
    return datetime.now().isoformat()


def harness(*steps):
    """The end of an `exec` command line. A step is "pause", or comes from `Served.step`."""
    return ["--", sys.executable, Path(__file__).with_name("harness.py"), json.dumps(steps)]


class Served:
    def __init__(self, home, http):
        self.home, self.http = home, http

    def body(self, script, path=CHAT, **settings):
        prompt = f"«{script}»"
        messages = [{"role": "user", "content": prompt}]
        field = {"/v1/completions": {"prompt": prompt}, "/v1/responses": {"input": messages}}
        return {"model": NAME, **field.get(path, {"messages": messages}), **settings}

    def say(self, script, path=CHAT, **settings):
        return self.http.post(path, json=self.body(script, path, **settings))

    def step(self, script, path=CHAT, **settings):
        return [path, self.body(script, path, **settings)]

    def exec(self, *words, exit, env=None):
        """What it printed, and its report."""
        report = self.home.root / "report.json"
        result = self.home.run("exec", "--report", report, *words, exit=exit, env=env)
        return result.stderr, json.loads(report.read_text())

    @property
    def record_path(self):
        [launch] = self.home.root.glob(".local/state/modelctl/*/servers/*/launch.json")
        return launch.with_name(record.FILE_NAME)

    def rows(self, since, total):
        def found():
            return record.read(self.record_path, since=datetime.fromisoformat(since).timestamp())

        wait_until(lambda: len(found()) >= total, what=f"{total} rows in the record")
        return found()

    def mumbling(self):
        return self._switched("mumble")

    def dawdling(self):
        """Slow the model, so that a long script lasts over a minute unless something ends it."""
        return self._switched("dawdle")

    @contextmanager
    def _switched(self, name):
        switch = self.home.write(name, "")
        try:
            yield
        finally:
            switch.unlink()

    @contextmanager
    def streaming(self, script, **settings):
        """Yield once the model has started: what has come so far, and the rest to come."""
        with self.http.stream("POST", CHAT, json=self.body(script, stream=True, **settings)) as r:
            rest = r.iter_bytes()
            yield next(rest), rest

    def explain(self, captured, *args):
        path = self.home.root / "captured"
        path.write_bytes(captured)
        return self.json("explain", path, "--server", NAME, *args)

    def recorded(self, since, total):
        """Rows are written just after their responses."""
        self.rows(since, total)
        return self.json("explain", "--server", NAME, "--since", since)

    def json(self, *words):
        """Run modelctl in this process, which is quicker."""
        with pytest.MonkeyPatch.context() as monkeypatch, redirect_stdout(StringIO()) as printed:
            move_into(self.home.root, monkeypatch)
            app.main([*map(str, words), "--json"])
        return json.loads(printed.getvalue())

    def log(self):
        return self.home.run("logs", NAME, "--lines", "5000").stdout


@contextmanager
def serving(home, model, *flags):
    port = free_port()
    env = {"PYTHONPATH": Path(__file__).parents[3], "VLLM_SERVER_DEV_MODE": "1"}
    naming = ("--name", NAME, "--served-model-name", SERVED, "--port", port, "--api-key", KEY)
    naming += (OTHER_KEY, "--allowed-origins", json.dumps([PAGE]))
    naming += ("--additional-config", json.dumps({"token": SECRET}))
    env |= {"VLLM_NO_USAGE_STATS": "", "DO_NOT_TRACK": "1"}  # the first is modelctl's to set
    home.run("start", model, "--emulate", *naming, *flags, env=env)
    url, headers = f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {KEY}"}
    try:
        with client_of(url, headers=headers) as http:
            yield Served(home, http)
    finally:
        home.run("stop", NAME, "--force", exit=None)


@pytest.fixture(scope="package")
def served(tiny_model):
    """One real server with a small context, for every test here that leaves it standing."""
    with temporary_home() as home:
        config = home.write("generation/generation_config.json", '{"eos_token_id": [258, 256]}')
        flags = ("--max-model-len", CONTEXT, "--reasoning-parser", "qwen3", "--disable-log-stats")
        # The puppet writes its calls as XML, and modelctl is left to choose the parser for that.
        xml = TEMPLATE.read_text().replace("(call.function | tojson)", XML_CALL)
        tools = ("--chat-template", home.write("xml.jinja", xml))
        generation = ("--generation-config", config.parent)
        with serving(home, tiny_model, *PUPPET, *flags, *tools, *generation) as server:
            yield server

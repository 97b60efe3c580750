"""A real vLLM whose tiny model follows a script; see puppet.py."""

from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.processes import free_port, wait_until

NAME = "tiny"
KEY = "a-key-for-tests"
CHAT = "/v1/chat/completions"
PUPPET = ("--logits-processors", "tests.endings.puppet:Puppet")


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

    @contextmanager
    def streaming(self, script, **settings):
        """Yield once the model has started: what has come so far, and the rest to come."""
        with self.http.stream("POST", CHAT, json=self.body(script, stream=True, **settings)) as r:
            rest = r.iter_bytes()
            yield next(rest), rest

    def explain(self, captured, *args):
        path = self.home.root / "captured"
        path.write_bytes(captured)
        return self.home.json("explain", path, "--server", NAME, *args, exit=None)

    def recorded(self, since, total):
        """Rows are written just after their responses."""

        def report():
            found = self.home.json("explain", "--server", NAME, "--since", since, exit=None)
            return found.get("total", 0) >= total and found

        wait_until(report, 20, f"{total} rows in the record")
        return report()

    def log(self):
        return self.home.run("logs", NAME, "--lines", "5000").stdout


@contextmanager
def serving(home, model, *flags):
    port = free_port()
    env = {"PYTHONPATH": Path(__file__).parents[2], "VLLM_SERVER_DEV_MODE": "1"}
    naming = ("--name", NAME, "--served-model-name", NAME, "--port", port, "--api-key", KEY)
    home.run("start", model, "--emulate", *naming, *flags, env=env)
    url, headers = f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {KEY}"}
    try:
        with httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as http:
            yield Served(home, http)
    finally:
        home.run("stop", NAME, "--force", exit=None)

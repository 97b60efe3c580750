"""A real server, as its owner and its clients see it."""

import json
import shutil
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress

import httpx
import psutil

from tests.support.processes import free_port, wait_until

KEY, OTHER_KEY = "hush-first", "hush-second"


def is_engine(process):
    with suppress(psutil.NoSuchProcess):
        return "EngineCor" in process.name()
    return False


@contextmanager
def frozen(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def delete(folder):
    """Delete a folder in which a watchdog may be making a file."""
    wait_until(lambda: shutil.rmtree(folder, ignore_errors=True) or not folder.exists())


class Served:
    def __init__(self, home, stem="tiny", port=None):
        self.home, self.name, self.port = home, home.name(stem), port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start_words(self, model, *flags):
        where = ["--name", self.name, "--port", self.port, "--served-model-name", "tiny"]
        return [model, *where, "--emulate", *flags]

    def start(self, model, *flags, **options):
        return self.home.json("start", *self.start_words(model, *flags), **options)

    def do(self, verb, *args, **options):
        return self.home.json(verb, self.name, *args, **options)

    def status(self):
        return self.do("status")

    def answered_status(self):
        """A status with its load, which a server that gets no core for 2 seconds does not give."""

        def the_load():
            status = self.status()
            return None if status["requests_running"] is None else status

        return wait_until(the_load)

    def until(self, **wanted):
        def reached():
            status = self.status()
            return status if all(status[key] == wanted[key] for key in wanted) else None

        return wait_until(reached, 180, what=wanted)

    def family(self):
        main = psutil.Process(self.status()["pid"])
        return [main, *main.children(recursive=True)]

    def engine(self):
        return next(filter(is_engine, self.family()))

    def ask(self, tokens=2, key=KEY, **fields):
        return httpx.post(**self._request(tokens, key, fields))

    def upload(self, size):
        """The status that urllib gets, which sends a whole request before it reads."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.addheaders = [("Authorization", f"Bearer {KEY}")]
        body = json.dumps({"prompt": "x" * size}).encode()
        try:
            reply = opener.open(f"{self.url}/v1/completions", body)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            return reply.status

    def streamed_tokens(self, tokens):
        """None when turned away cleanly. A stream that is cut raises."""
        with httpx.stream("POST", **self._request(tokens, KEY, {"stream": True})) as reply:
            if reply.status_code == 503 and reply.headers["Retry-After"]:
                return None
            *events, last = [line[6:] for line in reply.iter_lines() if line]
        assert last == "[DONE]"
        return sum(len(json.loads(event)["choices"][0]["token_ids"]) for event in events)

    @contextmanager
    def busy(self, tokens=3500):
        """A request that runs until the block ends."""
        with httpx.stream("POST", **self._request(tokens, KEY, {"stream": True})) as reply:
            lines = reply.iter_lines()
            next(lines)
            yield lines

    def _request(self, tokens, key, fields):
        body = {"model": "tiny", "prompt": "Hello", "max_tokens": tokens, "ignore_eos": True}
        return {
            "url": f"{self.url}/v1/completions",
            "json": body | {"return_token_ids": True} | fields,
            "headers": {"Authorization": f"Bearer {key}"},
            "timeout": 120,
            "trust_env": False,
            "verify": False,
        }

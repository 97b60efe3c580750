"""Whether the engine behind a listening server is at work. Its health route only reads a flag."""

import re
import threading
import time
from contextlib import suppress

from modelctl.plugin.gate_files import PING_PATH, PONG
from modelctl.runtimes.metrics import Load
from modelctl.servers.live.client import Client, ProbeError

_SCRAPE_SECONDS = 0.25
_ASLEEP = re.compile(r'"is_sleeping": ?true')


class Ping:
    """A question to the engine, asked in the background while the client's other probes run."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.asleep = False
        """It answers, but serves nothing until it is woken. Known once it is not silent."""

        self._answered = threading.Event()
        threading.Thread(target=self._ask, daemon=True).start()

    def is_silent(self, earlier: Load | None) -> bool:
        """Whether, by the client's deadline, it neither answers nor gets further than `earlier`."""
        client = self._client
        while not self._answered.wait(min(_SCRAPE_SECONDS, client.deadline - time.monotonic())):
            if time.monotonic() >= client.deadline:
                return True
            with suppress(ProbeError):
                later = client.launch.runtime.load(client.metrics())
                if earlier and later and _work_done(later) != _work_done(earlier):
                    return False
        return False

    def _ask(self) -> None:
        client, launch = self._client, self._client.launch
        try:
            # The gate's way first, since the runtime's can cost an idle engine a forward pass.
            if not (launch.gate and client.send("GET", PING_PATH).text == PONG):
                reply = client.send("GET", launch.runtime.engine_ping_path)
                self.asleep = reply.status == 503 and "sleeping" in reply.text
                if reply.status == 503 and not self.asleep:
                    return
            if path := launch.runtime.sleep_path(launch.env):
                self.asleep |= bool(_ASLEEP.search(client.send("GET", path).text))
        except ProbeError as error:
            if error.code == "timeout":
                return
        self._answered.set()


def _work_done(load: Load) -> tuple[float | None, ...]:
    return load.prompt_tokens, load.generated_tokens, load.kv_usage

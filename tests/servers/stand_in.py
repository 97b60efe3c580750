"""A `vllm` command for what the real one cannot be made to do: lie, stall, or hold a fake GPU.

For each request it reads `$STAND_IN/<last part of the path>`, which may name a misbehaviour.
"""

import json
import os
import sys
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SCRIPT = Path(os.environ["STAND_IN"])
GAUGES = (
    'vllm:num_requests_running{{engine="{0}"}} {1}\nvllm:num_requests_waiting{{engine="{0}"}} 0\n'
)
MISBEHAVIOURS = {
    "other-model": json.dumps({"data": [{"id": "someone/else"}]}),
    "html": "<html>Sign in to continue</html>",
    "nan": GAUGES.format(0, "NaN"),
    "second-engine-busy": GAUGES.format(0, 0) + GAUGES.format(1, 2),
    "huge": "#" * (9 * 2**20),
}
USUAL = {"models": json.dumps({"data": [{"id": sys.argv[2]}]}), "metrics": GAUGES.format(0, 0)}


def mood_of(name):
    with suppress(FileNotFoundError):  # A test may delete it at any moment.
        return (SCRIPT / name).read_text()
    return None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        route = self.path.rpartition("/")[2]
        mood = mood_of(route)
        self.send_response(int(mood) if mood and mood.isdigit() else 200)
        with suppress(OSError):
            for _ in range(100 if mood == "trickle" else 0):
                self.send_header("X-Still", "here")
                self.flush_headers()
                time.sleep(0.2)
            self.end_headers()
            self.wfile.write(MISBEHAVIOURS.get(mood, USUAL.get(route, "")).encode())


if (SCRIPT / "log").exists():
    print((SCRIPT / "log").read_text(), flush=True)
while (SCRIPT / "loading").exists():
    time.sleep(0.02)
if (SCRIPT / "dying-words").exists():
    sys.exit((SCRIPT / "dying-words").read_text())
port = int(sys.argv[sys.argv.index("--port") + 1])
ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()

"""A `vllm` command whose `serve` only answers probes, and whose `bench serve` makes figures up.

With N users each gets 120 / N tokens a second, and a first token after N / 10 seconds. Files in
$STAND_IN script both, and each `bench serve` leaves its words and variables there.
"""

import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

MOODS = Path(os.environ["STAND_IN"])


def option(name, default=None):
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else default


def mood(name, default=None):
    with suppress(FileNotFoundError):  # A test may delete it at any moment.
        return (MOODS / name).read_text()
    return default


def set_mood(name, text):
    (MOODS / "draft").write_text(str(text))
    (MOODS / "draft").replace(MOODS / name)


def answer(path):
    if "metrics" not in path:
        served = {"id": option("--served-model-name", sys.argv[2]), "max_model_len": 2048}
        return json.dumps({"data": [served]})
    return (
        f"vllm:num_requests_running {mood('running', 0)}\nvllm:num_requests_waiting 0\n"
        f"vllm:generation_tokens_total {mood('generated', 0)}\n"
        f'vllm:cache_config_info{{kv_cache_size_tokens="{mood("cache", 10**6)}"}} 1\n'
    )


def serve():
    from http.server import BaseHTTPRequestHandler  # slow, and `bench` starts often
    from socketserver import ThreadingTCPServer, ThreadingUnixStreamServer

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(answer(self.path).encode())

        def log_message(self, *_):
            pass

    ThreadingTCPServer.allow_reuse_address = True
    if path := option("--uds"):
        ThreadingUnixStreamServer(path, Handler).serve_forever()
    ThreadingTCPServer(("127.0.0.1", int(option("--port"))), Handler).serve_forever()


async def reach():
    import aiohttp

    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1, ssl=False)) as session,
        session.get(option("--base-url") + "/v1/models") as reply,
    ):
        set_mood("reached", await reply.text())


def bench():
    users, requests = int(option("--max-concurrency")), int(option("--num-prompts"))
    with (MOODS / "calls").open("a") as calls:
        print(json.dumps({"words": sys.argv[1:], "env": dict(os.environ)}), file=calls)
    if mood("reach") is not None:
        import asyncio

        asyncio.run(reach())
    event = mood(f"at-{users}")
    if event == "crash":
        sys.exit(f"Traceback\nValueError: {os.environ['OPENAI_API_KEY']} is no tokenizer")
    if event == "crowd":
        set_mood("running", users + 1)
    if event in ("hold", "crowd"):
        set_mood("pid", os.getpid())
        time.sleep(600)
    failed = {"some-fail": 1, "all-fail": requests}.get(event, 0)
    if failed:
        print("Error 0: Traceback (most recent call last):\n  File x\nOSError: Too many files\n")
    completed, each = requests - failed, float(mood("speed", 120)) / users
    made = completed * min(int(option("--random-output-len")), int(mood("ceiling", 10**6)))
    set_mood("generated", int(mood("generated", 0)) + made + (event == "visitor"))
    figures = {
        "completed": completed,
        "total_input_tokens": completed * int(option("--random-input-len")),
        "total_output_tokens": made,
        "output_throughput": each * users * (1 - 0.5 / users),
        "median_tpot_ms": 1000 / each,
        "median_ttft_ms": 100 * users,
        "p99_ttft_ms": 200 * users,
    }
    if event != "silent":
        Path(option("--result-dir"), option("--result-filename")).write_text(json.dumps(figures))


if __name__ == "__main__":
    (bench if sys.argv[1] == "bench" else serve)()

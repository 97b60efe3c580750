"""`sglang serve` as SGLang 1.0.1 behaves towards modelctl: flags, keys, routes, gauges and log.

A chat request stays open until the file that STAND_IN_HOLD names is gone, and meanwhile the
scheduler's gauges stay at zero, as they do between two of its reports.
"""

import argparse
import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

CONTEXT = 8192
open_chats = []


def read_arguments(words):
    parser = argparse.ArgumentParser(prog="sglang serve")
    for name in ("model-path", "host", "served-model-name", "api-key", "admin-api-key", "device"):
        parser.add_argument(f"--{name}")
    for name in ("port", "context-length", "tp-size"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--mem-fraction-static", type=float)
    parser.add_argument("--reasoning-parser", choices=["auto", "qwen3", "deepseek-r1"])
    parser.add_argument("--enable-strict-thinking", nargs="?", const=True)
    parser.add_argument("--enable-metrics", action="store_true")
    if "--config" in words:
        at = words.index("--config")
        table = yaml.safe_load(Path(words[at + 1]).read_text())
        from_file = [word for key, value in table.items() for word in (f"--{key}", str(value))]
        words = from_file + words[:at] + words[at + 2 :]
    return parser.parse_args(words)


def log(text):
    print(time.strftime("[%Y-%m-%d %H:%M:%S]"), text, flush=True)


def scrape():
    return (
        'sglang:num_running_reqs{tp_rank="0"} 0.0\n'
        'sglang:num_queue_reqs{tp_rank="0"} 0.0\n'
        'sglang:max_total_num_tokens{tp_rank="0"} 4096.0\n'
        'sglang:http_requests_active{endpoint="/metrics",method="GET"} 1.0\n'
        'sglang:http_requests_active{endpoint="/v1/chat/completions",method="POST"} '
        f"{len(open_chats)}\n"
    )


class Routes(BaseHTTPRequestHandler):
    def do_GET(self):
        status, text = self.answer(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    do_POST = do_GET

    def answer(self, path):
        if path == "/health":
            generates = os.environ.get("SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION") != "0"
            path = "/health_generate" if generates else path
        if path == "/health_generate":
            log("Generated a token")
        if path.startswith("/health") or path == "/server_info":
            return 200, ""
        if path == "/metrics":
            return (200, scrape()) if args.enable_metrics else (404, "")
        key = (path == "/flush_cache" and args.admin_api_key) or args.api_key
        if key and self.headers["Authorization"] != f"Bearer {key}":
            return 401, ""
        return {"/v1/models": models, "/v1/chat/completions": chat, "/flush_cache": flush}[path]()


def models():
    name = args.served_model_name or args.model_path
    return 200, json.dumps({"data": [{"id": name, "root": name, "max_model_len": CONTEXT}]})


def chat():
    open_chats.append(1)
    while Path(os.environ["STAND_IN_HOLD"]).exists():
        time.sleep(0.02)
    open_chats.pop()
    return 200, "{}"


def flush():
    if open_chats:
        return 400, ""
    log("Cache flushed")
    return 200, ""


args = read_arguments(sys.argv[2:])
args.admin_api_key = args.admin_api_key or os.environ.get("SGLANG_ADMIN_API_KEY")
if (args.context_length or 0) > CONTEXT:
    raise ValueError(
        f"{args.context_length} is greater than the derived context_length ({CONTEXT})"
    )
log("Load weight begin.")
ThreadingHTTPServer((args.host, args.port), Routes).serve_forever()

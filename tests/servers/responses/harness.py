"""The least of harnesses: post each [path, body] in the argument, and ignore what comes back."""

import json
import os
import sys
from contextlib import suppress
from urllib.request import Request, urlopen

headers = {
    "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}",
    "Content-Type": "application/json",
}
for step in json.loads(sys.argv[1]):
    if step == "pause":
        print("paused", flush=True)
        input()
        continue
    path, body = step
    url = os.environ["OPENAI_BASE_URL"] + path.removeprefix("/v1")
    with suppress(OSError), urlopen(Request(url, json.dumps(body).encode(), headers)) as reply:
        reply.read()

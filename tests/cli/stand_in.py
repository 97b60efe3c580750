"""A process that answers a status probe from files: for twenty servers, or one that hangs.

As a program: stand_in.py FOLDER. It prints its port.
"""

import json
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

MODEL = "Org/[bold]Model"
IDLE = "vllm:num_requests_running 0\nvllm:num_requests_waiting 0\n"


@contextmanager
def stand_in(home, name, metrics=IDLE):
    """Yield the process. This process's own environment must be the home's."""
    from modelctl.client import Endpoint
    from modelctl.supervisors import processes

    home.write(f"{name}/health", "")
    home.write(f"{name}/metrics", metrics)
    home.write(f"{name}/v1/models", json.dumps({"data": [{"id": MODEL, "max_model_len": 8192}]}))
    home.write(home.server_file(name), f'model = "{MODEL}"')
    command = [sys.executable, "-I", __file__, home.root / name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            launch_at(Endpoint("127.0.0.1", int(process.stdout.readline())), name).save()
            processes.remember(name, process.pid)
            yield process
        finally:
            process.kill()


def launch_at(endpoint, name="one", **fields):
    from modelctl.servers.definition.launch import Launch
    from modelctl.servers.definition.server import Server

    unset = dict.fromkeys(["api_key", "gate", "bundle", "plan"])
    empty = {"argv": [], "flags": {}, "env": {}, "shell_env": {}, "gpus": []}
    given = {"directory": "/", "endpoint": endpoint, **unset, **empty, **fields}
    return Launch(Server(name, MODEL), "settings", "detached", "0.35.0", **given)


if __name__ == "__main__":
    handler = partial(SimpleHTTPRequestHandler, directory=sys.argv[1])
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        print(server.server_port, flush=True)
        server.serve_forever()

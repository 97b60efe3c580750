"""Try the bundle on other releases of vLLM, as far as that is possible with no GPU.

    pip install --no-deps --target old/0.25.1 vllm==0.25.1
    python -m benchmarks.releases old/0.25.1

Each release runs on this environment's torch. Its own render server, which is the API server
without an engine, gets the flags that `start` would add and shows each request's budget.
0.19.1 also needs the packages gguf and diskcache.
"""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from modelctl.budget.profiles import load_profile
from modelctl.checkpoint import open_checkpoint
from modelctl.runtimes.extras import LaunchContext
from modelctl.runtimes.install import Install
from modelctl.runtimes.vllm.abilities import has_v2_processors
from modelctl.runtimes.vllm.arguments import to_words
from modelctl.runtimes.vllm.extras import launch_extras
from modelctl.servers import gate
from modelctl.servers.launch.bundle import bundle_with
from tests.support.home import temporary_root, variables
from tests.support.models import tiny_model_in
from tests.support.processes import free_port, wait_until

INSIDE = Path(__file__).with_name("releases_inside.py")
# Under the profile `action`.
BUDGETS = [
    ({}, 512),
    ({"reasoning_effort": "low"}, 256),
    ({"thinking_token_budget": 9999}, 2048),
    ({"chat_template_kwargs": {"thinking_budget": 7}}, 7),
    ({"chat_template_kwargs": {"enable_thinking": False}}, 0),
]


def check(folder: Path, model: Path, root: Path) -> bool:
    version = re.findall(r"version = ['\"](.+?)['\"]", (folder / "vllm/_version.py").read_text())[0]
    install = Install(Path("vllm"), Path(sys.executable), version, folder / "vllm")
    profile, checkpoint = load_profile("action"), open_checkpoint(str(model))
    added = launch_extras(
        LaunchContext({}, profile, False, checkpoint, install, {}, "settings", root, root / "gate")
    )
    print(f"vLLM {version}", *added.warnings, *added.notes, sep="\n  ", flush=True)
    (bundle := bundle_with(added.entry_points)).install()
    gate.create(root / "gate")
    port = free_port()
    flags = to_words(added.applied_to({"host": "127.0.0.1", "port": port, "max-model-len": 8192}))
    # An engine's configuration copies the parser's name here. 0.19's render server builds none.
    flags += ["--structured-outputs-config.reasoning_parser", added.flags["reasoning-parser"]]
    search = os.pathsep.join([str(bundle.path), str(folder), os.environ.get("PYTHONPATH", "")])
    unused = "" if has_v2_processors(install) else "processor"
    with (log := root / "log").open("w") as errors:
        server = subprocess.Popen(
            [sys.executable, INSIDE, unused, "launch", "render", model, *flags],
            env=os.environ | added.env | {"PYTHONPATH": search},
            stdout=errors,
            stderr=errors,
        )
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as http:
            wait_until(lambda: server.poll() is not None or _answers(http), 600)
            print(*re.findall(r"(?m)^  ok: .*", log.read_text()), sep="\n")
            if server.poll() is not None:
                print(log.read_text()[-3000:])
                return False
            results = [_has_budget(http, model, *case) for case in BUDGETS]
            return all(results)
    finally:
        server.kill()
        server.wait()


def _answers(http: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return http.get("/v1/models").is_success
    return False


def _has_budget(http: httpx.Client, model: Path, fields: dict, expected: int) -> bool:
    chat = {"model": str(model), "messages": [{"role": "user", "content": "Hi"}], **fields}
    reply = http.post("/v1/chat/completions/render", json=chat)
    params = reply.json().get("sampling_params", {})
    budget = params.get("thinking_token_budget", reply.text[:300])
    print(f"  {'ok' if budget == expected else 'WRONG'}: {fields} gets {budget}")
    return budget == expected


def main() -> int:
    model = tiny_model_in(Path(".pytest_cache/d/models").absolute())
    results = []
    for folder in sys.argv[1:]:
        with temporary_root() as root:
            os.environ.update(variables(root))
            results.append(check(Path(folder).absolute(), model, root))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

"""The manual's commands, against a real server: the tiny model, under the examples' names."""

import json
import shutil

import httpx
import pytest

from tests.docs.manual import commands
from tests.support.processes import free_port

pytestmark = pytest.mark.vllm

TYPED = commands()
# Images, imports, the router and `tune` have tests of their own, and `exec` a benchmark with real
# harnesses. Plans are in test_pages.py, the live view needs a terminal, and the stop comes last.
STARTS = [w for w in TYPED if w[0] == "start" and w[2:] and not {"sglang", "--image"} & {*w}]
ELSEWHERE = ("start", "add", "plan-memory", "stop", "exec", "router", "import", "tune")
ON_THE_SERVER = [words for words in TYPED if words[0] not in ELSEWHERE and "--watch" not in words]
FINDS_PROBLEMS = ("explain", "check", "doctor")


def here():
    return ["--emulate", "--port", free_port(), "--executable", "vllm"]


@pytest.fixture(scope="module")
def home_with_models(module_home, tiny_model):
    home = module_home()
    config = json.loads((tiny_model / "config.json").read_text())
    for name in ("Qwen/Qwen3-8B", "Qwen/Qwen3-32B", "MODEL"):
        shutil.copytree(tiny_model, home.root / name)
        home.write(f"{name}/config.json", json.dumps(config | {"max_position_embeddings": 40960}))
    home.env["SHELL"] = "/bin/bash"
    return home


@pytest.fixture(scope="module")
def serving(home_with_models):
    url = home_with_models.json(*STARTS[0], *here())["url"]
    request = {"prompt": "Hi", "max_tokens": 4}
    reply = httpx.post(f"{url}/v1/completions", json=request, timeout=120, trust_env=False)
    for file in ("run.jsonl", "logs/run.jsonl"):
        home_with_models.write(file, reply.raise_for_status().text)
    return home_with_models


@pytest.mark.parametrize("words", STARTS, ids=" ".join)
def test_each_start_makes_a_valid_launch(home_with_models, words):
    assert home_with_models.json(*words, *here(), "--dry-run")["command"][1] == "serve"


@pytest.mark.parametrize("words", ON_THE_SERVER, ids=" ".join)
def test_each_command_works(serving, words):
    # The plain `clear-cache` relaunches the server. The others are checked, and not carried out.
    rehearsed = words[0] == "restart" or "--wait" in words
    result = serving.run(*words, *["--dry-run"] * rehearsed, exit=None)
    assert result.exit in ((0, 7) if words[0] in FINDS_PROBLEMS else (0,)), str(result)


def test_the_stop_stops_it(serving):
    [stop] = (words for words in TYPED if words[0] == "stop")
    assert serving.json(*stop)["changed"]

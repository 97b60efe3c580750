"""The manual's commands, against a real server: the tiny model, under the examples' names."""

import json
import re
import shutil

import httpx
import pytest

from tests.cli.json_keys import assert_documented
from tests.cli.terminal import in_terminal, row
from tests.docs.manual import commands
from tests.support.processes import free_port

pytestmark = pytest.mark.vllm

TYPED = commands()
# Images, imports, the router, `check`, `exec` and `tune` meet real servers in tests of their own.
# Plans are in test_pages.py. The live view and the stop are below.
STARTS = [w for w in TYPED if w[0] == "start" and w[2:] and not {"sglang", "--image"} & {*w}]
ELSEWHERE = ("start", "add", "plan-memory", "stop", "check", "exec", "router", "import", "tune")
ELSEWHERE += ("chat", "launch")  # They need a terminal, or a client.
ELSEWHERE += ("install", "pull", "models")  # They download, or use the real cache of models.
ELSEWHERE += ("alias",)  # They name a server on another machine.
ELSEWHERE += ("bench",)  # It takes minutes on a CPU.
ELSEWHERE += ("keys",)  # They would close the server to the other tests.
ON_THE_SERVER = [w for w in TYPED if w[0] not in ELSEWHERE and not {"--watch", "--vllm"} & {*w}]
CLEAR = ["clear-cache", "qwen"]
ON_THE_SERVER.remove(CLEAR)
FINDS_PROBLEMS = ("explain", "doctor")


def here():
    return ["--emulate", "--port", free_port(), "--executable", "vllm"]


def generate(url, tokens):
    request = {"prompt": "word " * 60, "max_tokens": tokens, "ignore_eos": True}
    reply = httpx.post(f"{url}/v1/completions", json=request, timeout=120, trust_env=False)
    return reply.raise_for_status()


@pytest.fixture(scope="module")
def home_with_models(module_home, tiny_model):
    home = module_home()
    config = json.loads((tiny_model / "config.json").read_text())
    for name in ("Qwen/Qwen3-8B", "Qwen/Qwen3-32B", "MODEL"):
        shutil.copytree(tiny_model, home.root / name)
        home.write(f"{name}/config.json", json.dumps(config | {"max_position_embeddings": 40960}))
    home.write(".config/modelctl/profiles/mine.toml", "default = 256")  # as `tune` would save it
    home.env["SHELL"] = "/bin/bash"
    return home


@pytest.fixture(scope="module")
def serving(home_with_models):
    started = home_with_models.json(*STARTS[0], *here())
    assert_documented("start", started)
    reply = generate(started["url"], 4)
    for file in ("run.jsonl", "logs/run.jsonl"):
        home_with_models.write(file, reply.text)
    return home_with_models


@pytest.mark.parametrize("words", STARTS, ids=" ".join)
def test_each_start_makes_a_valid_launch(home_with_models, words):
    assert home_with_models.json(*words, *here(), "--dry-run")["command"][1] == "serve"


@pytest.mark.parametrize("words", ON_THE_SERVER, ids=" ".join)
def test_each_command_works(serving, words):
    # Relaunches are checked, and not carried out. The next test makes one.
    rehearsed = words[0] == "restart" or "--wait" in words
    result = serving.run(*words, *["--dry-run"] * rehearsed, exit=None)
    assert result.exit in ((0, 7) if words[0] in FINDS_PROBLEMS else (0,)), str(result)


def test_the_live_view_follows_a_relaunch(require, serving):
    """Each verb's JSON is held to the reference on the way, as that needs a real server too."""
    require("tmux")
    url = serving.json("status", "qwen")["url"]
    replies = []

    def shows_a_rate(screen):
        """A rate passes, so requests go on until one has been seen."""
        replies.append(generate(url, 8))
        return re.search(r" [1-9][\d,]* generated", screen)

    def watch_requests():
        terminal.showing(" 0 generated")
        terminal.showing(shows_a_rate, timeout=120)
        replies.append(generate(url, 4))
        terminal.showing(f"{len(replies) + 1} of {len(replies) + 1} responses")

    with in_terminal(serving, "status", "--watch") as terminal:
        watch_requests()
        assert_documented("lengths", serving.json("lengths"))
        assert_documented("explain", serving.json("explain", "--since", "1h", exit=7))
        assert_documented("clear-cache", serving.json("clear-cache", "--prefix-only"))

        assert_documented("clear-cache", serving.json(*CLEAR))
        watch_requests()
        terminal.showing(lambda screen: re.search(r" [1-9]\d% of", row(screen, "Prefix hits")))


def test_the_stop_stops_it(serving):
    [stop] = (words for words in TYPED if words[0] == "stop")
    assert serving.json(*stop)["changed"]

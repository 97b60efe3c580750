"""Real servers that `check` must not pass."""

import pytest

from tests.endings.served import NAME, PUPPET, serving

pytestmark = pytest.mark.vllm

MUMBLER = ("--logits-processors", "tests.endings.puppet:Mumbler")


def results(report):
    return {layer["name"]: layer["result"] for layer in report["layers"]}


def test_a_wrong_parser_then_a_weak_model(new_home, tiny_model):
    """One test, since the second server also shows what a restart does to the record."""
    home = new_home()
    wrong = ("--reasoning-parser", "granite", "--api-server-count", 2)
    with serving(home, tiny_model, *PUPPET, *wrong) as served:
        report = home.json("check", exit=7)
        assert list(results(report).items())[2:] == [
            ("raw-output", "passed"),
            ("reasoning", "failed"),
        ]
        assert report["not_run"] == ["budget", "efforts", "tool-call", "endings"]

        # A connection each, so that both API processes get some.
        served.http.headers["Connection"] = "close"
        captured = b"".join(served.say("<think>a</think>b").content for _ in range(12))
        assert served.explain(captured)["flags"] == {"reasoning-leaked": 12}
        assert served.recorded("1h", 12)["endings"] == {"eos": 12}

        crashed = served.say("crash", stream=True).content
        assert served.explain(crashed)["endings"] == {"error": 1}

    home.run("check", exit=3)
    home.server_file(NAME).unlink()
    with serving(home, tiny_model, *MUMBLER, "--reasoning-parser", "qwen3") as served:
        report = home.json("check")
        assert report["result"] == "inconclusive"
        assert results(report)["budget"] == results(report)["endings"] == "inconclusive"

        served.say("a", max_tokens=1, min_tokens=1)
        assert served.recorded("1h", 1)["endings"] == {"max-tokens": 1}
        assert home.json("explain", "--all-settings", exit=7)["endings"]["eos"] == 12

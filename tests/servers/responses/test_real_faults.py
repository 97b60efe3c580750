"""A real server that is set up wrongly, has a root path, and crashes."""

import shutil

import pytest

from tests.servers.responses.served import PUPPET, THINK, after_a_pause, harness, serving

pytestmark = [pytest.mark.vllm, pytest.mark.xdist_group("served")]


def test_a_wrong_parser_then_a_crash(new_home, tiny_model, served):
    """One test, since the crash ends the server."""
    before = after_a_pause()
    served.say("a", max_tokens=1, min_tokens=1)
    assert served.recorded(before, 1)["endings"] == {"max-tokens": 1}

    home = new_home()
    wrong = ("--reasoning-parser", "granite", "--root-path", "/llm")
    with serving(home, tiny_model, *PUPPET, *wrong) as faulty:
        shutil.copy(served.record_path, faulty.record_path)  # As if it had been restarted.
        report = home.json("check", exit=7)
        assert [(layer["name"], layer["result"]) for layer in report["layers"][2:]] == [
            ("raw-output", "passed"),
            ("reasoning", "failed"),
        ]
        assert report["not_run"] == ["budget", "efforts", "tool-call", "endings"]

        captured = faulty.say("<think>a</think>b").content
        assert faulty.explain(captured)["flags"] == {"reasoning-leaked": 1}
        assert faulty.recorded(before, 2)["endings"] == {"eos": 1}
        every = home.json("explain", "--all-settings", "--since", before, exit=7)
        assert every["endings"] == {"eos": 1, "max-tokens": 1}

        _, run = faulty.exec(*harness(faulty.step(THINK + "ok")), exit=0)
        assert (run["total"], run["ended_while_thinking"]) == (1, None)
        assert "is unknown" in run["warnings"][0]

        crashed = faulty.say("crash", stream=True).content
        assert faulty.explain(crashed)["endings"] == {"error": 1}

    home.run("check", exit=3)
    home.run("exec", "--", "true", exit=3)

"""A real server that is set up wrongly, has two API processes and a root path, and crashes."""

import shutil

import pytest

from tests.endings.served import PUPPET, THINK, after_a_pause, harness, serving

pytestmark = [pytest.mark.vllm, pytest.mark.xdist_group("served")]


def test_a_wrong_parser_then_a_crash(new_home, tiny_model, served):
    """One test, since the crash ends the server."""
    before = after_a_pause()
    served.say("a", max_tokens=1, min_tokens=1)
    assert served.recorded(before, 1)["endings"] == {"max-tokens": 1}

    home = new_home()
    wrong = ("--reasoning-parser", "granite", "--api-server-count", 2, "--root-path", "/llm")
    with serving(home, tiny_model, *PUPPET, *wrong) as faulty:
        shutil.copy(served.record_path, faulty.record_path)  # As if it had been restarted.
        report = home.json("check", exit=7)
        assert [(layer["name"], layer["result"]) for layer in report["layers"][2:]] == [
            ("raw-output", "passed"),
            ("reasoning", "failed"),
        ]
        assert report["not_run"] == ["budget", "efforts", "tool-call", "endings"]

        # A connection each, so that both API processes get some.
        faulty.http.headers["Connection"] = "close"
        captured = b"".join(faulty.say("<think>a</think>b").content for _ in range(12))
        assert faulty.explain(captured)["flags"] == {"reasoning-leaked": 12}
        assert faulty.recorded(before, 13)["endings"] == {"eos": 12}
        every = home.json("explain", "--all-settings", "--since", before, exit=7)
        assert every["endings"] == {"eos": 12, "max-tokens": 1}

        _, run = faulty.exec(*harness(*[faulty.step(THINK + "ok")] * 8), exit=0)
        assert (run["total"], run["ended_while_thinking"]) == (8, None)
        assert "is unknown" in run["warnings"][0]

        crashed = faulty.say("crash", stream=True).content
        assert faulty.explain(crashed)["endings"] == {"error": 1}

    home.run("check", exit=3)
    home.run("exec", "--", "true", exit=3)

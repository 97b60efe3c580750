"""What modelctl believes about vLLM's parsers, checked against the installed ones."""

import json
import subprocess
import sys

import pytest

from modelctl.budget.families import FAMILIES, PARSERS_WITHOUT_MARKERS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installed(tiny_model, pytestconfig):
    command = [sys.executable, "-m", "tests.budget.vllm_parsers", tiny_model]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_every_parser_is_known(installed):
    assert set(installed["parsers"]) == FAMILIES.keys() | PARSERS_WITHOUT_MARKERS


def test_the_table_has_the_markers_that_parsers_declare(installed):
    declared = installed["declared"]
    assert len(declared) > 30
    assert declared == {name: [*FAMILIES[name].start, FAMILIES[name].end] for name in declared}


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("opens reasoning, though it is switched off", ["Hm.", "Yes."]),
        ("opens reasoning, and the budget is 0", ["", "Yes."]),
        ("closes reasoning, with no switch", ["", "Yes."]),
        ("quotes both markers", ["Hm.", "Yes."]),
    ],
)
@pytest.mark.parametrize("way", ["whole", "streamed"])
def test_every_parser_follows_the_prompt(installed, prompt, expected, way):
    parsed = {name: results[prompt][way] for name, results in installed["parsed"].items()}
    # ripple's template never opens reasoning, and step3's always does.
    del parsed["step3" if prompt.startswith("quotes") else "ripple"]
    assert len(parsed) > 25
    assert {name: got for name, got in parsed.items() if got != expected} == {}


@pytest.mark.parametrize(
    ("parser", "start", "forced", "tool_call"),
    [
        ("qwen3", "<think>", "\n</think>\n\n", "<tool_call>"),
        ("glm45", "<think>", "</think>", "<tool_call>"),
        ("deepseek_r1", "<think>", "\n</think>\n\n", "<\uff5ctool▁calls▁begin\uff5c>"),
        ("muse_glimmer", " to=self<|message|>", "<|eom|>", "<|message|>"),
    ],
)
def test_markers_need_no_configuration(installed, parser, start, forced, tool_call):
    expected = {"starts": [start], "forced": [forced], "tool_calls": [tool_call]}
    assert installed["markers"][parser] == expected


def test_an_answer_is_content_where_thinking_is_off_and_the_prompt_closes_nothing(installed):
    assert installed["off by default"] == {"whole": ["", "Yes."], "streamed": ["", "Yes."]}

"""What modelctl believes about vLLM's parsers, checked against the installed ones."""

import json
import subprocess
import sys

import pytest

from modelctl.budget import recognition
from modelctl.budget.families import PARSERS_WITHOUT_MARKERS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installed(tiny_model, pytestconfig):
    command = [sys.executable, "-m", "tests.budget.vllm_parsers", tiny_model]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_it_is_known_which_parsers_have_markers(installed):
    lacking = {name for name, markers in installed["markers"].items() if markers is None}
    assert lacking == PARSERS_WITHOUT_MARKERS


@pytest.mark.parametrize(
    ("parser", "start", "forced", "tool_call"),
    [
        ("qwen3", "<think>", "</think>", "<tool_call>"),
        ("glm45", "<think>", "</think>", "<tool_call>"),
        ("deepseek_r1", "<think>", "</think>", "<\uff5ctool▁calls▁begin\uff5c>"),
        ("muse_glimmer", " to=self<|message|>", "<|eom|>", "<|message|>"),
    ],
)
def test_markers_need_no_configuration(installed, parser, start, forced, tool_call):
    expected = {"starts": [start], "forced": [forced], "tool_calls": [tool_call]}
    assert installed["markers"][parser] == expected


def test_suggested_tool_parsers_exist(installed):
    suggested = {*recognition.TOOL_PARSERS.values(), "hermes", "qwen3_coder"}
    assert suggested <= set(installed["tool_parsers"])

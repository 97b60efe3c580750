"""Each format's call, rendered by a template and read by the real parser that is chosen for it."""

import json
import subprocess
import sys

import pytest

from modelctl.runtimes.call_formats import FORMATS
from tests.runtimes.call_templates import FAMILIES

pytestmark = pytest.mark.slow
CALL = {"name": "get_weather", "arguments": {"city": "San José", "days": 2}}


@pytest.fixture(scope="module")
def installed(tiny_model, pytestconfig, tmp_path_factory):
    root = tmp_path_factory.mktemp("families")
    folders = [family.saved_in(root / name) for name, family in FAMILIES.items()]
    command = [sys.executable, "-m", "tests.runtimes.vllm_tool_parsers", tiny_model, *folders]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("name", FAMILIES)
def test_the_chosen_parser_reads_the_call_whole_and_streamed(installed, name):
    found = installed["models"][name]
    assert found["parser"] == FAMILIES[name].parser
    assert (found.get("whole"), found.get("streamed")) == ([CALL], [CALL]), found
    # vLLM streams Hunyuan's opening tag as text, beside the call.
    assert found["leaked"] in ("", "<tool_calls>" if name == "hunyuan" else "")


def test_every_parser_exists_and_its_need_of_tokens_is_known(installed):
    expected = {parser: bool(each.tokens) for each in FORMATS for parser in each.parsers}
    needs_a_package = {"cohere_command3": True, "cohere_command4": True}
    assert {
        name: installed["needs tokens"].get(name) for name in expected
    } == expected | needs_a_package

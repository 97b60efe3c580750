"""What `start` does on other releases of vLLM, and the plain launch.

Each release is described by its number alone. benchmarks/releases.py tries the real wheels.
"""

import ast
import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from modelctl.budget.profiles import load_profile
from modelctl.checkpoint import open_checkpoint
from modelctl.errors import BadInput
from modelctl.runtimes.extras import LaunchContext
from modelctl.runtimes.install import Install, find_install
from modelctl.runtimes.vllm import abilities
from modelctl.runtimes.vllm.extras import launch_extras
from modelctl.runtimes.vllm.middleware import TAKE_TURNS
from modelctl.servers.launch.bundle import bundle_with
from tests.budget.templates import QWEN3
from tests.conftest import require_vllm

FAIR = {"scheduling-policy": "priority"}
V2 = "VLLM_USE_V2_MODEL_RUNNER"
NGRAM = {"speculative-config": {"method": "ngram"}}


@pytest.fixture
def launch(home):
    def run(version, profile="action", flags=None, env=None, family="qwen3", **context):
        home.write("model/config.json", json.dumps({"model_type": family}))
        template = {"chat_template": QWEN3} if family == "qwen3" else {}
        folder = home.write("model/tokenizer_config.json", json.dumps(template)).parent
        install = Install(Path("vllm"), Path("python"), version, home.root / "vllm")
        if install.release >= (0, 31):
            home.write("vllm/v1/worker/gpu/sample/logits_processor/interface.py", "")
        places = ("id", home.root, home.root)
        described = (flags or {}, load_profile(profile), False, open_checkpoint(str(folder)))
        return launch_extras(
            replace(LaunchContext(*described, install, env or {}, *places), **context)
        )

    return run


@pytest.mark.parametrize("version", ["0.19.1", "0.25.1"])
def test_a_cap_gets_the_markers_and_the_runner_that_it_needs(launch, version):
    added = launch(version)
    markers = {"reasoning_start_str": "<think>", "reasoning_end_str": "</think>"}
    assert added.flags == FAIR | {"reasoning-parser": "qwen3_budgeted", "reasoning-config": markers}
    assert added.env[V2] == "0"
    assert "on chat and Anthropic requests" in added.warnings[0]


def test_without_a_cap_the_runner_stays_vllms_choice(launch):
    added = launch("0.25.1", "open")
    assert (added.flags, V2 in added.env) == (FAIR | {"reasoning-parser": "qwen3"}, False)
    assert f"--env {V2}=0" in added.notes[0]
    assert "budgeted" in launch("0.25.1", "open", env={V2: "0"}).flags["reasoning-parser"]


@pytest.mark.parametrize(
    ("version", "settings", "cause"),
    [
        ("0.18.1", {}, "no thinking budget"),
        ("0.19.1", {"flags": NGRAM}, "speculative decoding"),
        ("0.19.1", {"env": {V2: "1"}}, "V2 model runner"),
        ("0.25.1", {"flags": {"speculative-config": {"method": "dspark"}}}, "DSpark"),
        ("0.25.1", {"family": "gpt_oss"}, "gpt-oss"),
        ("0.35.0", {"plain": True}, "plain launch"),
    ],
)
def test_a_cap_that_would_not_act_is_refused(launch, version, settings, cause):
    with pytest.raises(BadInput, match=cause) as caught:
        launch(version, **settings)
    assert caught.value.code == "unenforceable-profile"
    assert "budgeted" not in str(launch(version, "open", **settings).flags)


def test_a_parser_that_the_release_lacks_is_not_named(launch, home):
    home.write("vllm/reasoning/__init__.py", '{"deepseek_r1": ()}')
    assert launch("0.19.1", "open").flags == FAIR
    with pytest.raises(BadInput, match="no parser qwen3"):
        launch("0.19.1")


@pytest.mark.parametrize(
    ("version", "fate"),
    [("0.25.1", "get no cap"), ("0.32.0", "get the default"), ("0.34.0", None)],
)
def test_responses_budgets_are_promised_only_where_they_act(launch, version, fate):
    said = [warning for warning in launch(version).warnings if "/v1/responses" in warning]
    assert [fate in warning for warning in said] == ([True] if fate else [])


@pytest.mark.parametrize("flag", ["distributed-executor-backend", "data-parallel-backend"])
def test_rays_workers_need_nothing_of_ours(launch, flag):
    added = launch("0.35.0", flags={flag: "ray"})
    assert "logits-processors" not in added.appended
    assert added.flags["reasoning-parser"] == "qwen3"
    assert "Ray" in added.warnings[0]


def test_the_emulator_is_refused_where_it_would_crash(launch):
    with pytest.raises(BadInput, match=r"needs vLLM 0\.35"):
        launch("0.34.0", emulate=True)


def test_a_plain_launch_adds_nothing(launch):
    added = launch("0.19.1", "open", plain=True)
    assert (added.flags, added.appended, added.entry_points) == ({}, {}, {})
    with pytest.raises(BadInput, match="one API key"):
        launch("0.35.0", "open", {"api-key": ["a", "b"]}, plain=True)


def test_the_source_outranks_the_number(launch, home):
    home.write("vllm/entrypoints/openai/responses/protocol.py", "thinking_token_budget")
    assert "/v1/responses" not in str(launch("0.32.0").warnings)


def test_the_tested_release_shows_each_ability_in_its_source():
    require_vllm()
    unnumbered = replace(
        find_install("vllm", str(Path(sys.executable).with_name("vllm"))), version="0"
    )
    named = {k: v for k, v in vars(abilities).items() if isinstance(v, abilities.Ability)}
    lacking = {name for name, ability in named.items() if not ability.of(unnumbered)}
    assert lacking == {"BUDGET_WITH_SPECULATION", "V2_BY_DEFAULT"}  # marks of the V1 runner's time


def test_the_bundle_asks_nothing_of_python_3_11():
    newer = {"tomllib", "StrEnum", "Self", "UTC", "chdir", "assert_never", "TaskGroup"}
    for name, text in bundle_with({}).files.items():
        body = ast.parse(text, feature_version=(3, 10)).body if name.endswith(".py") else []
        imports = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
        assert not newer & {alias.name for node in imports for alias in node.names}, name


@pytest.mark.parametrize(
    ("launched", "has_policy", "ranks"),
    [
        ({}, True, True),
        ({"flags": {"headless": True}}, True, False),
        ({"flags": {"scheduling-policy": "fcfs"}}, False, False),
        ({"flags": {"scheduling-policy": "priority"}}, False, False),
        ({"flags": {"cache-aware-admission-window": 8}}, False, False),
        ({"env": {"VLLM_USE_RUST_FRONTEND": "1"}}, False, False),
        ({"plain": True}, False, False),
    ],
)
def test_priorities_are_turned_on_only_where_modelctl_sets_them(
    launch, launched, has_policy, ranks
):
    added = launch("0.36.0", "open", family="llama", **launched)
    assert ("scheduling-policy" in added.flags) == has_policy
    assert (TAKE_TURNS in added.appended.get("middleware", ())) == ranks

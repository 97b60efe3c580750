"""What a launch gains for tool calls, and the name that a server answers to."""

import json
from pathlib import Path

import pytest

from modelctl.budget.profiles import load_profile
from modelctl.budget.template.conversations import Template
from modelctl.checkpoint import open_checkpoint
from modelctl.errors import BadInput
from modelctl.runtimes import runtime_named
from modelctl.runtimes.extras import LaunchContext
from modelctl.runtimes.install import Install
from tests.runtimes.call_templates import FAMILIES, HERMES, JSON, Family, template

SWITCH, PARSER = "enable-auto-tool-choice", "tool-call-parser"
JSON_CALLS, DROPS_CALLS = FAMILIES["json in tags"], FAMILIES["described only"]
NO_TOOLS = Family("", "{% for m in messages %}{{ m.content }}{% endfor %}")
UNKNOWN = Family("", template(f"<TOOLCALL>[{JSON}]</TOOLCALL>"))


@pytest.fixture
def launch(home):
    def run(family, flags=None, runtime="vllm", tokenizer=None, **context):
        model = open_checkpoint(str(family.saved_in(home.root / "model", **tokenizer or {})))
        install = Install(Path(runtime), Path("python"), "0.36.0", home.root / runtime)
        described = (flags or {}, load_profile("open"), False, model, install, {}, "id")
        return runtime_named(runtime).extras(
            LaunchContext(*described, home.root, home.root, **context)
        )

    return run


def tool_flags(additions):
    return {name: value for name, value in additions.flags.items() if name in (SWITCH, PARSER)}


def test_tools_are_on_and_the_note_says_how_to_turn_them_off(launch):
    added = launch(JSON_CALLS)
    assert tool_flags(added) == {SWITCH: True, PARSER: "hermes"}
    assert added.notes[-1].endswith(f"hermes. To turn them off: --no-{SWITCH}")
    assert not added.files


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({SWITCH: False}, {}),
        ({SWITCH: False, PARSER: "hermes"}, {}),
        ({SWITCH: True}, {SWITCH: True, PARSER: "hermes"}),
        ({SWITCH: True, PARSER: "mine"}, {}),
        ({PARSER: "hf"}, {SWITCH: True}),
        ({"runner": "pooling"}, {}),
        ({"skip-tokenizer-init": True}, {}),
        ({"headless": True}, {}),
        ({"reasoning-parser": "kimi_k3"}, {}),
        ({"reasoning-parser": "hf"}, {}),
        (
            {"chat-template": FAMILIES["xml in tags"].template},
            {SWITCH: True, PARSER: "qwen3_coder"},
        ),
        ({"tokenizer-mode": "mistral"}, {SWITCH: True, PARSER: "mistral"}),
    ],
)
def test_the_users_flags_win_and_are_completed(launch, given, added):
    assert tool_flags(launch(JSON_CALLS, given)) == added


def test_a_parser_for_another_format_is_kept_with_a_warning(launch):
    assert "hermes, not mistral" in launch(JSON_CALLS, {PARSER: "mistral"}).warnings[-1]
    assert not launch(JSON_CALLS, {PARSER: "qwen3_json"}).warnings


def test_the_reasoning_parser_hf_is_paired_with_its_own(launch):
    tokenizer = {"response_template": {"fields": {"tool_calls": {}}}}
    assert launch(JSON_CALLS, {"reasoning-parser": "hf"}, tokenizer=tokenizer).flags[PARSER] == "hf"


@pytest.mark.parametrize(
    ("family", "why"),
    [
        (UNKNOWN, "no known parser"),
        (FAMILIES["mistral"]._replace(tokens=()), "needs the token [TOOL_CALLS]"),
        (Family("", template(HERMES).replace("if tools", "if false")), "does not show"),
    ],
)
def test_no_parser_is_better_than_a_wrong_one(launch, family, why):
    added = launch(family)
    assert not tool_flags(added)
    assert why in added.notes[-1]
    with pytest.raises(BadInput, match="needs a parser"):
        launch(family, {SWITCH: True})


def test_a_model_without_tools_hears_nothing_of_them(launch):
    added = launch(NO_TOOLS)
    assert not tool_flags(added) and not any("tool" in note.lower() for note in added.notes)


def test_tokens_are_also_found_in_tokenizer_json(launch, home):
    home.write("model/tokenizer.json", json.dumps({"added_tokens": [{"content": "[TOOL_CALLS]"}]}))
    added = launch(FAMILIES["mistral"], tokenizer={"added_tokens_decoder": None})
    assert added.flags[PARSER] == "mistral"


def test_a_parser_that_the_release_lacks_is_not_added(launch, home):
    home.write("vllm/tool_parsers/__init__.py", '{"mistral": None}')
    added = launch(JSON_CALLS)
    assert not tool_flags(added)
    assert "lacks the parser hermes" in added.notes[-1]


@pytest.mark.parametrize(
    ("model_type", "parser"),
    [
        ("qwen4_moe", "qwen4"),
        ("ergo", "ergo"),
        ("gpt_oss", "openai"),
        ("deepseek_v32", "deepseek_v32"),
    ],
)
@pytest.mark.parametrize("shipped", ["", JSON_CALLS.template], ids=["alone", "over-a-template"])
def test_a_model_that_vllm_renders_goes_by_its_type(launch, model_type, parser, shipped):
    assert launch(Family("", shipped, (), model_type)).flags[PARSER] == parser


def test_mistrals_own_layout_has_no_template(launch, home):
    home.write("model/params.json", "{}")
    assert launch(Family("", "", (), "mistral")).flags[PARSER] == "mistral"


@pytest.mark.parametrize("as_file", [False, True])
def test_a_template_named_tool_use_decides(launch, home, as_file):
    needs_tools = "{{ tools | length }}" + JSON_CALLS.template
    named = [{"name": "default", "template": NO_TOOLS.template}]
    if as_file:
        home.write("model/additional_chat_templates/tool_use.jinja", needs_tools)
    else:
        named.append({"name": "tool_use", "template": needs_tools})
    assert launch(NO_TOOLS, tokenizer={"chat_template": named}).flags[PARSER] == "hermes"


def test_a_plain_launch_only_names_the_flags(launch):
    added = launch(JSON_CALLS, plain=True, name="q", served_names=("org/model",))
    assert not added.flags
    assert added.notes[-1] == f"For tool calls, add --{SWITCH} --{PARSER} hermes"


def test_a_template_that_drops_calls_is_mended_and_otherwise_unchanged(launch):
    added = launch(DROPS_CALLS)
    mended = Template(added.files[added.flags["chat-template"]], {})
    talk = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well."}]
    assert mended.render(talk) == Template(DROPS_CALLS.template, {}).render(talk)
    talk[1]["tool_calls"] = [{"function": {"name": n, "arguments": {"a": "<é>"}}} for n in "fg"]
    calls = (
        f'\n<tool_call>\n{{"name": "{n}", "arguments": {{"a": "<é>"}}}}\n</tool_call>' for n in "fg"
    )
    assert mended.render(talk).endswith(f"Well.{''.join(calls)}<|im_end|>")


def test_the_users_own_template_is_never_replaced(launch):
    added = launch(NO_TOOLS, {"chat-template": DROPS_CALLS.template})
    assert "chat-template" not in added.flags
    assert "leaves the assistant's tool calls out" in added.warnings[-1]


@pytest.mark.parametrize(
    ("family", "given", "parser"),
    [
        (JSON_CALLS, {}, "qwen"),
        (FAMILIES["glm 4.5"], {}, "glm"),
        (JSON_CALLS, {PARSER: "auto"}, None),
        (JSON_CALLS, {PARSER: "none"}, False),
        (JSON_CALLS, {"is-embedding": True}, None),
        (FAMILIES["seed"], {}, None),
    ],
)
def test_sglang_gets_its_own_name_for_the_parser(launch, family, given, parser):
    assert launch(family, given, "sglang").flags.get(PARSER) == parser


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ({}, ["org/model", "q"]),
        ({"served-model-name": ["a", "b"]}, ["a", "b", "q"]),
        ({"served-model-name": ["a", "q"]}, None),
        ({"lora-modules": ["x=/x"]}, ["org/model", "q"]),
        ({"lora-modules": ["q=/x"]}, None),
    ],
)
def test_a_server_answers_to_its_own_name_last(launch, given, names):
    served = tuple(runtime_named("vllm").model_names("org/model", given))
    added = launch(NO_TOOLS, given, name="q", served_names=served)
    assert added.flags.get("served-model-name") == names

"""What `start` adds to a launch."""

import json
from pathlib import Path

import pytest

from modelctl.budget.format import format_in
from modelctl.budget.profiles import load_profile
from modelctl.checkpoint import open_checkpoint
from modelctl.errors import BadInput
from modelctl.runtimes.install import Install
from modelctl.runtimes.reasoning import read_setup
from modelctl.runtimes.vllm.budgeting import PROCESSOR, VENDOR_FIELDS, budgeting
from tests.budget.templates import ALWAYS_OPENS, DEEPSEEK, INSTRUCT, PICKY, QWEN3, SHAPES

pytestmark = pytest.mark.slow

MARKERS = {"reasoning-config": {"reasoning_start_str": "[", "reasoning_end_str": "]"}}
INTERFACE = "v1/worker/gpu/sample/logits_processor/interface.py"
VLLM_0_35 = {
    "sampling_params.py": "thinking_token_budget",
    "renderers/params.py": "map_reasoning_effort",
    INTERFACE: "",
}


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(template=QWEN3, model_type="qwen3", name="model", **files):
        Path(name).mkdir(parents=True)
        Path(name, "config.json").write_text(json.dumps({"model_type": model_type}))
        Path(name, "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
        for stem, text in files.items():
            Path(name, f"{stem}.json").write_text(text)
        return open_checkpoint(name)

    return make


@pytest.fixture
def launch(tmp_path):
    def run(checkpoint, flags=None, profile="action", version="0.35.0", source=VLLM_0_35, env=None):
        for name, text in source.items():
            (tmp_path / "vllm" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "vllm" / name).write_text(text)
        install = Install(Path("vllm"), Path("python"), version, tmp_path / "vllm")
        return budgeting(load_profile(profile), flags or {}, checkpoint, install, env or {})

    return run


@pytest.mark.parametrize(
    ("name", "model_type", "template", "parser"),
    [
        ("Qwen3-8B", "qwen3", QWEN3, "qwen3"),
        ("Qwen3-8B", "qwen3", None, "qwen3"),
        ("QwQ-32B", "qwen2", ALWAYS_OPENS, "qwen3"),
        ("DeepSeek-R1-Distill-Llama-8B", "llama", None, "deepseek_r1"),
        ("a-copy", "qwen2", DEEPSEEK + "<think>", "deepseek_r1"),
        ("V3.1", "deepseek_v3", SHAPES["off by default"].template, "deepseek_v3"),
        ("Muse-Glimmer-30B", "muse_glimmer", None, "muse_glimmer"),
    ],
)
def test_a_reasoning_model_gets_its_parser_and_our_kernel(
    launch, model, name, model_type, template, parser
):
    checkpoint = model(template, model_type, name)
    additions = launch(checkpoint)
    assert read_setup(checkpoint, {}).reasons
    assert additions.flags["reasoning-parser"] == f"{parser}_budgeted"
    assert additions.appended == {"logits-processors": [PROCESSOR], "middleware": [VENDOR_FIELDS]}
    assert json.loads(additions.env["MODELCTL_PROFILE_JSON"])["ceiling"] == 2048
    assert additions.warnings == []


@pytest.mark.parametrize(
    "described",
    [
        {"template": INSTRUCT},
        {"template": None, "name": "Qwen3-30B-A3B-Instruct-2507/"},
        {"template": "[INST]", "model_type": "llama"},
        {"modules": "[]"},
        {"template": INSTRUCT, "name": "deepseek-r1-repro/Qwen2.5-7B"},
    ],
    ids=["instruct", "instruct-by-name", "llama", "embedding", "folder-named-after-r1"],
)
def test_any_other_model_is_left_alone_and_a_ceiling_is_not_silent(launch, model, described):
    checkpoint = model(**described)
    additions = launch(checkpoint)
    assert not read_setup(checkpoint, {}).reasons
    assert (additions.flags, additions.appended) == ({}, {})
    assert "Profile action has no effect" in additions.warnings[0]
    assert launch(checkpoint, profile="open").warnings == []


def test_the_users_template_decides(launch, model):
    Path("mine.jinja").write_text(QWEN3)
    checkpoint = model("[INST]", "llama")
    for given in ("mine.jinja", "{# " + "." * 5000 + " #}" + QWEN3):
        assert launch(checkpoint, {"chat-template": given}).appended


def test_the_users_parser_is_kept_and_still_applies_the_profile(launch, model):
    additions = launch(model(), {"reasoning-parser": "deepseek_r1"})
    assert "reasoning-parser" not in additions.flags
    assert additions.env["MODELCTL_WRAP_PARSER"] == "deepseek_r1"


def test_a_parser_in_the_structured_outputs_config_is_kept_too(launch, model):
    additions = launch(model(), {"structured-outputs-config": {"reasoning_parser": "deepseek_r1"}})
    assert additions.flags["reasoning-parser"] == "deepseek_r1"
    assert additions.env["MODELCTL_WRAP_PARSER"] == "deepseek_r1"


def test_a_parser_plugin_is_told_what_it_misses(launch, model):
    additions = launch(model(), {"reasoning-parser": "mine", "reasoning-parser-plugin": "mine.py"})
    assert additions.appended
    assert "reasoning_effort sets no budget" in additions.warnings[0]


def test_any_model_works_with_its_markers(launch, model):
    assert launch(model("[INST]", "llama"), MARKERS).appended


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"flags": {"reasoning-parser": "none"}}, "no reasoning parser"),
        ({"env": {"VLLM_USE_RUST_FRONTEND": "1"}}, "Rust front end"),
        ({"source": {}, "version": "0.9.0"}, "0.9.0 has no thinking budget"),
    ],
)
def test_a_ceiling_that_could_not_act_is_refused(launch, model, settings, reason):
    checkpoint = model()
    with pytest.raises(BadInput, match=reason):
        launch(checkpoint, **settings)
    uncapped = launch(checkpoint, profile="open", **settings)
    assert uncapped.appended == {}
    assert reason in uncapped.notes[0]


@pytest.mark.parametrize("value", ["auto", " Auto"])
def test_budgets_act_wherever_vllm_keeps_to_its_python_front_end(launch, model, value):
    extras = launch(model(), env={"VLLM_USE_RUST_FRONTEND": value})
    assert PROCESSOR in extras.appended["logits-processors"]


def test_a_model_that_could_not_be_read_needs_its_parser_named(launch):
    with pytest.raises(BadInput, match="could not be read"):
        launch(None)
    assert launch(None, {"reasoning-parser": "qwen3"}).appended


@pytest.mark.parametrize(
    "settings",
    [
        {"source": {"sampling_params.py": "thinking_token_budget"}},
        {"flags": {"return-sampling-mask": True}},
        {"env": {"MODELCTL_KERNEL": "vllm"}},
        {
            "source": VLLM_0_35 | {"v1/worker/gpu_model_runner.py": ""},
            "flags": {"speculative-config": {"method": "suffix"}},
        },
    ],
)
def test_without_our_processor_start_says_what_is_enforced(launch, model, settings):
    additions = launch(model(), **settings)
    assert additions.flags["reasoning-parser"] == "qwen3_budgeted"
    assert "logits-processors" not in additions.appended
    assert "Not enforced: the default and ceiling on /v1/completions" in additions.warnings[0]


def test_a_newer_vllm_draws_a_warning(launch, model):
    checkpoint = model()
    assert launch(checkpoint, version="0.35.2").warnings == []
    assert "tested on vLLM 0.36" in launch(checkpoint, version="0.37.0").warnings[0]


def test_a_forced_recipient_draws_a_warning(launch, model):
    forced = {"reasoning_end_str": "<|eom|><|start|>assistant to=user<|message|>"}
    [warning] = launch(model(None, "muse_glimmer"), {"reasoning-config": forced}).warnings
    assert "names a recipient (to=user)" in warning


def test_rejected_efforts_are_mapped_and_the_users_map_wins(launch, model):
    additions = launch(model(PICKY + QWEN3), {"reasoning-effort-map": {"max": "medium"}})
    expected = {"minimal": "low", "high": "xhigh", "max": "medium"}
    assert additions.flags["reasoning-effort-map"] == expected


def test_a_vllm_that_cannot_map_efforts_draws_a_warning(launch, model):
    additions = launch(model(PICKY + QWEN3), source=VLLM_0_35 | {"renderers/params.py": ""})
    assert "reasoning-effort-map" not in additions.flags
    assert "rejects the efforts minimal, high, max" in additions.warnings[0]


def reasoning(additions):
    return format_in(additions.env).as_json()


def test_the_templates_text_is_forced(launch, model):
    additions = launch(model())
    forced = "\n</think>\n\n"
    config = {"reasoning_start_str": "<think>", "reasoning_end_str": forced}
    assert additions.flags["reasoning-config"] == config
    expected = {"start": "<think>", "end": "</think>", "forced": forced, "parser": "qwen3"}
    assert reasoning(additions) == expected


@pytest.mark.parametrize(("own", "forced"), [("</think>", "</think>"), ("So.", "So.</think>")])
def test_the_users_text_gains_only_a_missing_end(launch, model, own, forced):
    additions = launch(model(), {"reasoning-config": {"reasoning_end_str": own}})
    assert additions.flags["reasoning-config"]["reasoning_end_str"] == forced
    assert reasoning(additions)["forced"] == forced


def test_a_parser_with_other_markers_brings_its_own(launch, model):
    found = reasoning(launch(model(), {"reasoning-parser": "seed_oss"}))
    assert (found["end"], found["forced"]) == ("</seed:think>", "</seed:think>")


def test_a_parser_that_has_no_markers_needs_a_template_that_has(launch, model):
    flags = {"reasoning-parser": "minimax_m2_append_think"}
    assert launch(model(), flags).appended
    with pytest.raises(BadInput, match="no reasoning markers"):
        launch(model("{{ messages[0].content }}", name="other"), flags)


def test_an_unlisted_family_needs_no_flags(launch, model):
    additions = launch(model(SHAPES["markers of its own"].template, "newcomer"))
    assert additions.flags["reasoning-parser"] == "modelctl_budgeted"
    assert PROCESSOR in additions.appended["logits-processors"]


def test_a_parser_that_vllm_knows_by_name_keeps_it(launch, model):
    additions = launch(model(SHAPES["markers in pieces"].template, "kimi_k3"))
    assert additions.flags["reasoning-parser"] == additions.env["MODELCTL_WRAP_PARSER"] == "kimi_k3"


def test_a_template_that_raises_is_named_and_flags_still_work(launch, model):
    checkpoint = model("{{ raise_exception('No system prompt') }}")
    with pytest.raises(BadInput, match=r"its chat template raises .*No system prompt"):
        launch(checkpoint)
    assert "No system prompt" in launch(checkpoint, profile="open").warnings[0]
    assert reasoning(launch(checkpoint, {"reasoning-parser": "qwen3"}))["end"] == "</think>"


def test_a_tokenizer_elsewhere_and_a_named_template_count(launch, model):
    model(
        [{"name": "default", "template": INSTRUCT}, {"name": "mine", "template": QWEN3}], name="t"
    )
    checkpoint = model()
    assert not launch(checkpoint, {"tokenizer": "t"}).appended
    assert launch(checkpoint, {"tokenizer": "t", "chat-template": "mine"}).appended


@pytest.mark.parametrize("key", ["text_config", "llm_config"])
def test_the_language_model_inside_a_multimodal_one_names_the_parser(launch, model, key):
    config = json.dumps({"model_type": "newcomer_vl", key: {"model_type": "glm4_moe"}})
    assert launch(model(config=config)).flags["reasoning-parser"] == "glm45_budgeted"


def test_markers_that_the_tokenizer_names(launch, model):
    tokens = {"opener": "<mull>", "closer": {"content": "</mull>"}}
    source = DEEPSEEK + "{{ opener }}{% if enable_thinking is false %}{{ closer }}{% endif %}"
    config = json.dumps({"chat_template": source, "extra_special_tokens": tokens})
    assert format_in(launch(model(tokenizer_config=config)).env).end == "</mull>"


@pytest.mark.parametrize("parser", ["granite", "mistral"])
def test_a_parser_that_does_not_fit_the_template_is_warned_of(launch, model, parser):
    checkpoint = model()
    [warning] = launch(checkpoint, {"reasoning-parser": parser}, profile="open").warnings
    assert f"</think>, and the parser {parser} does not" in warning
    assert not launch(checkpoint, {"reasoning-parser": "deepseek_r1"}, profile="open").warnings


def test_markers_that_neither_vllm_nor_the_template_knows_are_not_enforced(launch, model):
    checkpoint, flags = model(), {"reasoning-parser": "granite"}
    additions = launch(checkpoint, flags, profile="open")
    assert (additions.appended, format_in(additions.env)) == ({}, None)
    with pytest.raises(BadInput, match="granite does not read this model's markers"):
        launch(checkpoint, flags)


@pytest.mark.parametrize("template", [None, QWEN3], ids=["no template", "an unused template"])
@pytest.mark.parametrize(
    ("model_type", "parser", "end"),
    [("qwen4_moe", "qwen4", "</think>"), ("ergo", "ergo", "<ctrl2>")],
)
def test_models_whose_prompts_are_written_in_python(
    launch, model, template, model_type, parser, end
):
    additions = launch(model(template, model_type))
    assert additions.flags["reasoning-parser"] == f"{parser}_budgeted"
    assert reasoning(additions)["forced"] == end
    assert additions.warnings == []


def test_a_diffusion_model_is_promised_no_budget(launch, model):
    checkpoint = model(SHAPES["off by default"].template, "diffusion_gemma")
    with pytest.raises(BadInput, match="diffusion model's sampler"):
        launch(checkpoint)
    assert launch(checkpoint, profile="open").appended == {}


@pytest.mark.parametrize("also", [{}, {"reasoning-parser": "hf"}])
def test_the_tool_parser_hf_is_paired_with_its_own_kind(launch, model, also):
    config = {"chat_template": QWEN3, "response_template": {"fields": {"thinking": {}}}}
    flags = {"tool-call-parser": "hf", **also}
    additions = launch(model(tokenizer_config=json.dumps(config)), flags)
    assert additions.applied_to(flags)["reasoning-parser"] == "hf"
    assert additions.env["MODELCTL_WRAP_PARSER"] == "hf"
    assert PROCESSOR in additions.appended["logits-processors"]


def test_the_tool_parser_hf_stands_alone_where_it_cannot_read_reasoning(launch, model):
    checkpoint, flags = model(), {"tool-call-parser": "hf"}
    assert "reasoning-parser" not in launch(checkpoint, flags, profile="open").flags
    with pytest.raises(BadInput, match="no response_template that shows reasoning"):
        launch(checkpoint, flags)


def test_a_later_releases_parser_is_found_by_the_models_type(model):
    installed = ["qwen3", "nova", "nova_2", "novel"]
    assert read_setup(model(None, "nova_2_moe"), {}, installed).parser == "nova_2"
    assert read_setup(model(None, "novae", "other"), {}, installed).parser is None
    assert not read_setup(model(INSTRUCT, "nova", "plain"), {}, installed).reasons


def test_coheres_parser_is_added_only_where_its_package_is(launch, model, tmp_path):
    cohere = model(SHAPES["an answer or an action follows"].template, "cohere2")
    without = launch(cohere, profile="open")
    assert "reasoning-parser" not in without.flags
    assert "needs the package cohere-melody" in without.notes[0]
    with pytest.raises(BadInput, match="cohere-melody"):
        launch(cohere)
    assert launch(cohere, {"reasoning-parser": "cohere_command3"}).appended
    (tmp_path / "cohere_melody").mkdir()
    assert launch(cohere).flags["reasoning-parser"] == "cohere_command3"

"""On SGLang, a profile bans no ordinary token from reasoning."""

import json

import pytest

from modelctl.budget.profiles import load_profile
from modelctl.checkpoint import open_checkpoint
from modelctl.errors import BadInput
from modelctl.runtimes.sglang.extras import strict_thinking
from tests.budget.templates import ALWAYS_OPENS, QWEN3, SHAPES

SMOLLM3 = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|im_end|>", "<|end_of_text|>"]
DEEPSEEK_V32 = ["<\uff5cend▁of▁sentence\uff5c>", "\uff5cDSML\uff5c"]


@pytest.fixture
def launch(tmp_path):
    def run(model_type, template, tokens, flags=None):
        listed = {str(number): {"content": text} for number, text in enumerate(tokens)}
        tokenizer = {"chat_template": template, "added_tokens_decoder": listed}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(tokenizer))
        (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
        return strict_thinking(load_profile("action"), flags or {}, open_checkpoint(str(tmp_path)))

    return run


@pytest.mark.parametrize(
    ("model_type", "template", "tokens", "parser"),
    [
        ("qwen3", QWEN3, [*SMOLLM3, "<|endoftext|>"], "qwen3"),
        ("smollm3", QWEN3, SMOLLM3, "nemotron_3"),
        ("glm4_moe", QWEN3, SMOLLM3, "nemotron_3"),
        ("minimax_m2", ALWAYS_OPENS, ["<think>"], "deepseek-r1"),
        ("deepseek_v32", None, DEEPSEEK_V32, "deepseek-v4"),
        ("deepseek_v3", SHAPES["off by default"].template, DEEPSEEK_V32[:1], "nemotron_3"),
    ],
    ids=["Qwen3", "SmolLM3", "GLM", "MiniMax", "V3.2", "V3.1"],
)
def test_the_parser_bans_only_whole_tokens(launch, model_type, template, tokens, parser):
    assert launch(model_type, template, tokens).flags["reasoning-parser"] == parser


def test_a_named_parser_that_would_ban_gives_way_and_start_says_why(launch):
    additions = launch("smollm3", QWEN3, SMOLLM3, {"reasoning-parser": "qwen3"})
    assert additions.flags["reasoning-parser"] == "nemotron_3"
    assert "ordinary tokens that spell <|endoftext|>" in additions.notes[0]


def test_with_no_stand_in_the_profile_is_refused(launch):
    with pytest.raises(BadInput, match="ordinary tokens that spell response"):
        launch("kimi_k3", None, ["[EOS]"], {"reasoning-parser": "kimi_k3"})


def test_the_warning_names_the_field_that_sglang_reads(launch):
    assert "custom_params.thinking_budget replaces it" in launch("qwen3", QWEN3, []).warnings[0]


def test_the_bans_are_held_against_the_tokenizer_that_is_named(launch, tmp_path):
    listed = {str(number): {"content": text} for number, text in enumerate(SMOLLM3)}
    (other := tmp_path / "other").mkdir()
    tokenizer = {"chat_template": QWEN3, "added_tokens_decoder": listed}
    (other / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    added = launch("qwen3", QWEN3, [*SMOLLM3, "<|endoftext|>"], {"tokenizer-path": str(other)})
    assert added.flags["reasoning-parser"] == "nemotron_3"

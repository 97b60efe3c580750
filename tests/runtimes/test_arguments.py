import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelctl.errors import BadInput
from modelctl.runtimes.vllm import flag_table
from modelctl.runtimes.vllm.arguments import from_table, to_words
from modelctl.runtimes.vllm.runtime import RUNTIME
from tests.conftest import require_vllm

pytestmark = pytest.mark.slow

LINES = {
    "m --max-model-len 32k": {"max-model-len": 32000},
    "m --max_model_len=32K": {"max-model-len": 32768},
    "m --max-model-len auto": {"max-model-len": -1},
    "m --max-model-len -1 --seed 3": {"max-model-len": -1, "seed": 3},
    "m -tp 2 -pp=2 -O3": {
        "tensor-parallel-size": 2,
        "pipeline-parallel-size": 2,
        "optimization-level": "3",
    },
    "m --gpu-memory-util .9": {"gpu-memory-utilization": 0.9},
    "m --device-memory-utilization 0.5": {"gpu-memory-utilization": 0.5},
    "--enforce-eager m": {"enforce-eager": True},
    "--model m --no-enable-prefix-caching": {"enable-prefix-caching": False},
    "m --disable-prefix-caching": {"enable-prefix-caching": False},
    "m --served-model-name a b --seed 1": {"served-model-name": ["a", "b"], "seed": 1},
    "m --middleware a.B --middleware c.D": {"middleware": ["a.B", "c.D"]},
    "m --seed 1 --seed 2": {"seed": 2},
    """m --hf-overrides '{"a": null, "b_c": [1]}'""": {"hf-overrides": {"a": None, "b_c": [1]}},
    """m --allowed-origins '["x"]'""": {"allowed-origins": ["x"]},
    "m --hf-overrides.a_b.c 1k --hf-overrides.d+ x,y --hf-overrides.d+=z": {
        "hf-overrides": {"a_b": {"c": 1000}, "d": ["x", "y", "z"]}
    },
    "m -cc.mode=0": {"compilation-config": {"mode": 0}},
    "m --response-role=-x": {"response-role": "-x"},
    "m --chat-template '- a b=c'": {"chat-template": "- a b=c"},
}

# A --config file, the rest of the line, and what they mean together.
CONFIGS = [
    ("middleware: a.B", "--middleware c.D", {"middleware": ["a.B", "c.D"]}),
    ("tokenizer-revision: 2025-01-09", "", {"tokenizer-revision": "2025-01-09"}),
    ("served-model-name: [2025-01-09, 1.5]", "", {"served-model-name": ["2025-01-09", "1.5"]}),
    ("served-model-name: [a, b]", "--served-model-name c", {"served-model-name": ["c"]}),
    (
        "revision: &r main\ntokenizer-revision: *r",
        "",
        {"revision": "main", "tokenizer-revision": "main"},
    ),
    ("enable-prefix-caching: false", "", {"enable-prefix-caching": False}),
    ("enable_prefix_caching: false\ndisable-log-stats: false", "", {}),
    ("enforce_eager: true", "--no-enforce-eager", {"enforce-eager": False}),
    ("quantization: null\nlora-modules: []\nmodel: other", "", {}),
    ("hf-overrides: {a: 1}", "--hf-overrides.b 2", {"hf-overrides": {"b": 2}}),
    ("hf-overrides.a: 1", "--hf-overrides.b 2", {"hf-overrides": {"a": 1, "b": 2}}),
    ("hf-overrides.a: 1", """--hf-overrides '{"b": 2}'""", {"hf-overrides": {"a": 1}}),
]


def parse(words):
    return RUNTIME.read_line(words, RUNTIME.tested_flags)[:2]


def config_line(folder, number):
    text, line, _ = CONFIGS[number]
    (folder / f"{number}.yaml").write_text(text)
    return ["m", *shlex.split(line), "--config", str(folder / f"{number}.yaml")]


@pytest.mark.parametrize("number", range(len(CONFIGS)), ids=[text for text, *_ in CONFIGS])
def test_a_config_file_stands_for_flags_before_the_lines(tmp_path, number):
    assert parse(config_line(tmp_path, number)) == ("m", CONFIGS[number][2])


def test_a_servers_file_adds_to_its_config_files_middleware(tmp_path):
    (tmp_path / "c.yaml").write_text("middleware: a.B\nseed: 1")
    flags = from_table({"config": "c.yaml", "middleware": "c.D", "seed": 2}, tmp_path)
    assert flags == {"middleware": ["a.B", "c.D"], "seed": 2}


@pytest.mark.parametrize(("line", "flags"), LINES.items())
def test_a_pasted_line(line, flags):
    assert parse(shlex.split(f"vllm serve {line}")) == ("m", flags)
    assert parse(["m", *to_words(flags)]) == ("m", flags)


def test_vllm_has_our_flag_table_and_reads_what_we_write_as_it_reads_the_pasted_line(tmp_path):
    """One test, since importing vLLM's parser takes many seconds."""
    require_vllm()
    lines = [*map(shlex.split, LINES), *(config_line(tmp_path, n) for n in range(len(CONFIGS)))]
    pairs = [(words, ["m", *to_words(parse(words)[1])]) for words in lines]
    script = """
import gc, json, sys; gc.disable()
from modelctl.runtimes.vllm.list_flags import serve_parser, table
print(table() + "end")
parser = serve_parser()
def meaning(words):
    if "--config" in words:  # the file's flags go after the model only where `serve` comes first
        words = parser._pull_args_from_config(["serve", *words])[1:]
    found = vars(parser.parse_args(words))
    found["model"] = found.pop("model_tag") or found["model"]
    return repr(found)
print(json.dumps([meaning(a) == meaning(b) for a, b in json.load(sys.stdin)]))
"""
    run = [sys.executable, "-c", script]
    answer = subprocess.check_output(run, input=json.dumps(pairs), text=True)
    assert Path(flag_table.__file__).with_name("flags.tsv").read_text() + "end\n" in answer
    same = json.loads(answer.splitlines()[-1])
    assert [words for words, agrees in zip(lines, same, strict=True) if not agrees] == []


@given(st.text(), st.dictionaries(st.text(), st.none() | st.integers() | st.text(), max_size=3))
def test_any_text_stays_one_value(text, table):
    flags = {"chat-template": text, "hf-overrides": table}
    assert parse(["m", *to_words(flags)]) == ("m", flags)


def test_the_command_line_wins_over_a_config_file(tmp_path):
    config = tmp_path / "serve.yaml"
    config.write_bytes(
        b"\xef\xbb\xbfmodel: m\r\nmax_model_len: 8k\r\nseed: 1\r\nenforce-eager: true\r\n"
        b"served-model-name: [a, b]\r\nhf-overrides:\r\n  x: 1\r\n"
    )
    assert parse(["--config", str(config), "--seed", "2"]) == (
        "m",
        {
            "max-model-len": 8000,
            "seed": 2,
            "enforce-eager": True,
            "served-model-name": ["a", "b"],
            "hf-overrides": {"x": 1},
        },
    )


def test_a_table_means_what_the_command_line_does():
    table = {"max_model_len": "32k", "no-enable-prefix-caching": True, "served-model-name": "a"}
    line = "--max-model-len 32k --no-enable-prefix-caching --served-model-name a"
    assert from_table(table, Path()) == parse(line.split())[1]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["m", "--max-model-len", "long"], "takes a number of tokens"),
        (["m", "--max-model-len", "1.5K"], "takes a number of tokens"),
        (["m", "--gpu-memory-utilization", "nan"], "takes a number"),
        (["m", "--seed"], "needs a value"),
        (["m", "--hf-overrides", "{a: 1}"], "takes JSON"),
        (["m", "--hf-overrides", "[" * 40 + "]" * 40], "nests deeper"),
        (["m", "--hf-overrides", "[" * 100_000], "nests deeper"),
        (["m", "--enforce-eager", "true"], "belong to no flag"),
        (["m", "--config", "absent.yaml"], "Cannot read"),
        (["m", "--config", "a.yaml", "--config", "b.yaml"], "twice"),
        (["m", "--config", "a.json"], "only .yaml"),
    ],
)
def test_bad_words_are_named(words, complaint):
    with pytest.raises(BadInput, match=complaint):
        parse(words)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("a: [", "not valid YAML"),
        ("- a", "must map flag names"),
        ("a: &a [*a]", "alias"),
        ("0: &0 x\n" + "".join(f"{n + 1}: &{n + 1} [*{n}, *{n}]\n" for n in range(40)), "too much"),
        ("revision: 2025-13-45", "c.yaml has a value that YAML takes for a date"),
        ("enforce-eager: 'true'", "c.yaml: --enforce-eager cannot take"),
        ("seed: many", "c.yaml: --seed takes a whole number"),
    ],
)
def test_a_bad_config_file_is_named(tmp_path, text, complaint):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(BadInput, match=complaint):
        parse(["--config", str(tmp_path / "c.yaml")])

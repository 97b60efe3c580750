"""What is typed for a server is used, refused, or said not to be used."""

import shlex

import pytest

from tests.servers.conftest import model, stand_in  # noqa: F401

pytestmark = pytest.mark.usefixtures("stand_in")


@pytest.fixture
def run(cli, home, model, monkeypatch):  # noqa: F811
    monkeypatch.chdir(home.root)
    home.write(home.server_file("a"), f'model = "{model}"\nemulate = true')
    home.write(home.server_file("sg"), f'model = "{model}"\nruntime = "sglang"')
    home.write(
        "c.yaml", "seed: 1\nmodel: other/model\nenable_prefix_caching: false\nconfig: d.yaml"
    )
    home.write("dated.yaml", "hf-overrides: {a: [{2025-01-09: 1}]}")
    home.write("twice.yaml", "seed: 1\nseed: 2")
    home.write("typo.yaml", "enable-prefix-cachng: false")
    return lambda line, exit: " ".join(cli(*shlex.split(line), exit=exit).stderr.split())


@pytest.mark.parametrize("verb", ["start --dry-run", "add", "restart --dry-run", "plan-memory"])
@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--served-model-name x --served-model-name y", "the first would be lost"),
        ("""--hf-overrides '{"a": 1}' --hf-overrides.b 2""", "all the JSON"),
        ("--enforce-eager=false", "--no-enforce-eager"),
        ("--config dated.yaml", "dated.yaml: hf-overrides has the key 2025-01-09"),
    ],
)
def test_every_verb_refuses_a_line_that_loses_a_part(run, verb, line, said):
    assert said in run(f"{verb} a {line}", 2)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("start ./model --model org/b", "both ./model and org/b"),
        ("add a --model org/b", "restart NAME --model"),
        ("plan-memory --model org/a --model org/b", "a server has one model"),
        ("add --runtime sglang org/a --model-path org/b", "both org/a and org/b"),
        ("add --runtime sglang --model-path org/a --model-path org/b", "one model"),
        ("restart --tp 2 --trust-remote-code=false sg", "is a switch"),
        ("add sg --config dated.yaml", "hf-overrides has the key"),
        ("add a --config typo.yaml", "Did you mean --enable-prefix-caching?"),
        ("add a --gpus 0 --env CUDA_VISIBLE_DEVICES=1", "both choose GPUs"),
        ("restart a --gpus 0 --device-ids 1", "both choose GPUs"),
        ("add a --mount /data", "has no image"),
        ("add a --image i --mount /x:/d --mount /y:/d", "two things at /d"),
        ("plan-memory a --emulate --gpu h100", "cannot go with"),
        ("add http://localhost:8000/v1", "Give a Hub id"),
        ("add localhost:8000", "Give a Hub id"),
        ("add https://huggingface.co/Qwen/Qwen3-8B", "Use its id: Qwen/Qwen3-8B"),
        ("start hf.co/Qwen/Qwen3-0.6B/tree/v2?x=1", "Qwen/Qwen3-0.6B --revision v2"),
        ("plan-memory https://huggingface.co/org/m.git", "Use its id: org/m"),
        ("restart a --model hf://org/m", "Use its id: org/m"),
        ("add file:///srv/my%20model", "Use its path: /srv/my model"),
    ],
)
def test_a_line_is_refused(run, home, line, said):
    assert said in run(line, 2)
    assert len(list(home.server_file("a").parent.glob("*.toml"))) == 2


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--seed 1 --seed 2", "--seed is given twice"),
        ("--profile action --profile open", "--profile is given twice"),
        ("--env A=1 --env A=2", "--env A is given twice"),
        ("--config c.yaml --seed 2", "--seed in c.yaml is not used"),
        ("--config c.yaml", "The model in c.yaml is not used"),
        ("--config c.yaml", "Write `enable-prefix-caching: false`"),
        ("--config c.yaml", "another config file"),
        ("--config twice.yaml", "twice.yaml sets --seed twice"),
        ("--max-num-seqs None", "--unset max-num-seqs"),
        ("--uds s.sock --port 9", "--port has no effect"),
        ("--idle-stop 5m", "--on-demand"),
        (
            "--load-timeout 1h --env VLLM_ENGINE_READY_TIMEOUT_S=5",
            "VLLM_ENGINE_READY_TIMEOUT_S that",
        ),
    ],
)
def test_what_gives_way_is_named(run, line, said):
    assert said in run(f"start a --dry-run {line}", 0)


def test_a_line_that_agrees_with_itself_draws_no_word(run):
    line = "start --served-model-name=x ./model --model ./model --seed 1 --seed 1 --emulate"
    assert "warning" not in run(f"{line} --middleware a.B --middleware c.D --dry-run", 0)


@pytest.mark.parametrize(
    "address", ["s3://bucket/m", "gs://bucket/m", "az://box/m", "org/m:Q4_K_M"]
)
def test_an_address_that_vllm_loads_is_saved(run, home, address):
    run(f"add {address} --name b --emulate", 0)
    assert address in home.server_file("b").read_text()


@pytest.mark.parametrize("line", ["add {} --name b", "pull {}", "restart a --model {} --dry-run"])
@pytest.mark.parametrize("tag", ["llama3.2:1b", "someone/coder:latest", "phi4:q4_K_M", "org/m:"])
def test_an_ollama_tag_is_no_model(run, home, line, tag):
    assert "Ollama tag" in run(line.format(tag), 2)
    assert not home.server_file("b").exists()


@pytest.mark.parametrize("verb", ["start", "add", "restart", "plan-memory"])
def test_the_home_of_no_user_is_named(run, home, verb):
    home.write(home.server_file("a"), 'model = "m"\ndirectory = "~nosuchuser/work"')
    assert 'directory = "~nosuchuser/work"' in run(f"{verb} a", 2)

"""The manual's links and files, and the commands in it that need no running server."""

import json
import re

import pytest

from modelctl.budget.profiles import load_profile
from modelctl.servers.definition import store
from tests.docs.manual import PAGES, ROOT, blocks, commands, transcripts

QWEN3_8B = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "dtype": "bfloat16",
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
    "tie_word_embeddings": False,
}
PLANS = [words for words in commands() if words[0] == "plan-memory"]
SHOWN = [shown for shown in transcripts() if shown[0][1] in ("plan-memory", "profiles")]


@pytest.fixture
def models(home, monkeypatch):
    """Folders named as the examples' models are, so that the Hub is not asked."""
    monkeypatch.chdir(home.root)
    for name in ("Qwen/Qwen3-8B", "my-model"):
        home.write(f"{name}/config.json", json.dumps(QWEN3_8B))
    home.write(home.server_file("qwen"), f'model = "{home.root}/my-model"')


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}


@pytest.mark.parametrize("text", blocks("toml"), ids=lambda text: text.split()[0])
def test_a_file_that_is_shown_can_be_used(home, text):
    if text.startswith("model ="):
        home.write(home.server_file("shown"), text)
        assert store.load("shown").flags
    else:
        home.write(".config/modelctl/profiles/shown.toml", text)
        assert load_profile("shown").ceiling


@pytest.mark.parametrize(("words", "shown"), SHOWN, ids=[words[1] for words, _ in SHOWN])
def test_output_that_is_shown_is_real(cli, models, monkeypatch, words, shown):
    monkeypatch.setenv("COLUMNS", "80")
    printed = cli(*words[1:]).stdout
    assert all(excerpt.strip() in printed for excerpt in re.split(r"(?m)^\.\.\.$", shown))


@pytest.mark.parametrize("words", PLANS, ids=" ".join)
def test_plans_reach_a_verdict(cli, models, nvml, words):
    nvml.add()
    nvml.add()
    assert cli(*words, "--json").json()["verdict"] in ("fits", "does-not-fit")

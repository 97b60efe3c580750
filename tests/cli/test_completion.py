from pathlib import Path

import pytest

from modelctl.cli.completion import SCRIPTS
from scripts import completions
from tests.cli.shells import interactive

SHELLS = [shell.value for shell in SCRIPTS]
BASH_COMPLETION = Path("/usr/share/bash-completion/bash_completion")
ODD_NAMES = ["a two words", "b$(touch ran)", "c`touch ran`", "d';touch ran;'", "e*", 'f"é\\']


def test_the_scripts_are_up_to_date():
    for path, text in completions.generated().items():
        assert path.read_text() == text, "Run: python scripts/completions.py"


@pytest.mark.parametrize("shell", SHELLS)
def test_it_prints_the_script_of_the_named_or_the_login_shell(cli, monkeypatch, shell):
    script = (completions.ROOT / "completions" / SCRIPTS[shell]).read_text()
    assert cli("completion", shell, exit=0).stdout == script
    monkeypatch.setenv("SHELL", f"/usr/bin/{shell}")
    assert cli("completion", exit=0).stdout == script


def test_another_shell_is_refused(cli, monkeypatch):
    assert "fish" in cli("completion", "tcsh", exit=2).stderr
    monkeypatch.setenv("SHELL", "/bin/tcsh")
    assert "modelctl completion bash" in cli("completion", "--install", exit=2).stderr


def furnish(home):
    for name in ("qwen", "llama"):
        home.write(home.server_file(name), "")
    home.write(".config/modelctl/profiles/mine.toml", "")
    home.write("my hf/hub/models--Zorg/refs/main", "")
    home.write("my hf/hub/models--Wide--Model-8B/refs/main", "")
    home.write("my hf/hub/datasets--Wide--Data/refs/main", "")
    home.write("responses.jsonl", "")
    for name in ODD_NAMES:
        home.write(f".config/modelctl/profiles/x{name}.toml", "")
        home.write(f"my hf/hub/models--x{name}/refs/main", "")
        home.write(f"y{name}", "")
    home.env["HF_HOME"] = str(home.root / "my hf")
    return home


@pytest.fixture(scope="module", params=SHELLS)
def terminal(request, require, module_home):
    require(request.param)
    with interactive(request.param, furnish(module_home())) as terminal:
        yield terminal


@pytest.mark.slow
class TestInRealShells:
    @pytest.mark.parametrize(
        ("typed", "meant"),
        [
            ("plan-m\t", "plan-memory"),
            ("--vers\t", "--version"),
            ("clear-cache --pre\t", "clear-cache --prefix-only"),
            ("stop q\t", "stop qwen"),
            ("stop --force ll\t", "stop --force llama"),
            ("stop --timeout 5 q\t", "stop --timeout 5 qwen"),
            ("start qw\t", "start qwen"),
            ("start Wi\t", "start Wide/Model-8B"),
            ("start Wide/\t", "start Wide/Model-8B"),
            ("restart qwen --model Zo\t", "restart qwen --model Zorg"),
            ("start qwen --profile ac\t", "start qwen --profile action"),
            ("start qwen --profile=mi\t", "start qwen --profile=mine"),
            ("start qwen --replace=ll\t", "start qwen --replace=llama"),
            ("start qwen --no-emu\t", "start qwen --no-emulate"),
            ("start qwen --gpu-memory-u\t", "start qwen --gpu-memory-utilization"),
            ("restart --no-enable-prefix-c\t", "restart --no-enable-prefix-caching"),
            ("restart --kv-cache-dtype=fp8_e4\t", "restart --kv-cache-dtype=fp8_e4m3"),
            ("restart --dtype bf\t", "restart --dtype bfloat16"),
            ("restart --scheduling-policy=p\t", "restart --scheduling-policy=priority"),
            ("restart --chat-template resp\t", "restart --chat-template responses.jsonl"),
            ("plan-memory qwen --gpu dg\t", "plan-memory qwen --gpu dgx-spark"),
            ("plan-memory --compile-cache=w\t", "plan-memory --compile-cache=warm"),
            ("profiles cor\t", "profiles corpus"),
            ("profiles --effort xh\t", "profiles --effort xhigh"),
            ("explain first resp\t", "explain first responses.jsonl"),
            ("explain --request=resp\t", "explain --request=responses.jsonl"),
            ("completion z\t", "completion zsh"),
        ],
    )
    def test_a_tab_completes(self, terminal, typed, meant):
        assert terminal.completed(typed) == meant.split()

    @pytest.mark.parametrize(
        "typed",
        [
            "stop resp",
            "stop qwen lla",
            "stop --gpu-memory-u",
            "start qwen --name lla",
            "start --port qwe",
            "start --revision resp",
            "start --max-model-len qwe",
        ],
    )
    def test_a_tab_offers_nothing_that_does_not_belong(self, terminal, typed):
        assert terminal.completed(f"{typed}\t") == typed.split()

    @pytest.mark.parametrize("name", ODD_NAMES)
    @pytest.mark.parametrize("start", ["profiles x", "restart --model x", "explain y"])
    def test_odd_names_stay_text(self, terminal, start, name):
        assert terminal.completed(f"{start}{name[0]}\t")[-1] == start[-1] + name
        assert not (terminal.home.root / "ran").exists()

    @pytest.mark.parametrize("shell", SHELLS)
    def test_the_first_tab_works_with_an_empty_value_and_no_cache(self, require, home, shell):
        require(shell)
        home.write(home.server_file("only"), "")
        with interactive(shell, home, env={"HF_HOME": "/nowhere"}) as terminal:
            assert terminal.completed("explain --server=\t") == ["explain", "--server=only"]
            assert terminal.completed("start on\t") == ["start", "only"]

    @pytest.mark.parametrize(
        ("shell", "setup"),
        [
            ("zsh", "autoload compinit; compinit; source ~/.local/share/zsh/*/_modelctl"),
            ("bash", f"source {BASH_COMPLETION}"),
            (
                "bash",
                "set -u; shopt -s failglob; COMP_WORDBREAKS=${COMP_WORDBREAKS/=}\n"
                "source ~/.local/share/bash-completion/completions/modelctl.bash",
            ),
        ],
        ids=["zsh-sourced", "bash-completion", "bash-strict"],
    )
    def test_other_ways_to_load_it(self, require, home, shell, setup):
        require(shell)
        if str(BASH_COMPLETION) in setup and not BASH_COMPLETION.exists():
            pytest.skip("bash-completion is not installed")
        with interactive(shell, home, setup=setup) as terminal:
            assert terminal.completed("start --profile=cor\t") == ["start", "--profile=corpus"]

"""A release that modelctl has no table of is asked for its own, here a small argparse one."""

import pytest

from tests.servers.conftest import model, stand_in  # noqa: F401

pytestmark = pytest.mark.slow

PACKAGES = "env/lib/python3/site-packages"
SERVE = """
import argparse, os
with open(os.environ["STAND_IN"] + "/listings", "a") as file:
    file.write("once\\n")
print("a library that chatters")

class ServeSubcommand:
    def subparser_init(self, subparsers):
        parser = subparsers.add_parser("serve")
        parser.add_argument("--max-model-len", type=int)
        parser.add_argument("--enforce-eager", action=argparse.BooleanOptionalAction)
        parser.add_argument("--disable-log-requests", action="store_true")
        parser.add_argument("--warp-drive", action=argparse.BooleanOptionalAction)
        parser.add_argument("--warp-factor", "-wf", type=int)
        parser.add_argument("--warp-mode", type=str, choices=["calm", "wild"])
        parser.add_argument("--warp-hook", action="append")
        for name in ("reasoning-parser", "tool-call-parser", "tool-parser-plugin"):
            parser.add_argument("--" + name)
        return parser
"""
REGISTRY = "class {}ParserManager:\n    list_registered = staticmethod(lambda: {})"
SOURCE = {
    "__init__.py": "",
    "platforms/cpu.py": "class CpuPlatform: pass",
    "utils/argparse_utils.py": "from argparse import ArgumentParser as FlexibleArgumentParser",
    "entrypoints/cli/serve.py": SERVE,
    "reasoning/__init__.py": REGISTRY.format("Reasoning", ["qwen3", "qwen9"]),
    "tool_parsers/__init__.py": REGISTRY.format("Tool", ["hermes", "hermes9"]),
}


@pytest.fixture(autouse=True)
def next_release(home, stand_in):  # noqa: F811
    (info,) = (home.root / PACKAGES).glob("vllm-*.dist-info")
    info.rename(info.with_name("vllm-0.99.0.dist-info"))
    for file, text in SOURCE.items():
        home.write(f"{PACKAGES}/vllm/{file}", text)
    return stand_in


@pytest.fixture
def add(cli, model):  # noqa: F811
    def run(line, exit=0):
        words = [model if word == "MODEL" else word for word in line.split()]
        return cli("add", "--name", "a", "--emulate", *words, exit=exit)

    return run


def command(cli):
    return " ".join(cli("start", "a", "--dry-run", "--json", exit=0).json()["command"])


def test_new_flags_are_read_saved_and_passed_on_after_one_listing(cli, add, next_release):
    line = "--warp-drive MODEL -wf 9 --warp-hook x --warp-hook y --tool-call-parser hermes9"
    add(line)
    assert "--warp-drive --warp-factor 9 --warp-hook x --warp-hook y" in command(cli)
    assert add(f"{line} --json").json()["changed"] is False
    add("--no-warp-drive")
    assert "--no-warp-drive" in command(cli)
    assert (next_release / "listings").read_text() == "once\n"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("MODEL --warp-drve", "Did you mean --warp-drive?"),
        ("--warp-drve MODEL", "Did you mean --warp-drive?"),
        ("MODEL --warp-factor fast", "a whole number"),
        ("MODEL --warp-mode loud", "calm, wild"),
        ("MODEL --release-weight-page-cache", "0.99.0 has no flag --release-weight-page-cache"),
        ("MODEL --reasoning-parser qwen99", "Did you mean qwen9?"),
        ("MODEL --tool-call-parser hermez9", "Did you mean hermes9?"),
    ],
)
def test_what_that_release_would_reject_is_refused(add, home, line, said):
    assert said in add(line, exit=2).stderr
    assert not home.server_file("a").exists()


def test_a_switch_is_spelled_as_that_release_knows_it(cli, add):
    add("MODEL --disable-log-requests")
    assert [word for word in command(cli).split() if "log-req" in word] == [
        "--disable-log-requests"
    ]


def test_a_plugin_may_supply_a_parser(add, home):
    add(f"MODEL --tool-call-parser mine --tool-parser-plugin {home.write('mine.py', '')}")
    home.write(f"{PACKAGES}/vllm-0.99.0.dist-info/entry_points.txt", "[vllm.general_plugins]")
    add("MODEL --tool-call-parser mine", exit=2)
    home.write(f"{PACKAGES}/vllm_mine-1.dist-info/entry_points.txt", "[vllm.general_plugins]")
    add("MODEL --tool-call-parser mine")


def test_a_release_that_cannot_list_its_flags_still_starts(cli, add, home, next_release):
    home.write(f"{PACKAGES}/vllm/entrypoints/cli/serve.py", SERVE + "raise ImportError")
    assert "Did you mean --max-model-len?" in add("MODEL --max-modl-len 7").stderr
    assert "--max-modl-len 7" in command(cli)
    assert (next_release / "listings").read_text() == "once\n"


def test_a_plan_is_checked_against_the_same_list(cli, model):  # noqa: F811
    cli("plan-memory", "--warp-drive", model, "--gpu", "h100", exit=0)
    typo = ["plan-memory", model, "--gpu", "h100", "--warp-drve"]
    assert "Did you mean --warp-drive?" in cli(*typo, exit=2).stderr
    assert "--warp-drve is not checked" in cli(*typo, "--vllm-version", "0.32", exit=0).stderr

import inspect
from importlib.metadata import version

import pytest

from modelctl.cli.app import SUMMARIES, command_of
from tests.cli.stand_in import stand_in


@pytest.mark.parametrize("verb", SUMMARIES)
def test_help_fits_80_columns_and_explains_every_parameter(cli, monkeypatch, verb):
    monkeypatch.setenv("COLUMNS", "80")
    page = cli(verb, "--help", exit=0).stdout
    assert max(map(len, page.splitlines())) <= 80
    for parameter in command_of(verb).params:
        assert parameter.help in " ".join(page.split())
    assert "<bool>" not in page


@pytest.mark.parametrize("verb", SUMMARIES)
def test_every_verb_can_be_called_without_typer(verb):
    """As it is when nothing follows the verb."""
    inspect.signature(command_of(verb).callback).bind()


def test_the_ways_to_ask_for_help_agree(cli):
    overview = cli(exit=0).stdout
    assert all(f"  {verb} " in overview for verb in SUMMARIES)
    assert {cli(word).stdout for word in ("--help", "-h", "help")} == {overview}
    assert cli("help", "stop").stdout == cli("stop", "-h").stdout == cli("stop", "--help").stdout


def test_version(cli):
    assert cli("--version", exit=0).stdout == f"modelctl {version('modelctl')}\n"


def test_a_mistyped_verb_or_option_is_a_usage_error(cli):
    error = cli("restrat", "--json", exit=2).json()["error"]
    assert (error["code"], error["hint"]) == ("usage", "Did you mean restart?")
    assert "modelctl stop --help" in cli("stop", "--bogus", exit=2).stderr


@pytest.mark.parametrize("word", ["--help", "status"])
def test_the_everyday_commands_import_nothing_heavy(home, word):
    with stand_in(home, "one"):
        profile = home.run(word, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in profile.splitlines()}
    assert "typer" in imported
    assert not imported & {"httpx", "huggingface_hub", "pydantic", "rich", "tomlkit", "torch"}


def test_text_that_the_terminal_cannot_encode_is_escaped(home):
    home.write(home.server_file("one"), 'model = "Org/Modèle"')
    assert r"Org/Mod\xe8le" in home.run("status", env={"PYTHONIOENCODING": "ascii"}).stdout

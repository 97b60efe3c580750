import pytest

from modelctl.budget.profiles import as_environment, load_profile, profile_files, profile_in_force
from modelctl.errors import BadInput


def test_users_add_and_replace_profiles(write_profile):
    write_profile("mine", "ceiling = 9")
    write_profile("action", "default = 1")
    assert list(profile_files()) == ["action", "corpus", "mine", "open"]
    assert load_profile("action").default == 1
    assert load_profile("mine").default == 9


def test_a_file_saved_on_windows(write_profile):
    write_profile("mine", "\ufeffceiling = 1_000\r\n[efforts]\r\nlow = 2\r\n")
    assert (load_profile("mine").ceiling, load_profile("mine").efforts) == (1000, {"low": 2})


@pytest.mark.parametrize(
    ("content", "explanation"),
    [
        ("", "It is empty"),
        ("cieling = 1", "Did you mean ceiling?"),
        ("ceiling = 2k", "line 1"),
        ('ceiling = "2048"', "whole number"),
        ("ceiling = -1", "0 or more"),
        ("default = true", "whole number"),
        ("description = 1", "text in quotes"),
        ("efforts = 3", "must be a table"),
        ("[efforts]\nhihg = 1", "Did you mean high?"),
        ("[efforts]\nlow = 1\nceiling = 5", "above the [efforts] line"),
        ("ceiling = 5\n[efforts]\nlow = 6", "low = 6 is above the ceiling of 5"),
        ("ceiling = 5".encode("utf-16"), "UTF-8"),
        pytest.param("#" * 20_000, "larger than", id="large"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_file_is_explained(write_profile, content, explanation):
    file = write_profile("mine", content)
    with pytest.raises(BadInput) as caught:
        load_profile("mine")
    assert str(file) in caught.value.message
    assert explanation in str(caught.value.problem)


def test_a_server_keeps_the_profile_it_was_launched_with(write_profile, monkeypatch):
    write_profile("mine", "ceiling = 9\n[efforts]\nlow = 2")
    launched = load_profile("mine")
    for name, value in as_environment(launched).items():
        monkeypatch.setenv(name, value)
    write_profile("mine", "ceiling = 1")
    assert profile_in_force.__wrapped__() == launched


def test_the_list_survives_a_broken_file(cli, write_profile):
    write_profile("broken", "ceiling =")
    result = cli("profiles", exit=0)
    assert ["ceiling", "2,048", "32,768", "-"] in map(str.split, result.stdout.splitlines())
    assert "broken.toml: It is not valid TOML" in result.stderr


def test_resolving_a_request_shows_each_step(cli):
    assert cli("profiles", "action", "--budget", "-1", "--max-tokens", 1000).stdout == (
        "action: 743 thinking tokens\n"
        "   no cap  the request's own budget\n"
        "    2,048  clamped to the ceiling\n"
        "      743  shrunk to keep 1 for the forced text and 256 for the answer\n"
    )


def test_json(cli):
    listed = cli("profiles", "--effort", "low", "--json").json()["profiles"]
    budgets = {profile["name"]: profile["resolved"]["budget"] for profile in listed}
    assert budgets == {"action": 256, "corpus": 1024, "open": None}
    assert cli("profiles", "corpus", "--json").json()["answer_reserve"] == 1024


@pytest.mark.parametrize(
    ("words", "hint"),
    [(["acton"], "action"), (["../open"], "open"), (["--effort", "hgih"], "high")],
)
def test_a_mistyped_name_gets_a_suggestion(cli, words, hint):
    assert f"Did you mean {hint}?" in cli("profiles", *words, exit=2).stderr

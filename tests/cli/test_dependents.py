"""What is said and done about aliases and keys when a server is replaced or a name removed."""

import re
import shlex
from dataclasses import replace

import pytest

from modelctl.cli.dependents import left_behind
from modelctl.router import aliases
from modelctl.router.aliases import Alias
from modelctl.servers.definition import personal_keys, store
from modelctl.servers.definition.personal_keys import PersonalKey
from modelctl.servers.definition.server import Server

FIELDS = {"thinking_token_budget": 9, "stop": ["it's"], "odd": {"a.b": "1", "c=d": {"e": False}}}
QUICK = Alias("quick-*", ["a"], FIELDS, {"chat_template_kwargs": {"enable_thinking": False}})
KEYS = {
    "all": {},
    "direct": {"servers": ["a"]},
    "follower": {"servers": [], "aliases": ["quick-*"]},
    "both": {"servers": ["a"], "aliases": ["quick-*"]},
    "pooled": {"servers": [], "aliases": ["pool"]},
    "two": {"servers": ["a", "c"]},
    "expired": {"servers": ["a"], "expires": 1.0},
}


@pytest.fixture(autouse=True)
def _servers_and_aliases(home):
    for name in "abc":
        store.save(Server(name, "org/model"))
    with aliases.editing() as saved:
        saved |= {QUICK.name: QUICK, "pool": Alias("pool", ["a", "c"])}


@pytest.fixture
def keys():
    with personal_keys.editing() as saved:
        saved |= {name: PersonalKey(name, name, 0.0, **limits) for name, limits in KEYS.items()}


def reach():
    members = aliases.members_of(aliases.load())
    return {
        key.name: "".join(each for each in "abc" if key.opens(each, members))
        for key in personal_keys.load()
    }


def left_with_nothing(result):
    return re.findall(r"The key of (\S+) now opens nothing", result.stderr)


def test_a_swap_moves_nothing_and_its_commands_move_all_that_it_left(cli, keys):
    before = reach()
    said = list(left_behind("a", "b", dry_run=False))
    named = [line.partition(" still leads only to a.")[0] for line in said]
    assert named == ["The alias quick-*", "The key of direct", "The key of both"]
    assert "The keys of follower, both follow it." in said[0]
    assert reach() == before
    for line in said:
        cli(*shlex.split(line.partition("To move it: modelctl ")[2]), exit=0)
    assert reach() == before | dict.fromkeys(["direct", "follower", "both"], "b")
    assert aliases.load()[QUICK.name] == replace(QUICK, servers=["b"])
    assert not list(left_behind("a", "b", dry_run=False))


def test_removing_a_server_names_the_keys_left_with_nothing(cli, keys):
    assert left_with_nothing(cli("remove", "a", exit=0)) == ["direct", "follower", "both"]
    store.save(Server("a", "org/another"))
    cli("alias", "add", QUICK.name, "b", exit=0)
    assert reach() == dict.fromkeys(KEYS, "") | {"all": "abc", "pooled": "c", "two": "c"}


def test_removing_an_alias_names_the_keys_left_with_nothing(cli, keys):
    before = reach()
    assert left_with_nothing(cli("alias", "remove", QUICK.name, exit=0)) == ["follower"]
    assert "follow" not in cli("alias", "add", QUICK.name, "b", exit=0).stdout
    assert reach() == before | {"follower": ""}
    [warning] = cli("alias", "remove", "pool", "--json", exit=0).json()["warnings"]
    assert "modelctl keys set pooled --servers" in warning


def test_changing_an_alias_names_the_keys_that_follow_it(cli, keys):
    assert "The key of pooled follows it." in cli("alias", "add", "pool", "b", exit=0).stdout


def test_a_removal_does_not_put_keys_in_force(cli):
    cli("alias", "remove", "pool", exit=0)
    cli("remove", "a", exit=0)
    assert not personal_keys.in_force()


@pytest.mark.parametrize(
    ("file", "doubt"), [(aliases.path, "An alias"), (personal_keys.path, "A key")]
)
def test_a_broken_file_is_named_and_stops_nothing(cli, keys, file, doubt):
    file().write_text("[")
    doubted, *others = left_behind("a", "b", dry_run=True)
    assert doubted.startswith(f"{doubt} may still name a.")
    assert "would still lead only to a" in others[0]
    assert f"{doubt} may still name a" in cli("remove", "a", exit=0).stderr
    assert file().read_text() == "["

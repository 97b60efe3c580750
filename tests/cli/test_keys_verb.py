"""`modelctl keys`, and what it does about a server that is running."""

import io
import sys
from datetime import date, datetime, timedelta

import pytest

from modelctl.cli import output
from modelctl.router import aliases
from modelctl.router.settings import Settings
from modelctl.servers.definition import personal_keys, store
from modelctl.servers.definition.keys import KeyNeeded
from modelctl.servers.definition.server import Server
from tests.cli.json_keys import assert_documented
from tests.servers.operations.stand_in import StandIn


def test_a_key_is_shown_once_and_stored_only_as_a_hash(cli, home):
    for name in "ab":
        store.save(Server(name, "org/model"))
    limits = ("--servers", "a, b", "--servers", "a", "--max-concurrent", 8, "--expires", "2h")
    added = cli("keys", "add", "al@lab", *limits, "--json", exit=0).json()
    assert_documented("keys", added, absent="keys owner_key_file")
    assert (added["servers"], added["max_concurrent"]) == (["a", "b"], 8)
    [stored] = personal_keys.load()
    assert stored.expires - stored.created == pytest.approx(7200)
    assert not home.modes_of_files_with(added["key"])
    for file in (personal_keys.path(), personal_keys.owner_key_path()):
        assert file.stat().st_mode & 0o777 == 0o600
    shown = cli("keys").stdout + cli("keys", "list", "--json").stdout
    assert "al@lab" in shown
    assert not any(s in shown for s in (added["key"], stored.sha256, personal_keys.owner_key()))


def test_an_alias_is_kept_by_name_and_a_pattern_only_as_it_is_spelled(cli, home):
    for name in "ab":
        store.save(Server(name, "org/model"))
    home.write(aliases.path(), '["gpt-[4,5]*"]\nservers = ["b"]\n[a]\nservers = ["b"]')
    words = ("--servers", "gpt-[4,5]*", "--servers", "a")
    added = cli("keys", "add", "al", *words, "--json", exit=0).json()
    assert (added["servers"], added["aliases"]) == (["a"], ["gpt-[4,5]*"])
    assert "a, gpt-[4,5]* (now b)" in cli("keys").stdout
    refused = cli("keys", "add", "bo", "--servers", "gpt-4-of-any-size", exit=2).stderr
    assert "--servers 'gpt-[4,5]*'" in refused

    aliases.path().write_text("[")
    listed = cli("keys", exit=0)
    assert "(now none)" in listed.stdout
    assert "No key follows an alias" in listed.stderr
    assert "aliases.toml" in cli("keys", "add", "bo", *words, exit=2).stderr
    cli("keys", "add", "bo", "--servers", "a", exit=0)


def test_set_changes_only_the_limits_that_are_given(cli):
    store.save(Server("a", "org/model"))
    cli("alias", "add", "team", "a", exit=0)
    cli("keys", "add", "al", "--servers", "team", "--max-concurrent", 2, exit=0)
    [before] = personal_keys.load()
    assert "needs a limit" in cli("keys", "set", "al", exit=2).stderr
    changed = cli("keys", "set", "al", "--tokens-per-day", 9, "--json", exit=0).json()
    assert_documented("keys", changed, absent="key keys owner_key_file")
    assert personal_keys.load() == [before := before._replace(tokens_per_day=9)]
    cli("keys", "set", "al", "--servers", "a", exit=0)
    assert personal_keys.load() == [before._replace(servers=["a"], aliases=[])]


def test_a_date_lasts_to_its_end(cli):
    day = date.today() + timedelta(days=3)
    cli("keys", "add", "a", "--expires", day, exit=0)
    assert f"{datetime.fromtimestamp(personal_keys.load()[0].expires)}" == f"{day} 23:59:59"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["add"], "needs a name"),
        (["add", "(owner)"], "cannot be a key's name"),
        (["add", "a\r\nb"], "cannot be a key's name"),
        (["add", "a", "--servers", "nowhere"], "no server named nowhere"),
        (["add", "a", "--servers", ""], "--servers cannot be"),
        (["add", "a", "--max-concurrent", "0"], "--max-concurrent"),
        (["add", "a", "--expires", "soon"], "cannot read"),
        (["add", "a", "--expires", "2001-01-01"], "has passed"),
        (["add", "a", "--expires", "99999999999w"], "too far"),
        (["revoke", "a"], "no key named"),
        (["set", "a", "--max-concurrent", "1"], "no key named"),
        (["list", "--expires", "1d"], "Limits go with"),
    ],
)
def test_bad_input_changes_nothing(cli, words, said):
    assert said in cli("keys", *words, exit=2).stderr
    assert not personal_keys.in_force()


def test_a_name_is_not_given_twice(cli):
    cli("keys", "add", "a", exit=0)
    before = personal_keys.load()
    assert "modelctl keys revoke a" in cli("keys", "add", "a", exit=2).stderr
    assert personal_keys.load() == before


def test_only_a_reset_goes_back_to_no_keys(cli):
    exposed = Settings(host="0.0.0.0")
    cli("keys", "add", "a", exit=0)
    assert "modelctl keys revoke a" in cli("keys", "reset", exit=2).stderr
    assert "modelctl keys reset" in cli("keys", "revoke", "a", exit=0).stdout
    exposed.require_key()
    cli("keys", "reset", exit=0)
    assert personal_keys.key_for_servers() is None
    with pytest.raises(KeyNeeded):
        exposed.require_key()


def test_a_damaged_file_is_named_and_kept(cli):
    cli("keys", "add", "a", exit=0)
    personal_keys.path().write_text('{"format": 1, "keys": [{"name": 3}]}')
    assert "damaged" in cli("keys", "add", "b", exit=2).stderr
    assert '"name": 3' in personal_keys.path().read_text()
    assert personal_keys.key_for_servers()


def test_a_lost_owners_key_is_made_anew(cli):
    cli("keys", "add", "a", exit=0)
    lost = personal_keys.owner_key()
    personal_keys.owner_key_path().unlink()
    assert personal_keys.key_for_servers() not in (None, lost)


@pytest.mark.slow
def test_a_port_that_stays_open_is_closed_only_with_the_owners_leave(cli, home, monkeypatch):
    server = StandIn(home)
    cli("start", *server.words("--plain"), exit=0)
    monkeypatch.setattr(sys, "stdin", io.StringIO("n\n\n"))
    assert "modelctl restart s --wait" in cli("keys", "add", "unasked", exit=0).stderr
    monkeypatch.setattr(output, "can_ask", lambda: True)
    assert "modelctl restart s --wait" in cli("keys", "add", "declined", exit=0).stderr
    assert server.ask(key="any").status_code == 200

    assert "Restarted s." in cli("keys", "add", "agreed", exit=0).stdout
    keys = ("any", personal_keys.owner_key())
    assert [server.ask(key=key).status_code for key in keys] == [401, 200]

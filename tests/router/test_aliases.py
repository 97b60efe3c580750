"""Aliases: their command, what a name means, and what their fields do to a request."""

import json
import tracemalloc
from types import SimpleNamespace

import pytest

from modelctl.budget.profiles import load_profile
from modelctl.budget.vendor_fields import THINKING_FIELDS, on_sglang
from modelctl.router import aliases, api, routes
from modelctl.router.aliases import Alias
from modelctl.router.catalog import Entry
from modelctl.servers.definition import store
from modelctl.servers.definition.server import Server
from tests.cli.json_keys import assert_documented

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
KWARGS = "chat_template_kwargs"
LOW = {"reasoning_effort": "low"}
OFF = {KWARGS: {"enable_thinking": False}}


@pytest.fixture
def servers():
    for name in "ab":
        store.save(Server(name, "org/model"))


def test_an_alias_is_saved_listed_replaced_and_removed(cli, home, servers):
    home.write(aliases.path(), "# mine\n")
    fields = ["--set", "reasoning_effort=low", "--default", f"{KWARGS}.enable_thinking=false"]
    added = cli("alias", "add", "gpt-4.1*", "a", "b", *fields, "--json", exit=0).json()
    assert_documented("alias", added, absent="aliases warnings")
    listed = {"name": "gpt-4.1*", "servers": ["a", "b"], "set": LOW, "default": OFF}
    assert cli("alias", "list", "--json").json() == {"aliases": [listed], "warnings": []}
    assert "Before, it stood for a, b, setting" in cli("alias", "add", "gpt-4.1*", "b").stdout
    cli("alias", "remove", "gpt-4.1*", exit=0)
    assert aliases.path().read_text().strip() == "# mine"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("alias add a b", "a server's name"),
        ("alias add x nobody", "no server named nobody"),
        ("alias add x lab", "Name its servers instead: a b"),
        ("alias add x a --set model=other", "cannot give model"),
        ("alias add x a --set reasoning_effort=lo", "Did you mean low"),
        ("alias add x a --set reasoning-effort=low", "Write reasoning_effort"),
        ("alias add x a --default max_output_tokens=4k", "whole number"),
        ("alias add x a --set stop=[END]", "not valid JSON"),
        ("alias add x a --set stop=null", "no null"),
        ("alias add x a --set seed", "not FIELD=VALUE"),
        ("alias add x a --set s=1 --set s.t=2", "given twice"),
        ("alias add x", "do not go with"),
        ("alias remove lap", "Did you mean lab"),
        ("add org/model --name lab", "would hide"),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(cli, servers, line, said):
    cli("alias", "add", "lab", "a", "b", exit=0)
    assert said in cli(*line.split(), exit=2).stderr
    assert aliases.load() == {"lab": Alias("lab", ["a", "b"])}


def test_removing_a_server_says_what_becomes_of_its_aliases(cli, servers):
    cli("alias", "add", "lab", "a", "b")
    cli("alias", "add", "quick", "a")
    said = cli("remove", "a", exit=0).stderr
    assert "lab now stands for b" in said
    assert "quick stood for a alone" in said
    assert aliases.load() == {"lab": Alias("lab", ["b"])}


def resolved(model, may_use="abc"):
    entries = {name: Entry(name, None, [f"org/{name}", "both"], []) for name in "abc"}
    named = {"*": "c", "claude-*": "a", "claude-*-haiku": "b", "claude-x": "c", "both": "ab"}
    caller = SimpleNamespace(
        is_confined=False,
        may_use=lambda entry: entry.name in may_use,
        visible=lambda entries: [entry for entry in entries if entry.name in may_use],
        refusal=lambda what: api.Refusal(401, "no", what),
    )
    known = {name: Alias(name, list(servers)) for name, servers in named.items()}
    return "".join(routes.route_to(model, caller, entries, known).servers)


def test_an_exact_name_beats_a_pattern_and_a_longer_pattern_a_shorter():
    expected = {"a": "a", "org/b": "b", "both": "ab", "claude-x": "c", "claude-y": "a"}
    expected |= {"claude-4-haiku": "b", "other": "c"}
    assert {model: resolved(model) for model in expected} == expected


def test_a_limited_key_gains_nothing_through_an_alias():
    assert resolved("both", may_use="b") == "b"
    with pytest.raises(api.Refusal):
        resolved("claude-y", may_use="b")


def sent(route, asked, **presets):
    body = api._parse(bytearray(json.dumps(asked), "utf-8"), "")
    route_ = routes.Route(["a"], "x", Alias("x", ["a"], **presets))
    return json.loads(route_.with_presets(body, route).data)


ASKING_FOR_MORE = [
    {"reasoning_effort": "high"},
    {"thinking_token_budget": -1},
    {"thinking_budget": 9000},
    {"reasoning": {"effort": "max"}},
    {"reasoning": {"max_tokens": 9000}},
    {"output_config": {"effort": "max"}},
    {"thinking": {"type": "enabled", "budget_tokens": 9000}},
    {"custom_params": {"thinking_budget": -1}},
    {KWARGS: {"thinking_budget": 9000}},
    {KWARGS: {"reasoning_effort": "high"}},
]
SPELLED = {
    CHAT: LOW,
    RESPONSES: {"reasoning": {"effort": "low"}},
    MESSAGES: {"output_config": {"effort": "low"}},
}


@pytest.mark.parametrize("route", SPELLED)
def test_an_effort_that_is_set_beats_every_spelling_and_a_default_yields_to_each(route):
    assert sent(route, {}, default=LOW) == SPELLED[route]
    for asked in [*ASKING_FOR_MORE, OFF, {"thinking": {"type": "disabled"}}]:
        assert sent(route, asked, set=LOW) == SPELLED[route]
        assert sent(route, asked, default=LOW) == asked
        assert sent(route, asked, set=OFF) == OFF


ADAPTIVE, JSON = {"thinking": {"type": "adaptive"}}, {"response_format": {"type": "json_object"}}


@pytest.mark.parametrize(
    ("route", "asked", "presets", "expected"),
    [
        (MESSAGES, ADAPTIVE, {"default": LOW}, ADAPTIVE | SPELLED[MESSAGES]),
        (MESSAGES, ADAPTIVE, {"default": OFF}, ADAPTIVE),
        (
            MESSAGES,
            ADAPTIVE,
            {"set": {"reasoning_effort": "none", "stop": "."}},
            {"thinking": {"type": "disabled"}, "stop_sequences": ["."]},
        ),
        (CHAT, {"max_completion_tokens": 99}, {"set": {"max_tokens": 5}}, {"max_tokens": 5}),
        (RESPONSES, {}, {"default": {"max_tokens": 5}}, {"max_output_tokens": 5}),
        (CHAT, {"seed": None, "n": 0}, {"default": {"seed": 1, "n": 2}}, {"seed": 1, "n": 0}),
        (CHAT, {KWARGS: {"x": 1}}, {"set": OFF}, {KWARGS: {"x": 1, "enable_thinking": False}}),
        (CHAT, JSON, {"default": {"response_format": {"type": "json_schema", "x": 1}}}, JSON),
    ],
)
def test_other_fields(route, asked, presets, expected):
    assert sent(route, asked, **presets) == expected


def test_an_edit_parses_no_prompt_and_keeps_what_json_forbids():
    prompt = rb'[NaN,"\ud83d",%b1]' % (b"[]," * 10**6)
    body = api._parse(bytearray(b'{"seed":1,"s\\u0065ed":2,"prompt":%b}' % prompt), "")
    tracemalloc.start()
    try:
        edited = body.edited(["seed"], lambda asked: {"seed": asked["seed"] + 1})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert edited.data == b'{"seed":3,"prompt":%b}' % prompt
    assert peak < 5 * len(prompt)
    with pytest.raises(api.Refusal, match="over 1,000 fields"):
        sent(CHAT, dict.fromkeys(range(1001), 0), set=LOW)


def test_sglang_is_told_the_profiles_budget_in_its_own_field():
    action = load_profile("action")

    def budget(asked, profile=action):
        assert asked.keys() <= THINKING_FIELDS
        return on_sglang(asked, profile).get("custom_params")

    for asked in ASKING_FOR_MORE:
        assert 0 < budget(asked)["thinking_budget"] <= action.ceiling
    lifting = {"custom_params": {"thinking_budget": -1, "__sglang_reasoning_open": 1, "x": 1}}
    assert budget(lifting) == {"thinking_budget": action.ceiling, "x": 1}
    assert budget({}) == {"thinking_budget": action.default}
    assert budget(LOW) == {"thinking_budget": action.efforts["low"]}
    assert budget({"thinking_token_budget": 7}) == {"thinking_budget": 7}
    assert budget({"max_tokens": 21}) == {"thinking_budget": 10}
    assert budget({}, load_profile("open")) is None

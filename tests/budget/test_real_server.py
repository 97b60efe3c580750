"""The budget on real vLLM, started by modelctl, with n-gram speculation off and on."""

import json
import re

import pytest

from tests.budget.scripted import scripted_qwen
from tests.budget.served import QUESTION, started, thought
from tests.support.models import TOKEN_IDS

pytestmark = pytest.mark.vllm

PROFILE = """
default = 6
ceiling = 12
answer_reserve = 4
[efforts]
none = 0
low = 3
high = 9
xhigh = 11
"""
DEFAULT, CEILING, LOW, HIGH = 6, 12, 3, 9
PICKY_TEMPLATE = """
{%- if enable_thinking is not false and reasoning_effort | default('low') is string -%}
  {%- set effort = reasoning_effort | default('low') -%}
  {%- if effort not in ('low', 'medium', 'xhigh') -%}{{ raise_exception(effort) }}{%- endif -%}
{%- endif -%}
"""
NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1}
SERVERS = {
    "plain": ("", ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"], False),
    "speculative": ("So.", ["--reasoning-parser", "qwen3"], True),
}
LEAD_IN = "Ans:"  # Each byte is a token, and so a step of the engine.
ANSWER = f"{LEAD_IN}42"
SCHEMA = {"enum": ["longer than the budget"]}
JSON_FORMAT = {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}}
NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}
TOOL = {"type": "function", "function": {"name": "f", "parameters": NO_ARGUMENTS}}
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
# For what is settled before a request reaches the engine, where drafts change nothing.
without_drafts = pytest.mark.parametrize("api", ["plain"], indirect=True)


@pytest.fixture(scope="module", params=SERVERS)
def api(request, module_home, tiny_model):
    """The forced text begins with the natural end on one server, and has it inside on the other."""
    transition, flags, speculates = SERVERS[request.param]
    home = module_home()
    model = scripted_qwen(tiny_model, home.root / "model")
    template = model / "chat_template.jinja"
    template.write_text(PICKY_TEMPLATE + template.read_text())
    profile = home.server_file("x").parents[1] / "profiles" / "tight.toml"
    profile.parent.mkdir(parents=True, exist_ok=True)
    profile.write_text(PROFILE)

    forced = {"reasoning_end_str": f"{transition}</think>{LEAD_IN}"}
    flags = [*flags, "--profile", "tight", "--reasoning-config", json.dumps(forced)]
    flags += ["--max-model-len", "1280", "--block-size", "128", "--num-gpu-blocks-override", "11"]
    if speculates:
        flags += ["--speculative-config", json.dumps(NGRAM | {"prompt_lookup_max": 3})]
    with started(home, model, *flags) as api:
        api.speculates = speculates
        api.cut_at = lambda budget: (thought(budget) + transition, ANSWER)
        api.raw_cut_at = lambda budget: f"{thought(budget)}{transition}</think>{ANSWER}"
        yield api


def test_the_whole_forced_text_arrives(api):
    assert api.complete("<think>", thinking_token_budget=2) == api.raw_cut_at(2)


def test_drafts_are_accepted_and_rejected_around_the_forced_text(api):
    names = (
        "vllm:spec_decode_num_draft_tokens_total",
        "vllm:spec_decode_num_accepted_tokens_total",
    )
    earlier_turn = f"<think>{api.raw_cut_at(5)}<|im_start|>"
    for budget in (7, 8, 9, 10):
        text = api.complete(earlier_turn + "<think>", thinking_token_budget=budget)
        assert text == api.raw_cut_at(budget)
    drafted, accepted = map(api.counter, names)
    assert (drafted > accepted > 0) == api.speculates


def test_a_model_that_ends_by_itself_gets_nothing_forced(api):
    assert api.complete("<think>m", thinking_token_budget=2) == "n</think>42"


def test_a_later_end_marker_injects_nothing(api):
    text = api.complete(
        "<think>",
        allowed_token_ids=[TOKEN_IDS["</think>"], ord("a")],
        max_tokens=40,
        logit_bias={TOKEN_IDS["</think>"]: 5},
        thinking_token_budget=1,
    )
    assert text.count(LEAD_IN) == 1
    assert text.count("</think>") > 10


def test_preempted_requests_get_the_forced_text_once(api):
    """Eight prompts each outgrow a block while the text is forced, and there are not 16 blocks."""
    prompts = [f"{n}{'.' * (110 + n)}<think>" for n in range(8)]
    before = api.counter("vllm:num_preemptions_total")
    assert api.completions(prompts) == [api.raw_cut_at(DEFAULT)] * 8
    assert api.counter("vllm:num_preemptions_total") > before


def test_nothing_is_forced_inside_a_tool_call(api):
    text = api.complete(
        "<think>x",
        thinking_token_budget=4,
        max_tokens=40,
        stop=["pqpqpqpq"],
        include_stop_str_in_output=True,
    )
    assert text == "y<tool_call>pqpqpqpq"


def test_only_the_current_turn_counts(api):
    quoting = [{"role": "user", "content": "What is <think> for?"}]
    assert api.chat(messages=quoting) == api.cut_at(DEFAULT)
    assert api.chat(chat_template_kwargs={"open_think": True}) == api.cut_at(DEFAULT)
    assert api.complete("<think>aaaaaaaa") == api.raw_cut_at(DEFAULT + 1)[1:]
    unopened = api.complete("<think><|im_start|>c", thinking_token_budget=0, max_tokens=9)
    assert unopened == thought(9)


def test_thinking_switched_off_is_left_alone(api):
    reasoning, answer = api.chat(reasoning_effort="none", max_tokens=12, return_token_ids=True)
    assert reasoning == ""
    assert answer.endswith(thought(11))


@pytest.mark.parametrize(
    "attempt",
    [
        {"bad_words": ["</think>", LEAD_IN[0]]},
        {"allowed_token_ids": [*b"abc42", TOKEN_IDS["<think>"], TOKEN_IDS["<|im_end|>"]]},
        {"logit_bias": {TOKEN_IDS["</think>"]: -100}},
        {"vllm_xargs": {"modelctl_thinking_budget": 999, "modelctl_grammar_first": 1}},
    ],
    ids=lambda attempt: next(iter(attempt)),
)
def test_no_request_lifts_the_ceiling(api, attempt):
    assert api.chat(thinking_token_budget=999, **attempt) == api.cut_at(CEILING)


@without_drafts
def test_a_budget_forged_on_completions_is_clamped(api):
    forged = {"modelctl_thinking_budget": -1, "modelctl_grammar_first": 1}
    assert api.complete("<think>", vllm_xargs=forged) == api.raw_cut_at(CEILING)


@pytest.mark.parametrize("masks", [{}, {"bad_words": ["</think>"]}], ids=["alone", "masked"])
def test_structured_output_follows_the_natural_end(api, masks):
    reasoning, answer = api.chat(response_format=JSON_FORMAT, **masks)
    assert reasoning == api.cut_at(DEFAULT)[0]
    assert json.loads(answer) in SCHEMA["enum"]


def with_a_grammar_after_an_open_thought(api, **settings):
    """This grammar would let the forced text into its string."""
    return api.post(
        "/v1/chat/completions",
        messages=[*QUESTION, {"role": "assistant", "content": "<think>"}],
        continue_final_message=True,
        add_generation_prompt=False,
        structured_outputs={"regex": '"[^"]{20}"'},
        logit_bias={ord("a"): 100},
        **settings,
    )


def test_nothing_is_forced_into_the_answer_of_a_hidden_thought(api):
    """Before vLLM 0.35 this grammar starts at once, and since then when the thought has ended."""
    reply = with_a_grammar_after_an_open_thought(api, include_reasoning=False)
    answer = len(json.dumps("a" * 20)) + 1  # With the stop token.
    thinking = DEFAULT + len(api.cut_at(0)[0]) + 1
    assert reply["usage"]["completion_tokens"] in (answer, thinking + answer)


@without_drafts
@pytest.mark.parametrize("budget", [{}, {"thinking_token_budget": 4}, {"reasoning_effort": "max"}])
@pytest.mark.parametrize(
    "grammar",
    [
        {"response_format": JSON_FORMAT},
        {"tools": [TOOL], "tool_choice": "required"},
        {"tools": [TOOL], "tool_choice": {"type": "function", "function": {"name": "f"}}},
    ],
    ids=["schema", "required", "named"],
)
def test_hidden_reasoning_before_a_grammar_is_cut(api, grammar, budget):
    hidden = {"messages": QUESTION, "include_reasoning": False, "max_tokens": 80}
    reply = api.post("/v1/chat/completions", **hidden, **grammar, **budget)
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] <= DEFAULT + 1


@without_drafts
def test_hidden_reasoning_is_cut_on_the_other_routes(api):
    text = {"format": {"type": "json_schema", "name": "reply", "schema": SCHEMA}}
    assert json.loads(api.responses(include_reasoning=False, text=text)[1]) in SCHEMA["enum"]
    omitted = {"type": "adaptive", "display": "omitted"}
    config = {"format": {"type": "json_schema", "schema": SCHEMA}}
    reply = api.post(
        "/v1/messages", messages=QUESTION, max_tokens=80, thinking=omitted, output_config=config
    )
    assert reply["stop_reason"] == "end_turn"


def test_a_worked_example_does_not_lift_the_budget(api):
    prompt = "Q: 1+1?\n<think>Easy.</think>2\nQ: 6*7?\n"
    assert api.complete(prompt) == "<think>" + api.raw_cut_at(DEFAULT)
    assert api.complete(prompt, thinking_token_budget=2) == "<think>" + api.raw_cut_at(2)


def test_a_thought_that_is_switched_off_is_closed_before_the_grammar(api):
    reply = with_a_grammar_after_an_open_thought(api, reasoning_effort="none")
    assert reply["choices"][0]["message"]["content"] == json.dumps("a" * 20)


@streamed_or_not
def test_chat(api, stream):
    assert api.chat(stream=stream) == api.cut_at(DEFAULT)
    assert api.chat(stream=stream, reasoning_effort="low") == api.cut_at(LOW)
    both = {"reasoning_effort": "low", "thinking_token_budget": 5}
    assert api.chat_choices(stream=stream, n=3, **both) == [api.cut_at(5)] * 3


@without_drafts
def test_minus_one_is_clamped(api):
    assert api.chat(thinking_token_budget=-1) == api.cut_at(CEILING)


@streamed_or_not
@without_drafts
def test_other_vendors_efforts_follow_the_profile(api, stream):
    assert api.chat(stream=stream, reasoning={"effort": "low"}) == api.cut_at(LOW)
    assert api.chat(stream=stream, thinking_budget=2**70) == api.cut_at(CEILING)


@streamed_or_not
def test_the_parser_follows_a_prompt_that_closed_reasoning(api, stream):
    closed = [*QUESTION, {"role": "assistant", "content": "<think></think>"}]
    continued = {"continue_final_message": True, "add_generation_prompt": False}
    assert api.chat(messages=closed, stream=stream, **continued) == ("", "42")


@without_drafts
def test_an_effort_that_the_template_rejects_is_budgeted_as_asked(api):
    assert api.chat(reasoning_effort="high") == api.cut_at(HIGH)


@without_drafts
def test_chat_template_kwargs(api):
    assert api.chat(chat_template_kwargs={"reasoning_effort": "low"}) == api.cut_at(LOW)
    assert api.chat(chat_template_kwargs={"thinking_token_budget": 1}) == api.cut_at(1)
    mistyped = {"messages": QUESTION, "chat_template_kwargs": {"thinking_budget": "many"}}
    refusal = api.http.post("/v1/chat/completions", json=mistyped)
    assert refusal.status_code == 400
    assert "thinking_budget must be a whole number" in refusal.text


@without_drafts
def test_the_budget_shrinks_to_fit_max_tokens(api):
    forced_tokens = len(api.raw_cut_at(0).replace("</think>", ".").removesuffix("42"))
    assert api.complete("<think>", max_tokens=2 + forced_tokens + 4) == api.raw_cut_at(2)


@streamed_or_not
def test_completions(api, stream):
    assert api.completions(["<think>"] * 2, n=2, stream=stream) == [api.raw_cut_at(DEFAULT)] * 4


@streamed_or_not
def test_responses(api, stream):
    assert api.responses(stream=stream, reasoning={"effort": "high"}) == api.cut_at(HIGH)
    assert api.responses(stream=stream, thinking_token_budget=2) == api.cut_at(2)


@streamed_or_not
def test_anthropic_messages(api, stream):
    assert api.messages(stream=stream, output_config={"effort": "low"}) == api.cut_at(LOW)
    enabled = {"type": "enabled", "budget_tokens": 1024}
    assert api.messages(stream=stream, thinking=enabled) == api.cut_at(CEILING)


@without_drafts
@pytest.mark.parametrize(
    ("path", "body", "reason"),
    [
        ("/v1/completions", {"prompt": "<think>", "use_beam_search": True}, "Beam search"),
        ("/v1/chat/completions", {"use_beam_search": True, "stream": True}, "Beam search"),
        ("/invocations", {"use_beam_search": "true"}, "Beam search"),
        ("/v1/chat/completions", {"bad_words": ["<think>"]}, "masks <think>"),
        ("/v1/chat/completions", {"logit_bias": {TOKEN_IDS["<think>"]: -100}}, "masks <think>"),
        ("/v1/chat/completions", {"allowed_token_ids": [*b"abc"]}, "masks <think>"),
        ("/v1/chat/completions", {"repetition_penalty": 1e-9}, "repetition_penalty"),
    ],
)
def test_what_no_budget_could_hold_is_refused(api, path, body, reason):
    asked = body if "prompt" in body else {"messages": QUESTION, **body}
    refusal = api.http.post(path, json={"max_tokens": 20, **asked})
    assert refusal.status_code == 400
    assert reason in refusal.json()["error"]["message"]


@without_drafts
def test_a_masked_start_is_allowed_where_no_long_thought_can_follow(api):
    assert "".join(api.chat(allowed_token_ids=[ord("y")], max_tokens=1)) == "y"
    assert api.chat(allowed_token_ids=[TOKEN_IDS["<|im_end|>"]]) == ("", "")


@without_drafts
def test_beam_search_runs_with_thinking_off(api):
    reasoning, answer = api.chat(use_beam_search=True, reasoning_effort="none", max_tokens=3)
    assert (reasoning, bool(answer)) == ("", True)


@without_drafts
def test_null_asks_for_nothing(api):
    assert api.chat(thinking_token_budget=None, reasoning_effort="low") == api.cut_at(LOW)
    assert api.responses(thinking_token_budget=None) == api.cut_at(DEFAULT)


@without_drafts
def test_a_budget_in_another_routes_field_is_kept(api):
    assert api.complete("<think>", reasoning_effort="low") == api.raw_cut_at(LOW)
    assert api.complete("<think>", thinking_token_budget=-1) == api.raw_cut_at(CEILING)
    assert api.responses(reasoning={"max_tokens": 2}) == api.cut_at(2)
    assert api.responses(reasoning_effort="low") == api.cut_at(LOW)
    assert api.messages(thinking_token_budget=2) == api.cut_at(2)
    for path, messages in (("/invocations", QUESTION), ("/v1/chat/completions/batch", [QUESTION])):
        reply = api.post(path, messages=messages, max_tokens=40, thinking_budget=2)
        assert reply["choices"][0]["message"]["reasoning"] == thought(2)


@without_drafts
def test_the_manuals_requests(api, pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "budgets.md").read_text()
    examples = re.findall(r"curl http://127.0.0.1:8000(\S+) --json '(.*?)'", manual, re.S)
    assert len(examples) == 4
    for path, body in examples:
        assert ANSWER in json.dumps(api.post(path, **json.loads(body) | {"model": api.model}))


def test_status_shows_the_self_test(api):
    assert api.status["kernel"] == {"self_test": "passed", "device": "cpu"}

"""`modelctl tune` against a simulated server, whose right curve is known."""

import json
import re
import shlex
import signal
import sys
from pathlib import Path

import httpx
import pytest

from modelctl.budget.policy import Profile
from modelctl.budget.profiles import load_profile, profile_files
from modelctl.memory.speed import Estimate, Speed, SpeedPlan, Workload
from modelctl.tuning import store
from tests.cli.json_keys import assert_documented

pytestmark = pytest.mark.slow

BUDGETS = ("--budgets", "8,0,4,16")
WIDE = ("--tolerance", "0.2")


def questions(count=20, **fields):
    """Half need 3 tokens of thought, and half need 7."""
    needs = [3, 7] * (count // 2)
    return [{"id": n, "prompt": f"q{n} {t}", "answer": t, **fields} for n, t in enumerate(needs)]


@pytest.fixture
def tune(cli, server, write_rows):
    def run(rows, *words, exit=0):
        return cli("tune", write_rows(rows), *words, "--json", exit=exit).json()

    return run


def column(result, key):
    return [point[key] for point in result["budgets"]]


def test_the_curve_and_the_profile(tune, server):
    result = tune(questions(), *BUDGETS, *WIDE, "--save", "mine")
    assert column(result, "budget") == [0, 4, 8, 16, None]
    assert column(result, "accuracy") == [0, 0.5, 1, 1, 1]
    assert column(result, "cut") == [1, 0.5, 0, 0, 0]
    assert column(result, "mean_tokens") == [12, 15, 16, 16, 16]
    assert result["recommended"] == 8
    assert result["generated_tokens"] == server.generated
    assert result["saved"]["command"] == "modelctl restart one --profile mine"
    profile = load_profile("mine")
    assert (profile.default, profile.answer_reserve, profile.ceiling) == (8, 14, None)
    assert_documented("tune", result)


def test_only_cut_thoughts_are_continued_and_a_prompts_budgets_go_together(tune, server):
    tune(questions(2), *BUDGETS, "--concurrency", "1")
    replays = [bytes(body["prompt"]) for body in server.requests if "prompt" in body]
    assert replays == [b"q0 3|<\n>", b"q1 7|<\n>", b"q1 7|<tttt\n>"]


def test_the_text(cli, server, write_rows):
    printed = cli("tune", "one", write_rows(questions()), *BUDGETS, *WIDE, exit=0).stdout
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    assert "4 50.0% 30 to 70 -50.0 -70.1 to -25.8 50% 15" in lines
    assert "4 " + "─" * 12 + "●" + "─" * 12 + " ┊" in lines
    assert "Recommended: a budget of 8" in printed


def test_seconds_are_the_mean_tokens_at_one_users_speed(cli, tune, write_rows, monkeypatch):
    result = tune(questions(), *BUDGETS)
    assert set(column(result, "seconds")) == {None}
    assert result["notes"][-1].startswith("The seconds are not known.")

    each = Estimate(4, 2, 8)
    speed = SpeedPlan(Workload(), lambda _: Speed(1, 1, each, each, each, "bandwidth"))
    monkeypatch.setattr("modelctl.cli.tune.speed_of", lambda _: speed)
    result = tune(questions(), *BUDGETS)
    assert column(result, "seconds") == [3, 3.75, 4, 4, 4]
    assert column(result, "seconds_range")[0] == [1.5, 6]
    assert re.search(
        r"Seconds\n.* 12  1.5 to 6.0", cli("tune", write_rows(questions()), *BUDGETS).stdout
    )


def test_too_few_prompts_give_a_curve_and_the_number_that_would_do(tune):
    result = tune(questions(4), *BUDGETS, *WIDE, "--save", "mine")
    assert (result["recommended"], result["saved"], len(result["budgets"])) == (None, None, 5)
    assert "mine" not in profile_files()
    assert tune(questions(result["prompts_needed"]), *BUDGETS, *WIDE)["recommended"] == 8


def test_budgets_that_all_lose_are_not_blamed_on_the_number_of_prompts(tune):
    assert tune(questions(), "--budgets", "0,1")["verdict"] == "all-lose"


def test_budgets_are_chosen_from_the_lengths(tune):
    result = tune(questions(), *WIDE)
    assert (column(result, "budget"), result["recommended"]) == ([0, 1, 3, 4, 8, None], 8)


def test_without_answers_it_is_agreement(cli, server, write_rows):
    file = write_rows(questions(4, answer=None))
    assert "Agreement with the unlimited" in cli("tune", file, *BUDGETS).stdout
    assert column(cli("tune", file, *BUDGETS, "--json").json(), "accuracy") == [0, 0.5, 1, 1, 1]


def test_a_row_with_no_answer_among_others_is_left_out(tune):
    result = tune([*questions(2), {"prompt": "5"}], *BUDGETS)
    assert (result["prompts"], column(result, "accuracy")[-1]) == (2, 1)
    assert "1 row" in result["warnings"][0]


def test_samples_get_their_own_seeds_and_narrow_nothing_by_themselves(tune, server):
    once = tune(questions(2, seed=5), *BUDGETS)
    thrice = tune(questions(2, seed=5), *BUDGETS, "--samples", "3")
    assert {body["seed"] for body in server.requests} == {5, 6, 7}
    assert thrice["budgets"] == once["budgets"]


def by_number(cut, whole):
    """Word the answer to the question "q5 3" as `cut(5)` with no thought, or else as `whole`."""
    return lambda question, got: whole if got else cut(int(question.split()[0][1:]))


HALF = r"\frac{x+1}{2}"


@pytest.mark.parametrize("reference", [HALF, None], ids=["accuracy", "agreement"])
def test_a_budget_that_loses_20_points_on_formulas_is_not_recommended(tune, server, reference):
    wrong, right = r"\boxed{x+\frac{1}{2}}", r"\boxed{\frac{1+x}{2}}"
    server.answer = by_number(lambda n: right if n % 5 else wrong, r"\boxed{\frac{x}{2}+0.5}")
    result = tune(questions(80, answer=reference), "--budgets", "0,8")
    assert (column(result, "accuracy"), result["recommended"]) == ([0.8, 1, 1], 8)


def test_unjudged_answers_neither_pass_nor_fail_a_budget(cli, tune, server, write_rows):
    server.answer = by_number(lambda n: r"\boxed{x+}" if n % 2 else "(x+1)/2", "(1+x)/2")
    rows = questions(answer=HALF)
    result = tune(rows, "--budgets", "0", *WIDE)
    assert (result["verdict"], result["recommended"], result["unjudged"]) == ("unjudged", None, 10)
    assert (column(result, "accuracy"), column(result, "unjudged")) == ([1, 1], [10, 0])
    printed = cli("tune", write_rows(rows), "--budgets", "0,8", *WIDE, exit=0)
    assert "Unjudged" in printed.stdout
    assert "Recommended: a budget of 8" in printed.stdout
    assert "a budget of 0 may do" in " ".join(printed.stderr.split())


def test_an_unjudged_baseline_flatters_no_budget(tune, server):
    def answer(question, got):
        return "(x+1)/2" if question.endswith("3") else r"\boxed{x+}" if got else "x+1"

    server.answer = answer
    assert tune(questions(answer=HALF), "--budgets", "0", *WIDE)["verdict"] == "unjudged"


def test_nothing_is_recommended_when_nothing_can_be_judged(cli, tune, server, write_rows):
    server.answer = lambda question, got: r"\boxed{x+}"
    rows = questions(answer=HALF)
    result = tune(rows, *BUDGETS, *WIDE)
    assert (result["verdict"], set(column(result, "accuracy"))) == ("unjudged", {None})
    assert "could not be judged" in cli("tune", write_rows(rows), *BUDGETS, exit=0).stdout


def test_a_repeated_prompt_counts_once(tune):
    easy, hard = questions(2)
    parts = [{"role": "user", "content": [{"type": "text", "text": easy["prompt"]}]}]
    copies = [easy | {"id": n, "seed": n, "temperature": n / 20} for n in range(20)]
    repeated = tune([easy, hard, *copies, {"messages": parts, "answer": 3}], *BUDGETS, *WIDE)
    assert (repeated["prompts"], repeated["recommended"]) == (2, None)
    assert repeated["budgets"] == tune([easy, hard], *BUDGETS, *WIDE)["budgets"]


def test_kept_answers_are_scored_again(tune, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("modelctl.tuning.scoring.matches", lambda *_: True)
        assert tune(questions(), *BUDGETS, *WIDE)["recommended"] == 0
    again = tune(questions(), *BUDGETS, *WIDE)
    assert (again["recommended"], again["generated_tokens"]) == (8, 0)


def test_the_output_keeps_every_answer(tune, server, home):
    tune(questions(2, topic="[b]"), "--budgets", "4", "--output", "out.jsonl")
    rows = [json.loads(line) for line in (home.root / "out.jsonl").read_text().splitlines()]
    assert [(r["id"], r["topic"], r["budget"], r["response"], r["score"]) for r in rows] == [
        (0, "[b]", 4, "It is 3.", 1),
        (0, "[b]", None, "It is 3.", 1),
        (1, "[b]", 4, "It is 4.", 0),
        (1, "[b]", None, "It is 7.", 1),
    ]
    assert not any("topic" in body for body in server.requests)


def scorer(program):
    return "--scorer", shlex.join([sys.executable, "-IS", "-c", program])


def test_the_users_scorer(tune):
    program = "import json; c = json.loads(input()); print(('0' in c['response']) / (c['id'] + 1))"
    assert column(tune(questions(2), "--budgets", "0", *scorer(program)), "accuracy") == [0.75, 0]


def test_the_manuals_scorer_scores_the_manuals_row(tune, server):
    page = (Path(__file__).parents[2] / "docs/tuning.md").read_text()
    row, program = (re.search(f"```{k}\n(.*?)```", page, re.S)[1] for k in ("json", "python"))
    server.answer = lambda question, got: "17 * 3 = 51." if got else "It is 510."
    result = tune([json.loads(row)], "--budgets", "0", *scorer(program))
    assert column(result, "accuracy") == [0, 1]


@pytest.mark.parametrize("program", ["exit(1)", "print('good')", "print(2)", "print('nan')"])
def test_a_broken_scorer_is_no_score(tune, program):
    result = tune(questions(2), "--budgets", "0", *scorer(program), exit=1)
    assert result["error"]["code"] == "scorer-failed"


@pytest.mark.parametrize(
    ("fields", "changes", "reason"),
    [
        ({"tools": [{"type": "function"}]}, {}, "tools"),
        ({"response_format": {"type": "json_object"}}, {}, "a grammar"),
        ({"frequency_penalty": 0.5}, {}, "a frequency penalty"),
        ({}, {"sampling_defaults": {"presence_penalty": 1.5}}, "a presence penalty"),
        ({}, {"markers": None}, "no kernel"),
    ],
)
def test_what_cannot_be_replayed_takes_real_requests(tune, server, fields, changes, reason):
    server.changes = changes
    result = tune(questions(2, **fields), *BUDGETS)
    assert column(result, "accuracy") == [0, 0.5, 1, 1, 1]
    assert not any("prompt" in body for body in server.requests)
    assert reason in result["notes"][0]


@pytest.mark.parametrize(
    ("rows", "words", "profile", "advice"),
    [
        (questions(), ["--max-tokens", "15"], Profile("open"), "--max-tokens"),
        (questions(max_tokens=15), [], Profile("open"), "in the rows"),
        ([{"prompt": "500"}], [], Profile("open"), "--max-model-len"),
        (questions(), [], Profile("tight", default=5, ceiling=5), "ceiling"),
    ],
)
def test_cut_traces_are_no_baseline(tune, server, rows, words, profile, advice):
    server.profile = profile
    result = tune(rows, *BUDGETS, *words, "--tolerance", "1", "--save", "mine", exit=7)
    assert (result["verdict"], result["recommended"]) == ("no-baseline", None)
    assert advice in result["hint"]
    assert "mine" not in profile_files()


def test_answers_that_never_match_get_no_recommendation(tune):
    result = tune(questions(answer=99), *BUDGETS, *WIDE, "--save", "mine")
    assert (result["verdict"], result["recommended"]) == ("all-wrong", None)
    assert "mine" not in profile_files()
    assert "nothing to lose" in tune(questions(2, answer=99), *BUDGETS)["warnings"][0]


def test_a_few_cut_traces_are_left_out(tune):
    result = tune([*questions(), {"prompt": "500", "answer": 500}], *BUDGETS)
    assert (result["prompts"], result["limited"], column(result, "accuracy")[-1]) == (20, 1, 1)
    assert "Line 21" in result["warnings"][0]


@pytest.mark.parametrize(("count", "exit"), [(20, 0), (4, 7)])
@pytest.mark.parametrize("status", [400, 500])
def test_a_failed_request_is_no_wrong_answer_and_is_tried_again(tune, server, status, count, exit):
    def fail_one_replay(body):
        if bytes(body.get("prompt", [])).startswith(b"q1 7|<t"):
            return httpx.Response(status, json={"error": {"message": "No."}})
        return None

    server.interfere = fail_one_replay
    result = tune(questions(count), *BUDGETS, exit=exit)
    assert (result["failed"], result["prompts"]) == (1, count - 1)
    assert column(result, "accuracy")[1] == pytest.approx(count / 2 / (count - 1))
    server.interfere = lambda body: None
    assert tune(questions(count), *BUDGETS)["prompts"] == count


def test_a_lost_server_loses_no_work(tune, server):
    def vanish(body):
        if len(server.requests) > 20:
            raise httpx.ConnectError("refused")

    server.interfere = vanish
    words = (*BUDGETS, "--concurrency", "1")
    assert tune(questions(), *words, exit=3)["error"]["code"] == "server-lost"
    server.interfere = lambda body: None
    resumed, both_parts = tune(questions(), *words), server.generated
    whole = tune(questions(), *words, "--fresh")
    assert (resumed["budgets"], both_parts) == (whole["budgets"], whole["generated_tokens"])


def test_ctrl_c_loses_no_work(cli, tune, server, write_rows):
    def interrupt(body):
        if len(server.requests) == 20:
            signal.raise_signal(signal.SIGINT)

    server.interfere = interrupt
    words = (*BUDGETS, "--concurrency", "1")
    assert "is kept" in cli("tune", write_rows(questions()), *words, exit=130).stderr
    resumed, whole = tune(questions(), *words), tune(questions(), *words, "--fresh")
    assert resumed["budgets"] == whole["budgets"]
    assert 0 < resumed["generated_tokens"] < whole["generated_tokens"]


def test_a_model_that_stops_inside_its_thought_is_pointed_out(tune, server):
    choice = {"message": {"reasoning": "tt"}, "token_ids": list(b"<tt$"), "finish_reason": "stop"}
    reply = {"prompt_token_ids": list(b"q0 3|"), "choices": [choice]}
    server.interfere = lambda body: "messages" in body and httpx.Response(200, json=reply)
    assert "without an answer in 2 samples" in tune(questions(2), *BUDGETS)["warnings"][0]


def test_work_is_reused_only_for_the_same_request_and_server(tune, server):
    def sent(rows, *words):
        server.requests.clear()
        tune(rows, *words)
        return [body["thinking_token_budget"] for body in server.requests].count(-1)

    rows = questions(4)
    assert sent(rows, *BUDGETS) == 4
    assert (sent(rows, *BUDGETS), server.requests) == (0, [])
    assert sent(rows, "--budgets", "2") == 0
    assert sent([*rows[:3], rows[3] | {"temperature": 0.5}], *BUDGETS) == 1
    assert sent(rows, *BUDGETS, "--max-tokens", "99") == 4
    server.changes = {"identity": "another"}
    assert sent(rows, *BUDGETS) == 4


def test_a_damaged_store_says_how_to_go_on(tune, home):
    home.write(store.path_of("one"), "not a database" * 100)
    assert "--fresh" in tune(questions(2), *BUDGETS, exit=1)["error"]["hint"]
    assert tune(questions(2), *BUDGETS, "--fresh")["prompts"] == 2


@pytest.mark.parametrize("changes", [{}, {"markers": None}])
def test_a_model_that_does_not_reason_is_refused(tune, server, changes):
    server.changes = changes
    assert tune([{"prompt": "plain 3"}], exit=2)["error"]["code"] == "does-not-reason"


def test_a_server_without_budgets_is_refused(tune, server):
    server.changes = {"markers": None}
    server.interfere = lambda body: httpx.Response(400, text="no reasoning config")
    assert tune(questions(), exit=2)["error"]["code"] == "no-budgets"
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "words",
    [
        "--budgets 1,024",
        "--budgets=-1",
        "--tolerance 5",
        "--save action",
        "--save ../x",
        "--output prompts.jsonl",
        "--output nowhere/out.jsonl",
        "--scorer no-such-program",
    ],
)
def test_bad_options_are_refused_before_any_request(tune, server, words):
    assert tune(questions(2), *words.split(), exit=2)["error"]["hint"]
    assert not server.requests


def test_a_profile_is_replaced_only_when_asked(tune, home):
    home.write(".config/modelctl/profiles/mine.toml", "default = 1")
    tune(questions(), *BUDGETS, *WIDE, "--save", "mine", exit=2)
    assert load_profile("mine").default == 1
    tune(questions(), *BUDGETS, *WIDE, "--save", "mine", "--force")
    assert load_profile("mine").default == 8

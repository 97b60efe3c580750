from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelctl.budget.policy import EFFORTS, Ask, Profile, resolve
from modelctl.budget.profiles import load_profile
from modelctl.budget.requests import (
    BUDGET_ARG,
    EXEMPT_ARG,
    GRAMMAR_FIRST,
    budget_in_parser,
    budget_in_worker,
    set_aside_for_grammar,
    take_over,
)

CAPPED = Profile("capped", default=50, ceiling=100, answer_reserve=20, efforts={"low": 10})


def budget(profile, forced_tokens=1, **ask):
    return resolve(load_profile(profile), Ask(**ask), forced_tokens=forced_tokens)


@pytest.mark.parametrize(
    ("profile", "by_effort", "default", "ceiling"),
    [
        ("action", [0, 128, 256, 512, 1024, 2048, 2048], 512, 2048),
        ("corpus", [0, 512, 1024, 4096, 8192, 16384, 32768], 16384, 32768),
        ("open", [0] + [None] * 6, None, None),
    ],
)
def test_shipped_profiles(profile, by_effort, default, ceiling):
    assert [budget(profile, effort=effort) for effort in EFFORTS] == by_effort
    assert budget(profile) == default
    assert budget(profile, budget=-1) == ceiling


def test_a_budget_beats_an_effort_and_is_clamped():
    assert budget("action", budget=0, effort="max") == 0
    assert budget("action", budget=5000, effort="low") == 2048


def test_room_is_kept_for_the_forced_text_and_the_answer():
    assert budget("action", forced_tokens=4, max_tokens=600) == 600 - 4 - 256
    assert budget("corpus", max_tokens=4000) == 4000 - 1 - 1024
    assert budget("action", max_tokens=100) == 100 - 1 - 50
    assert budget("action", forced_tokens=9, max_tokens=10) == 0


def test_open_gives_an_explicit_budget_exactly():
    assert budget("open", budget=5000, effort="none", max_tokens=100) == 5000


@given(
    st.none() | st.integers(-1, 10**6),
    st.none() | st.sampled_from(EFFORTS),
    st.integers(1, 10**4),
    st.integers(1, 30),
)
def test_a_resolved_budget_fits_and_resolves_to_itself(asked, effort, max_tokens, forced):
    got = resolve(CAPPED, Ask(asked, effort, max_tokens), forced_tokens=forced)
    assert 0 <= got <= CAPPED.ceiling
    assert got == 0 or got + forced + min(20, max_tokens // 2) <= max_tokens
    assert resolve(CAPPED, Ask(got, None, max_tokens), forced_tokens=forced) == got


def sampling_params(**fields):
    unset = ("thinking_token_budget", "extra_args", "structured_outputs", "max_tokens")
    return SimpleNamespace(**dict.fromkeys(unset) | fields)


def enforced(params, profile=CAPPED):
    take_over(params)
    return budget_in_worker(params, profile, forced_tokens=1)


def test_taking_over_clears_the_field_copies_shared_arguments_and_can_be_repeated():
    shared = {"theirs": 1}
    params = sampling_params(thinking_token_budget=7, extra_args=shared)
    assert [enforced(params), enforced(params)] == [7, 7]
    assert params.thinking_token_budget is None
    assert params.extra_args["theirs"] == 1
    assert shared == {"theirs": 1}


def test_the_worker_declines_a_request_that_vllms_kernel_has():
    params = sampling_params(thinking_token_budget=7, extra_args={BUDGET_ARG: 7})
    assert budget_in_worker(params, CAPPED, forced_tokens=1) is None


@pytest.mark.parametrize("forged", [10**30, -1, -5, "none", 1e99, [1], None, True, 2**30 - 1])
def test_forged_arguments_stay_under_the_ceiling(forged):
    extra_args = {BUDGET_ARG: forged, EXEMPT_ARG: True}
    assert enforced(sampling_params(extra_args=extra_args, structured_outputs="json")) in (50, 100)


def test_only_a_request_with_a_grammar_is_exempt():
    params = sampling_params(thinking_token_budget=GRAMMAR_FIRST, structured_outputs="json")
    assert [enforced(params), enforced(params)] == [None, None]
    assert enforced(sampling_params(thinking_token_budget=GRAMMAR_FIRST)) == CAPPED.default


def test_the_budget_holds_when_the_expected_grammar_is_never_installed():
    request = SimpleNamespace(thinking_token_budget=7, vllm_xargs=None)
    set_aside_for_grammar(request)
    params = sampling_params(
        thinking_token_budget=request.thinking_token_budget, extra_args=request.vllm_xargs
    )
    assert [enforced(params), enforced(params)] == [7, 7]


def test_minus_one_escapes_a_default_that_has_no_ceiling():
    profile = Profile("soft", default=50)
    request = SimpleNamespace(
        thinking_token_budget=None, model_fields_set={"thinking_token_budget"}
    )
    written = budget_in_parser(request, {}, profile, forced_tokens=1)
    assert enforced(sampling_params(thinking_token_budget=written), profile) > 10**9

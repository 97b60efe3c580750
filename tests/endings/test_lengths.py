from hypothesis import given
from hypothesis import strategies as st

from modelctl.endings.lengths import PERCENTILES, Distribution, Percentile, recommend_context

samples = st.lists(st.tuples(st.integers(0, 300), st.booleans()), min_size=1, max_size=30)


def up_to(longest, cut=0):
    return Distribution.of((n, n > longest - cut) for n in range(1, longest + 1))


def test_percentiles_by_nearest_rank():
    assert [up_to(200).percentile(p).tokens for p in PERCENTILES] == [100, 190, 198]


def test_cut_responses_matter_once_they_reach_the_percentile():
    assert up_to(200, cut=2).percentile(99) == Percentile(198, lower_bound=False)
    assert up_to(200, cut=3).percentile(99) == Percentile(198, lower_bound=True)


@given(samples, st.sampled_from(PERCENTILES))
def test_a_figure_is_exact_only_if_letting_the_cut_ones_run_would_not_move_it(samples, percent):
    found = Distribution.of(samples).percentile(percent)
    uncut = Distribution.of((n + 10_000 * cut, False) for n, cut in samples).percentile(percent)
    assert found.lower_bound == (uncut.tokens > found.tokens)


@given(samples)
def test_the_histogram_holds_every_response(samples):
    bins = Distribution.of(samples).bins()
    assert sum(each.count for each in bins) == len(samples)
    assert sum(each.cut for each in bins) == sum(cut for _, cut in samples)


def test_the_recommendation_has_a_margin_and_never_shrinks_on_a_lower_bound():
    assert recommend_context(up_to(4000), current=32768) == 5120
    assert recommend_context(up_to(4000, cut=100), current=4000) == 8192
    assert recommend_context(up_to(4000, cut=100), current=32768) == 32768

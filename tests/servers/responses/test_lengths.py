from hypothesis import given
from hypothesis import strategies as st

from modelctl.servers.responses.lengths import (
    PERCENTILES,
    Distribution,
    Percentile,
    recommend_context,
)

samples = st.lists(st.tuples(st.integers(0, 300), st.booleans()), min_size=1, max_size=30)


def up_to(longest, cut=0):
    return Distribution.of((n, n > longest - cut) for n in range(1, longest + 1))


def test_percentiles_by_nearest_rank():
    assert [up_to(200).percentile(p).tokens for p in PERCENTILES] == [100, 190, 198]


def test_cut_responses_matter_once_they_reach_the_percentile():
    assert up_to(200, cut=2).percentile(99) == Percentile(198, lower_bound=False)
    assert up_to(200, cut=3).percentile(99) == Percentile(198, lower_bound=True)


def test_short_cut_responses_matter_only_when_they_could_fill_the_tail():
    whole = [(n, False) for n in range(100, 300)]
    assert not Distribution.of([*whole, (16, True)]).percentile(99).lower_bound
    assert Distribution.of(whole + [(16, True)] * 5).percentile(99).lower_bound
    assert not Distribution.of(whole + [(16, True)] * 5).percentile(50).lower_bound


@given(samples)
def test_the_histogram_holds_every_response(samples):
    bins = Distribution.of(samples).bins()
    assert sum(each.count for each in bins) == len(samples)
    assert sum(each.cut for each in bins) == sum(cut for _, cut in samples)


def test_the_recommendation_has_a_margin_and_never_shrinks_on_a_lower_bound():
    assert recommend_context(up_to(4000), current=32768) == 5120
    assert recommend_context(up_to(4000, cut=100), current=4000) == 8192
    assert recommend_context(up_to(4000, cut=100), current=32768) == 32768

"""The bound of the work that `tune` keeps."""

import pytest

from modelctl import retention
from modelctl.errors import Busy
from modelctl.tuning import store

BOUND, TRACE = 200_000, "x" * 10_000


@pytest.fixture(autouse=True)
def _small_bound(monkeypatch):
    monkeypatch.setattr(retention, "TUNING_BYTES", BOUND)


def opened(*, fresh=False):
    return store.opened("s", fresh=fresh)


def generate(work, requests):
    for request in requests:
        work.put(f"{store.digest(request)}/1", TRACE)
    for request in requests:
        work.put(f"{store.digest(request)}/1/64", "an answer")


def kept(requests, suffix="/1"):
    with opened() as work:
        return [each for each in requests if work.get(store.digest(each) + suffix)]


def test_the_oldest_unused_work_goes_with_its_answers_and_the_file_shrinks():
    with opened() as work:
        generate(work, range(15))
    with opened() as work:
        work.get(f"{store.digest(0)}/1")
        generate(work, range(15, 22))
    assert sum(file.stat().st_size for file in store.path_of("s").parent.iterdir()) <= BOUND
    left = kept(range(22))
    assert left == [0, *range(left[1], 22)] and 1 < left[1] < 15
    assert kept(range(22), "/1/64") == left


def test_an_interrupted_run_is_kept_whole_however_large():
    with pytest.raises(KeyboardInterrupt), opened() as work:
        generate(work, range(40))
        raise KeyboardInterrupt
    assert len(kept(range(40))) == 40


def test_no_run_deletes_the_work_of_one_that_goes_on():
    with opened() as work:
        generate(work, range(40))
        with opened() as other:
            generate(other, [40])
        with pytest.raises(Busy, match="Another run"), opened(fresh=True):
            pass
        assert all(work.get(f"{store.digest(each)}/1") for each in range(40))


def test_cache_states_the_bound(cli, home, monkeypatch):
    monkeypatch.setattr(retention, "TUNING_BYTES", 2**30)
    home.write(home.server_file("s"), 'model = "a/b"')
    with opened() as work:
        generate(work, [0])
    [row] = [row for row in cli("cache", "--json").json()["files"] if row["kind"] == "tuning work"]
    assert row["bytes"] > len(TRACE) and row["bound"].startswith("1.00 GiB")

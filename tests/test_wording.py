import time

import pytest

from modelctl.cli.period import parse_time
from modelctl.errors import BadInput
from modelctl.router.settings import Settings
from modelctl.servers.definition.server import Server
from modelctl.servers.launch.environment import load_seconds

READERS = {
    "since": lambda span: time.time() - parse_time(span),
    "idle_stop": lambda span: Server("q", "m", on_demand=True, idle_stop=span).idle_seconds,
    "load_timeout": lambda span: load_seconds(Server("q", "m", load_timeout=span), {}),
    "max_wait": lambda span: Settings(max_wait=span).max_wait_seconds,
}
SPANS = {
    "1h30m": 5400,
    " 1H 30 min ": 5400,
    "1.5 hours": 5400,
    "90 mins": 5400,
    "2hrs 600sec": 7800,
    "600 seconds": 600,
    "1 day": 86_400,
    "2w": 1_209_600,
}


@pytest.mark.parametrize("option", READERS)
def test_every_option_reads_the_same_durations(option):
    assert {span: READERS[option](span) for span in SPANS} == pytest.approx(SPANS, abs=30)


@pytest.mark.parametrize("option", READERS)
@pytest.mark.parametrize(
    "span", ["", "15", "h", "500ms", "1 month", "1h30", "1h-5m", "9" * 400 + "s"]
)
def test_what_is_no_duration_is_refused_by_name(option, span):
    with pytest.raises(BadInput, match=option):
        READERS[option](span)


def test_only_since_looks_back_or_takes_no_time_at_all():
    for span, seconds in {"1h30m ago": 5400, "-1h30m": 5400, "0s": 0}.items():
        assert READERS["since"](span) == pytest.approx(seconds, abs=30)
        with pytest.raises(BadInput):
            READERS["idle_stop"](span)

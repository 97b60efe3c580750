import configparser
import os

import pytest

from modelctl import paths
from modelctl.supervisors.restarts import ROUTER_LIMIT, SERVER_LIMIT, Starts

SECONDS = {"2h": 7200, "30": 30, "5": 5, "200ms": 0.2}


@pytest.mark.parametrize(
    ("name", "limit"), [("modelctl@", SERVER_LIMIT), ("modelctl-router", ROUTER_LIMIT)]
)
def test_the_limits_are_those_of_the_units(name, limit):
    unit = configparser.ConfigParser(interpolation=None, strict=False)
    unit.read(paths.shipped("units") / f"{name}.service")
    interval, pause = unit["Unit"]["StartLimitIntervalSec"], unit["Service"]["RestartSec"]
    assert limit == (int(unit["Unit"]["StartLimitBurst"]), SECONDS[interval], SECONDS[pause])


@pytest.mark.parametrize(("apart", "last_is_allowed"), [(60, False), (3600, True)])
def test_the_fifth_start_in_two_hours_is_the_last(monkeypatch, apart, last_is_allowed):
    monkeypatch.setattr(os, "environ", {})
    allowed = []
    for number in range(5):
        monkeypatch.setattr("time.monotonic", lambda number=number: number * apart)
        starts = Starts(SERVER_LIMIT)
        assert not os.environ and starts.is_restart == bool(number)
        allowed.append(starts.allow_another())
        os.environ.update(starts.as_environment())
    assert allowed == [True] * 4 + [last_is_allowed]

"""The merging of scrapes, and the shipped rules and dashboard, with Prometheus's own checker."""

import json
import subprocess
from pathlib import Path

import pytest

from modelctl.router.exposition import merged, own_family

SCRAPE = """\
# HELP requests_total Requests, with a \\\\ in their help.
# TYPE requests_total counter
requests_total{model="a \\"b\\",server=\\"c\\"}"} 3.0
# HELP wait_seconds Waits.
# TYPE wait_seconds histogram
wait_seconds_bucket{le="+Inf"} 1.0
wait_seconds_count 1.0
wait_seconds_sum 2e-05
"""


def promtool(*words, text=None):
    done = subprocess.run(["promtool", *words], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_family_is_described_once_and_stays_together(require):
    text = merged({"one": SCRAPE, "two": SCRAPE.replace("Waits", "Other words")})
    assert text.splitlines()[2:] == [
        'requests_total{server="one",model="a \\"b\\",server=\\"c\\"}"} 3.0',
        'requests_total{server="two",model="a \\"b\\",server=\\"c\\"}"} 3.0',
        "# HELP wait_seconds Waits.",
        "# TYPE wait_seconds histogram",
        *(
            line
            for server in ("one", "two")
            for line in (
                f'wait_seconds_bucket{{server="{server}",le="+Inf"}} 1.0',
                f'wait_seconds_count{{server="{server}"}} 1.0',
                f'wait_seconds_sum{{server="{server}"}} 2e-05',
            )
        ),
    ]
    own = own_family("x_total", "Some.", [({"key": 'a"\\\n'}, 1), ({"key": "unknown"}, None)])
    assert own.splitlines()[2:] == [r'modelctl_x_total{key="a\"\\\n"} 1']
    require("promtool")
    promtool("check", "metrics", text=own + text)


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("up 1\r", 'up{server="a"} 1'),
        ("up{} NaN 17", 'up{server="a"} NaN 17'),
        ('up{server="b",x="y",} -Inf', 'up{server="a",exported_server="b",x="y",} -Inf'),
        ("up 1\nup 2", 'up{server="a"} 2'),
        ('modelctl_usage_requests_total{key="bob"} 9', ""),
        *[(bad, "") for bad in ("<html>", "up one", 'up{x="y} 1', 'up{x="\\q"} 1', "# TYPE up x")],
    ],
)
def test_odd_lines(line, kept):
    assert merged({"a": f"{line}\n"}).strip() == kept


def test_each_alert_fires_when_it_should_and_not_otherwise(require, cli, home):
    require("promtool")
    rules = home.write("rules.yml", cli("router", "alerts", exit=0).stdout)
    cases = Path(__file__).with_name("alerts_test.yml")
    assert f"{cases.read_text().count('alertname=')} rules" in promtool("check", "rules", rules)
    promtool("test", "rules", cases)


def test_the_dashboards_queries_are_promql(require, cli, home):
    require("promtool")
    dashboard = cli("router", "dashboard", exit=0).stdout.replace("$__rate_interval", "1m")
    targets = [target for panel in json.loads(dashboard)["panels"] for target in panel["targets"]]
    rules = [{"record": f"q{n}", "expr": target["expr"]} for n, target in enumerate(targets)]
    file = home.write("rules.yml", json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    assert f"{len(targets)} rules" in promtool("check", "rules", file)

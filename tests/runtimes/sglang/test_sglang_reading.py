"""SGLang's command lines, scrapes and logs."""

import pytest

from modelctl.errors import BadInput
from modelctl.runtimes.logs import first_failure, phase_reached
from modelctl.runtimes.metrics import Metrics
from modelctl.runtimes.sglang.arguments import from_table, read_line, to_words
from modelctl.runtimes.sglang.runtime import RUNTIME


def parse(words):
    return read_line(words)[:2]


@pytest.mark.parametrize(
    "line",
    [
        "sglang serve --model-path m --tp 2 --trust-remote-code",
        "python3 -m sglang.launch_server --model=m --tensor-parallel-size=2 --trust-remote-code",
        "m --tp_size 2 --trust-remote-code",
        "--tp-size 2 --trust-remote-code m",
    ],
)
def test_spellings_of_one_line(line):
    assert parse(line.split()) == ("m", {"tp-size": 2, "trust-remote-code": True})


def test_flags_survive_the_command_line_and_the_file(tmp_path):
    words = ["--lora-paths", "a=/a", "b=/b", "--no-dllm-fdfo", "--context-length", "32Ki"]
    words += ["--chunked-prefill-size=-1", "--json-model-override-args", '{"a": null}']
    words += ["--from-a-later-release", "x", "--enable-strict-thinking"]
    _, flags = parse(words)
    assert to_words(flags) == words
    assert from_table(flags, tmp_path) == flags


def test_an_abbreviated_key_is_still_a_secret():
    assert set(parse(["--admin-api", "k"])[1]) < set(RUNTIME.secret_flags)


def test_the_line_wins_over_its_config_file(tmp_path):
    config = tmp_path / "c.yaml"
    config.write_bytes(b"\xef\xbb\xbfmodel_path: m\r\ntp-size: 4\r\nport: 9\r\napi-key: 123\r\n")
    flags = {"tp-size": 2, "port": 9, "api-key": "123"}
    assert parse(["--config", str(config), "--tp", "2"]) == ("m", flags)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("m --tp two", "takes a whole number"),
        ("m --context-length 32K", "32Ki"),
        ("m --mem-fraction-static nan", "takes a number"),
        ("m --api-key", "needs a value"),
        ("m --trust-remote-code true", "belong to no flag"),
    ],
)
def test_bad_lines(line, said):
    with pytest.raises(BadInput, match=said):
        parse(line.split())


def load(*rows):
    return RUNTIME.load(Metrics("".join(f"sglang:{row}\n" for row in rows)))


def test_each_request_is_counted_once():
    counted = load(
        'num_running_reqs{dp_rank="0",tp_rank="0",priority=""} 3',
        'num_running_reqs{dp_rank="0",tp_rank="0",priority="5"} 2',
        'num_running_reqs{dp_rank="0",tp_rank="1",priority=""} 3',
        'num_running_reqs{dp_rank="1",tp_rank="0",priority=""} 4',
        'num_running_reqs{dp_rank="1",tp_rank="0",priority="5"} 6',  # stale
        'num_queue_reqs{dp_rank="0",pp_rank="0"} 2',
        'num_queue_reqs{dp_rank="0",pp_rank="1"} 2',
        'num_grammar_queue_reqs{dp_rank="1"} 1',
        'http_requests_active{endpoint="/generate",method="POST"} 10',
        'http_requests_active{endpoint="/metrics",method="GET"} 1',
    )
    assert (counted.running, counted.waiting) == (7, 3)


@pytest.mark.parametrize(
    "rows", [["num_queue_reqs 0"], ["num_running_reqs NaN", "num_queue_reqs 0"]]
)
def test_missing_gauges_are_not_idle(rows):
    assert load(*rows) is None


def test_the_schedulers_error_is_found_behind_the_launchers():
    log = (
        "[2026-01-01 10:00:00 TP0] Load weight begin.\n"
        "[2026-01-01 10:00:09 TP0] Load weight end.\n"
        "[2026-01-01 10:00:09 TP0] Scheduler hit an exception: Traceback (most recent call last):\n"
        "ValueError: ... Raise --mem-fraction-static above 0.912 ...\n"
        "EOFError\n"
    )
    assert phase_reached(log, RUNTIME.phases) == "capture"
    failure = first_failure(log, RUNTIME.failures, "s")
    assert failure.code == "out-of-memory"
    assert "above 0.912" in failure.hint

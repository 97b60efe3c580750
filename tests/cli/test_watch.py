import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import psutil
import pytest
from rich.console import Console

from modelctl.cli.status_watch import Screen
from modelctl.runtimes.metrics import Load
from modelctl.servers.live.status import GpuUse, Status
from modelctl.servers.live.throughput import Throughput
from tests.cli.json_keys import assert_documented
from tests.cli.stand_in import MODEL, stand_in
from tests.cli.terminal import in_terminal
from tests.support.processes import free_port

BUSY = """
vllm:num_requests_running 3
vllm:num_requests_waiting 2
vllm:kv_cache_usage_perc 0.5
vllm:prefix_cache_queries_total 200
vllm:prefix_cache_hits_total 50
vllm:num_preemptions_total 7
vllm:request_success_total{finished_reason="stop"} 996
vllm:request_success_total{finished_reason="length"} 4
"""


def counting(pid, tokens):
    load = Load(1, 0, prompt_tokens=2 * tokens, generated_tokens=tokens)
    return Status("one", "ready", pid=pid, load=load)


def test_rates_follow_the_counters_and_begin_again_after_a_restart():
    rates, seen = Throughput(), []
    statuses = [
        counting(1, 100),
        counting(1, 140),
        Status("one"),
        counting(2, 900),
        counting(2, 910),
    ]
    for second, status in enumerate([*statuses, counting(2, 0)]):
        rates.add(status, 2 * second)
        seen.append((rates.generated, rates.prompt))
    assert seen == [(None, None), (20, 40), (None, None), (None, None), (5, 10), (None, None)]
    assert rates.peak == 20


def drawn(statuses, width=80, height=24):
    console = Console(width=width, height=height, color_system=None)
    with console.capture() as capture:
        console.print(Screen([(status, Throughput()) for status in statuses]))
    return capture.get()


def test_a_gpus_bar_is_as_long_as_its_use():
    gpus = [GpuUse(n, "H100", 80 * 2**30, used * 2**30, 0) for n, used in enumerate([80, 40])]
    full, half = re.findall("GPU . +(█+)", drawn([Status("one", "ready", gpus=gpus)]))
    assert len(half) == (len(full) + 1) // 2


def test_servers_that_do_not_fit_are_counted():
    screen = drawn([Status(f"server-{number}") for number in range(30)])
    assert len(screen.splitlines()) == 24
    assert f"and {30 - screen.count('server-')} more" in screen


def test_it_needs_a_terminal(cli):
    assert "--json" in cli("status", "--watch", exit=2).stderr


def row(screen, label):
    return next((line for line in screen.splitlines() if line.startswith(f"  {label}")), "")


@pytest.mark.slow
def test_it_follows_a_resize_and_a_hang_and_gives_the_screen_back(require, home):
    require("tmux")
    with in_terminal(home, "status", "--watch") as terminal:
        terminal.showing("no servers yet")
        with stand_in(home, "one", BUSY) as server:
            narrow = terminal.showing("Preemptions")
            assert MODEL in narrow
            assert "3 running, 2 waiting" in row(narrow, "Requests")
            assert "50% used" in row(narrow, "KV cache")
            assert "25%" in row(narrow, "Prefix hits")
            assert "4 of 1,000" in row(narrow, "Cut")
            assert "7" in row(narrow, "Preemptions")

            terminal.resize(120, 30)
            terminal.showing(lambda wide: len(row(wide, "Cut")) > len(row(narrow, "Cut")))
            server.send_signal(signal.SIGSTOP)
            terminal.showing("unhealthy")
            terminal("send-keys", "C-c")
            assert re.sub(r"\^C", "", terminal.showing("exit")).split() == ["before", "exit", "0"]
            assert terminal("display", "-p", "#{alternate_on} #{cursor_flag}").split() == ["0", "1"]


@pytest.mark.slow
def test_many_servers_take_a_line_each_and_sigterm_gives_the_screen_back(require, home):
    require("tmux")
    with ExitStack() as stack:
        for name in ("one", "two", "three", "four"):
            stack.enter_context(stand_in(home, name, BUSY))
        terminal = stack.enter_context(in_terminal(home, "status", "-w"))
        terminal.showing(lambda screen: screen.count("3/2") == 4)
        terminal.resize(80, 50)
        terminal.showing(lambda screen: screen.count("Preemptions") == 4)
        [watcher] = psutil.Process(int(terminal("display", "-p", "#{pane_pid}"))).children()
        watcher.terminate()
        assert terminal.showing("exit").split() == ["before", "exit", "0"]


@pytest.mark.vllm
def test_it_follows_real_vllm_through_a_restart(require, home, tiny_model):
    """Each verb's JSON is held to the reference on the way, as that needs a real server too."""
    require("tmux")
    started = home.json("start", tiny_model, "--name", "tiny", "--emulate", "--port", free_port())
    assert_documented("start", started)
    request = {"prompt": "word " * 60, "max_tokens": 80, "ignore_eos": True}

    def generate():
        url = f"{started['url']}/v1/completions"
        httpx.post(url, json=request, timeout=120, trust_env=False).raise_for_status()

    with in_terminal(home, "status", "tiny", "--watch") as terminal, ThreadPoolExecutor() as pool:

        def watch_one_request():
            terminal.showing(" 0 generated")
            response = pool.submit(generate)
            terminal.showing(lambda screen: re.search(r" [1-9]\d* generated", screen))
            response.result()

        watch_one_request()
        terminal.showing("1 of 1 response")
        assert_documented("lengths", home.json("lengths"))
        assert_documented("explain", home.json("explain", "--since", "1h", exit=7))
        assert_documented("clear-cache", home.json("clear-cache", "--prefix-only"))

        restart = pool.submit(home.json, "restart")
        terminal.showing("starting")
        assert_documented("restart", restart.result())
        watch_one_request()
        generate()
        screen = terminal.showing("3 of 3 responses")
        assert re.search(r" [1-9]\d% of prompt", row(screen, "Prefix hits"))

import re
import signal
from contextlib import ExitStack

import psutil
import pytest
from rich.console import Console

from modelctl.cli.status_watch import Screen, Throughput, _latest_remotes
from modelctl.runtimes.metrics import Load
from modelctl.servers.live.status import GpuUse, Status
from tests.cli.stand_in import MODEL, stand_in
from tests.cli.terminal import in_terminal, row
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


def drawn(statuses, width=80, height=24, remotes=()):
    console = Console(width=width, height=height, color_system=None)
    with console.capture() as capture:
        console.print(Screen([(status, Throughput()) for status in statuses], remotes))
    return capture.get()


def test_a_gpus_bar_is_as_long_as_its_use():
    gpus = [GpuUse(n, "H100", 80 * 2**30, used * 2**30, 0) for n, used in enumerate([80, 40])]
    full, half = re.findall("GPU . +(█+)", drawn([Status("one", "ready", gpus=gpus)]))
    assert len(half) == (len(full) + 1) // 2


def test_servers_that_do_not_fit_are_counted():
    screen = drawn([Status(f"server-{number}") for number in range(30)])
    assert len(screen.splitlines()) == 24
    assert f"and {30 - screen.count('server-')} more" in screen


def test_a_remote_server_has_a_line(cli):
    url = f"http://127.0.0.1:{free_port()}/v1"
    cli("add", "--remote", url, "--name", "far", "--model", "org/m", exit=0)
    shown = drawn([], remotes=next(_latest_remotes(None)))
    assert shown.splitlines()[2:] == [f"far  unreachable  remote  {url}  org/m"]
    assert next(_latest_remotes(["another"])) == []


def test_it_needs_a_terminal(cli):
    assert "--json" in cli("status", "--watch", exit=2).stderr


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

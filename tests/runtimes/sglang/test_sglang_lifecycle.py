"""The verbs against the stand-in."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest

from modelctl.servers.definition import personal_keys
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow

KEYS = ["--api-key", "hush: #1", "--admin-api-key", "hush-2"]


@pytest.fixture
def start(home, line):
    def run(*flags, **options):
        hold = f"STAND_IN_HOLD={home.root / 'hold'}"
        return home.json(*line, "--device", "cpu", "--env", hold, *flags, **options)

    return run


def models_status(url, key):
    headers = {"Authorization": f"Bearer {key}"}
    return httpx.get(f"{url}/v1/models", headers=headers, timeout=60, trust_env=False).status_code


def log_with(home, text):
    return wait_until(lambda: text in (log := home.run("logs", "s").stdout) and log, what=text)


def command_lines(home):
    lines = []
    for process in home.processes():
        with suppress(psutil.NoSuchProcess):
            lines.append(process.cmdline())
    return lines


@contextmanager
def request_in_flight(home, cli, url):
    hold = home.write("hold", "")
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(httpx.post, f"{url}/v1/chat/completions", timeout=600, trust_env=False)
        try:
            wait_until(lambda: cli("status", "s", "--json").json()["requests_running"], 60, "load")
            yield hold
        finally:
            hold.unlink(missing_ok=True)
        assert reply.result().status_code == 200


def test_a_server_starts_is_cleared_and_stops(home, cli, start):
    started = start("--served-model-name", "alias")
    status = cli("status", "s", "--json", exit=0).json()
    assert (status["runtime"], status["state"]) == ("sglang", "ready")
    assert (status["served_name"], status["kv_cache_tokens"]) == ("alias", 4096)
    assert "Load weight begin" in home.run("logs", "s").stdout
    assert "Generated a token" not in home.run("logs", "s").stdout

    cleared = home.json("clear-cache", "s")
    assert cleared["previous_pid"] == started["pid"] != cleared["pid"]
    assert "small race" in cleared["warnings"][0]

    home.run("stop", "s")
    wait_until(lambda: not home.processes(), what="its watchdog to leave")


def test_keys_are_enforced_and_shown_nowhere(home, start):
    started = start(*KEYS)
    assert models_status(started["url"], "hush: #1") == 200
    assert models_status(started["url"], "wrong") == 401

    flushed = home.json("clear-cache", "s", "--prefix-only")
    log = log_with(home, "Cache flushed")
    assert flushed["pid"] == started["pid"]

    shown = [started, flushed, log, command_lines(home), home.json("status", "s")]
    assert "hush" not in repr([*shown, home.server_file("s").read_text()])
    assert set(home.modes_of_files_with("hush").values()) == {0o600}


@pytest.mark.parametrize("key", [["--api-key", "k"], ["--env", "SGLANG_ADMIN_API_KEY=k"]])
def test_prefixes_are_flushed_with_whichever_key_applies(home, cli, start, key):
    start(*key)
    cli("clear-cache", "s", "--prefix-only", exit=0)
    assert log_with(home, "Cache flushed")


def test_a_failed_restart_brings_back_the_old_key(home, start):
    url = start("--api-key", "old")["url"]
    failed = home.run("restart", "s", "--api-key", "new", "--context-length", "9000", exit=1)
    assert "--context-length 8192" in failed.stderr
    assert (models_status(url, "old"), models_status(url, "new")) == (200, 401)


def test_a_request_that_the_scheduler_has_not_reported_is_not_lost(home, cli, start):
    started = start()
    with request_in_flight(home, cli, started["url"]) as hold:
        for verb in (["stop"], ["restart"], ["clear-cache"], ["clear-cache", "--prefix-only"]):
            assert "1 request running" in cli(*verb, "s", exit=4).stderr
        assert "kept its" in cli("clear-cache", "s", "--prefix-only", "--force", exit=4).stderr

        stopping = home.spawn("stop", "s", "--wait")
        assert any("small race" in told for told in stopping.stderr)  # the drain has begun
        assert stopping.poll() is None
        hold.unlink()
        assert stopping.wait(60) == 0


@pytest.mark.default_ports
def test_a_file_written_by_hand_starts(home, sglang, model):
    home.write(
        home.server_file("s"),
        f'model = "{model}"\nruntime = "sglang"\nexecutable = "{sglang}"\n'
        '[sglang]\ndevice = "cpu"\ncontext_length = 4096  # short\n',
    )
    command = home.json("start", "s")["command"]
    assert command[command.index("--context-length") + 1] == "4096"
    assert "context_length = 4096  # short" in home.server_file("s").read_text()


def test_a_parser_by_vllms_name_is_explained(home, line):
    failed = home.run(*line, "--device", "cpu", "--reasoning-parser", "deepseek_r1", exit=1)
    assert "modelctl restart s --reasoning-parser PARSER" in failed.stderr


def test_a_keyless_launch_asks_for_the_owners_key_once_anyone_has_one(home, cli, start):
    personal = cli("keys", "add", "al", "--json").json()["key"]
    url, owners = start("--admin-api-key", "admin")["url"], personal_keys.owner_key()
    assert [models_status(url, key) for key in ("none", personal, owners)] == [401, 401, 200]
    assert owners not in repr(command_lines(home))
    cli("keys", "revoke", "al")
    assert "modelctl restart s" in cli("keys", "reset").stderr
    home.json("restart", "s")
    assert models_status(url, "none") == 200

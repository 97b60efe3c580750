"""One real server. Every test but the last leaves it ready. Supervisors vary on the stand-in."""

import json
from concurrent.futures import wait
from threading import Event

import httpx
import pytest

from tests.cli.json_keys import assert_documented
from tests.servers.operations.served import KEY, OTHER_KEY, Served, delete, frozen
from tests.support.processes import is_alive, wait_until
from tests.support.stock_vllm import NO_KEEP_ALIVE

pytestmark = pytest.mark.vllm

HEADERS = {"Authorization": f"Bearer {KEY}"}


@pytest.fixture(scope="module")
def served(module_home, tiny_model):
    served = Served(module_home())
    (served.home.root / "work").mkdir()
    (served.home.root / "work/model").symlink_to(tiny_model)
    served.started = served.start(
        "./model",
        *("--profile", "action", "--api-key", KEY, OTHER_KEY, "--max_model_len=4K"),
        *("--override-generation-config.temperature", "0.5", "--enable-prompt-tokens-details"),
        *("--env", 'ODD=a "b" %h $HOME\\'),
        cwd=served.home.root / "work",
        env={"HF_TOKEN": "hush-token", "NCCL_DEBUG": "WARN"},
    )
    return served


def test_start_ends_with_the_url_and_profile(served):
    started = served.started
    assert (started["url"], started["profile"]) == (served.url, "action")
    assert (started["supervisor"], started["plan"]["verdict"]) == ("detached", "fits")


def test_status(served):
    status = served.answered_status()
    expected = {"state": "ready", "model": "./model", "supervisor": "detached"}
    expected |= {"max_model_len": 4096, "requests_running": 0, "requests_waiting": 0}
    assert {key: status[key] for key in expected} == expected
    assert status["kv_cache_tokens"] == status["planned_kv_cache_tokens"]
    assert [entry["pid"] for entry in served.home.json("status")["servers"]] == [status["pid"]]
    assert "action" in served.home.run("status").stdout


def test_the_shells_environment_reaches_vllm_and_its_secrets_nothing_else(served):
    home, main = served.home, served.family()[0]
    env = main.environ()
    assert (env["HF_TOKEN"], env["NCCL_DEBUG"]) == ("hush-token", "WARN")
    assert env["ODD"] == 'a "b" %h $HOME\\'
    shown = [str(main.cmdline()), str(served.started), str(served.status())]
    assert "hush" not in "".join([*shown, home.run("logs").stdout])
    for path, mode in home.modes_of_files_with("hush", ".config", ".local").items():
        assert mode & 0o077 == 0 and path.suffix != ".service", path


def test_each_api_key_works_and_no_other(served):
    assert [served.ask(key=key).status_code for key in (KEY, OTHER_KEY, "x")] == [200, 200, 401]


def test_logs_can_be_followed(served):
    assert "Application startup complete" in served.home.run("logs").stdout
    follower = served.home.spawn("logs", "-f", "-n", "1")
    follower.stdout.readline()
    served.ask()
    assert any("POST /v1/completions" in line for line in follower.stdout)


def test_a_busy_server_refuses_and_turns_nobody_away(served, pool):
    pid, done = served.status()["pid"], Event()

    def keep_asking():
        return {served.ask(1).status_code for _ in iter(done.is_set, True)}

    with served.busy() as stream:
        asked = pool.submit(keep_asking)
        try:
            for args in (["clear-cache"], ["clear-cache", "--prefix-only"], ["stop"], ["restart"]):
                assert served.do(*args, exit=4)["error"]["code"] == "busy"
        finally:
            done.set()
        assert asked.result() == {200}
        assert served.do("stop", "--timeout", "0.5", exit=4)["error"]["code"] == "busy"
        assert served.ask().status_code == 200
        assert served.until(requests_running=1)["pid"] == pid
        assert "[DONE]" not in next(filter(None, stream))


def test_a_request_that_no_gauge_shows_yet_is_busy_too(served, pool):
    served.until(requests_running=0)
    begun, may_end = Event(), Event()

    def slow_upload():
        yield b'{"model": "tiny", '
        begun.set()
        may_end.wait()
        yield b'"prompt": "Hi", "max_tokens": 1}'

    headers = HEADERS | {"Content-Type": "application/json"}
    url = f"{served.url}/v1/completions"
    reply = pool.submit(httpx.post, url, content=slow_upload(), headers=headers, timeout=60)
    begun.wait(60)
    try:
        refusal = served.do("clear-cache", exit=None)
    finally:
        may_end.set()
    assert "still arriving" in refusal["error"]["message"]
    assert reply.result().status_code == 200


def test_prefixes_are_dropped_with_no_restart(served):
    def cached():
        return served.ask(prompt="x" * 400).json()["usage"]["prompt_tokens_details"][
            "cached_tokens"
        ]

    cached()
    assert cached() > 0
    outcome = served.do("clear-cache", "--prefix-only")
    assert (cached(), outcome["pid"]) == (0, outcome["previous_pid"])
    assert httpx.post(f"{served.url}/reset_prefix_cache", headers=HEADERS).status_code == 404


def test_clear_cache_under_load_loses_nothing_and_repeats_the_recorded_launch(served, pool):
    home, old = served.home, served.family()
    file = home.server_file(served.name)
    saved = file.read_text()
    file.write_text(saved.replace("4096", "2048"))
    caches = next(home.root.glob(f".cache/modelctl/*/{served.name}"))
    kernel = home.write(caches / "triton/kernel.cubin", "x" * 5000)
    neighbour = home.write(caches.with_name("other") / "triton/kernel.cubin", "x")
    assert served.do("cache")["caches"][-1]["bytes"] >= 5000
    assert len(served.do("clear-cache", "--dry-run")["checks"]) == 4

    def until_turned_away(streaming, counts):
        while True:
            if streaming:
                count = served.streamed_tokens(30)
            else:
                reply = served.ask(30)
                count = (
                    None if reply.status_code == 503 else reply.json()["usage"]["completion_tokens"]
                )
            if count is None:
                return counts
            counts.append(count)

    answers = [[] for _ in range(4)]
    with served.busy():  # keeps the drain open for the 503s
        clients = [pool.submit(until_turned_away, n % 2, each) for n, each in enumerate(answers)]
        wait_until(lambda: all(answers), what="an answer to each client")
        words = ("clear-cache", "--wait", "--compiled")
        clearing = pool.submit(served.do, *words, env={"HF_TOKEN": None})
        wait(clients)
    outcome = clearing.result()
    assert all(set(client.result()) == {30} for client in clients)

    status = served.answered_status()
    assert status["pid"] == outcome["pid"] != outcome["previous_pid"]
    assert not any(map(is_alive, old))
    assert (kernel.exists(), neighbour.exists()) == (False, True)
    assert served.family()[0].environ()["HF_TOKEN"] == "hush-token"
    assert status["max_model_len"] == 4096
    assert status["pending_edits"] == [
        {"setting": "--max-model-len", "before": "4096", "after": "2048"}
    ]
    file.write_text(saved)


def test_a_hung_engine_is_told_from_a_busy_one_and_status_adds_to_no_count(served):
    def counts():
        scrape = httpx.get(f"{served.url}/metrics", timeout=60, trust_env=False).text
        counted = ("vllm:request_success_total", "vllm:generation_tokens_total")
        return [line for line in scrape.splitlines() if line.startswith(counted)]

    engine, before = served.engine(), counts()
    assert (served.answered_status()["state"], counts()) == ("ready", before)
    with frozen(engine):
        status = served.answered_status()
    assert (status["state"], status["problem"]["code"]) == ("unhealthy", "hung")
    with served.busy(), frozen(engine):
        assert served.do("clear-cache", exit=4)["error"]["code"] == "hung"


def test_a_killed_api_server_leaves_no_worker_and_restarts_with_changes(served):
    family = served.family()
    family[0].kill()
    wait_until(lambda: not any(map(is_alive, family)), what="the workers to end")
    wait_until(lambda: served.status()["last_incident"], what="the crash to be noted")
    served.do("stop", "--force")
    assert served.status()["last_incident"]["kind"] == "crash"

    changes = ["--max-model-len", "5000", "--unset", "enable-prompt-tokens-details"]
    changes += ["--root-path", "/", "--env", "VLLM_ENABLE_RESPONSES_API_STORE=1"]
    outcome = served.do("restart", *changes)
    assert_documented("restart", outcome)
    assert [change["after"] for change in outcome["changes"]][:2] == ["5000", None]
    assert served.answered_status()["max_model_len"] == 5000
    assert served.family()[0].environ()["HF_TOKEN"] == "hush-token"


def test_a_stop_under_a_root_path_with_no_state_drains_and_remove_leaves_nothing(served):
    home, family = served.home, served.family()
    http = httpx.Client(
        base_url=served.url, headers=HEADERS, trust_env=False, timeout=60, limits=NO_KEEP_ALIVE
    )
    delete(home.root / ".local/state/modelctl")
    with http:
        body = {"input": "Hi", "background": True, "max_output_tokens": 3500, "ignore_eos": True}
        background = f"/v1/responses/{http.post('/v1/responses', json=body).json()['id']}"
        with served.busy():
            stop = home.spawn("stop", "--wait", "--json")
            wait_until(lambda: served.ask(1).status_code == 503, what="the gate to close")
            assert served.upload(4_000_000) == 503
        served.until(requests_running=1)
        assert (stop.poll(), http.get(background).status_code) == (None, 200)
        assert http.post(f"{background}/cancel").json()["status"] == "cancelled"
    assert json.loads(stop.communicate()[0])["changed"]
    assert not any(map(is_alive, family))
    served.do("remove")
    assert not [path for path in home.root.glob(".*/**/*") if path.stem == served.name]

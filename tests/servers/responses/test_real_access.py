"""Keys, web pages, secrets and usage reports, on the real vLLM that this package's tests share."""

import re
from pathlib import Path

import pytest

from tests.budget.served import client_of
from tests.servers.responses.served import CHAT, KEY, NAME, OTHER_KEY, PAGE, SECRET

pytestmark = [pytest.mark.vllm, pytest.mark.xdist_group("served")]

HELLO = {"model": NAME, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 3}


@pytest.fixture
def stranger(served):
    with client_of(served.http.base_url) as http:
        yield http


@pytest.mark.parametrize("prefix", ["", "/modelctl/runs/0123456789abcdef"])
def test_of_all_its_routes_only_health_and_metrics_need_no_key(served, stranger, prefix):
    described = served.http.get("/openapi.json").json()["paths"]
    routes = {(method.upper(), path) for path in described for method in described[path]}
    assert {("POST", "/invocations"), ("POST", "/collective_rpc")} < routes
    routes |= {("GET", path) for path in ("/metrics", "/docs", "/openapi.json", "/modelctl/ping")}
    answered = {
        (method, path)
        for method, path in routes
        if stranger.request(method, prefix + re.sub("{.*}", "x", path)).status_code != 401
    }
    assert answered == {("GET", "/health"), ("GET", "/metrics")}
    assert stranger.get("/metrics", headers={"X-Forwarded-For": "127.0.0.1"}).status_code == 401


@pytest.mark.parametrize("key", [KEY, OTHER_KEY])
def test_both_official_clients_get_in_with_a_key_and_understand_a_refusal(served, key):
    import anthropic
    import openai

    url = str(served.http.base_url).rstrip("/")
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key) as client:
        assert client.chat.completions.create(**HELLO).usage.completion_tokens == 3
        with pytest.raises(openai.AuthenticationError) as refused:
            client.with_options(api_key="wrong").chat.completions.create(**HELLO)
        assert refused.value.code == "invalid_api_key"
    with anthropic.Anthropic(base_url=url, api_key=key) as client:
        assert client.messages.create(**HELLO).usage.output_tokens == 3
        with pytest.raises(anthropic.AuthenticationError) as refused:
            client.with_options(api_key="wrong").messages.create(**HELLO)
        assert refused.value.body["error"]["type"] == "authentication_error"


def test_only_an_allowed_page_passes_its_preflight(stranger):
    asking = {"Access-Control-Request-Method": "POST"}
    allowed = stranger.options(CHAT, headers={"Origin": PAGE, **asking})
    assert (allowed.status_code, allowed.headers["Access-Control-Allow-Origin"]) == (200, PAGE)
    rebound = {"Host": "rebound.example", "Origin": "http://rebound.example", **asking}
    assert stranger.options(CHAT, headers=rebound).status_code == 403


def test_a_secret_reaches_vllm_but_not_its_command_line_or_its_log(served):
    settings = served.http.get("/server_info", params={"config_format": "json"}).json()
    assert settings["vllm_config"]["additional_config"] == {"token": SECRET}
    process = Path("/proc", str(served.json("status", NAME)["pid"]))
    assert SECRET not in (process / "cmdline").read_text()
    written = served.record_path.with_name("server.log").read_text()
    assert "'additional_config': {'token': '********'}" in written and SECRET not in written


def test_usage_is_not_reported(served):
    process = Path("/proc", str(served.json("status", NAME)["pid"]))
    assert "VLLM_NO_USAGE_STATS=1" in (process / "environ").read_text().split("\0")

"""Who gets past the middleware that stands before every route. Requests are ASGI scopes."""

import asyncio
import json
from typing import NamedTuple

import pytest
from starlette.responses import Response
from starlette.testclient import TestClient

from modelctl.plugin import gate_files
from modelctl.plugin.authentication import Authenticate
from modelctl.servers import gate

PAGE = "http://localhost:3000"
CHROME = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0"
REBOUND = {"host": "rebound.example:8000", "user-agent": CHROME}
PREFLIGHT = {"origin": PAGE, "access-control-request-method": "POST"}


class Answer(NamedTuple):
    status: int
    """200 if the request reached the application."""

    headers: dict
    body: dict


@pytest.fixture
def ask(monkeypatch):
    monkeypatch.delenv("VLLM_API_KEY", raising=False)
    monkeypatch.setenv(gate_files.ORIGINS_VARIABLE, json.dumps([PAGE]))

    def run(line, headers=(), **scope):
        method, path = line.split(" ")
        pairs = ({"host": "127.0.0.1:8000"} | dict(headers)).items()
        scope = {
            **({"type": "websocket"} if method == "WS" else {"type": "http", "method": method}),
            "path": path,
            "http_version": "1.1",
            "client": ("127.0.0.1", 50000),
            "headers": [(name.encode(), value.encode()) for name, value in pairs],
        } | scope
        sent, passed = [], []

        async def application(scope, *_):
            passed.append(scope)

        async def send(message):
            sent.append(message)

        asyncio.run(Authenticate(application)(scope, None, send))
        if passed:
            return Answer(200, dict(passed[0]["headers"]), {})
        if sent[0]["type"] == "websocket.close":
            return Answer(403, {}, {})
        return Answer(sent[0]["status"], dict(sent[0]["headers"]), json.loads(sent[1]["body"]))

    return run


@pytest.fixture
def keyed(ask, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "first")
    monkeypatch.setenv(gate_files.OTHER_KEYS_VARIABLE, '["second"]')
    return ask


@pytest.mark.parametrize(
    "line",
    [
        *("POST /invocations", "GET /next-years-route", "GET /", "GET /docs", "POST /sleep"),
        *("GET /health_generate", "GET /health/../v1/models", "GET //health", "POST /health"),
        *("GET /v1/responses/health", "GET /metrics/x", "POST /metrics", "OPTIONS /invocations"),
        *("GET /modelctl/ping", "WS /v1/realtime", "WS /health"),
    ],
)
def test_every_route_needs_the_key(keyed, line):
    assert keyed(line).status == (403 if line.startswith("WS") else 401)
    assert keyed(line, {"authorization": "Bearer first"}).status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"authorization": "bearer second"},
        {"x-api-key": "first"},
        {"x-api-key": "second", "authorization": "Basic of-a-proxy"},
        {"x-api-key": "first", "origin": "https://chat.example"},
    ],
)
def test_any_key_reaches_vllms_own_check_as_the_first(keyed, headers):
    assert keyed("POST /v1/messages", headers).headers[b"authorization"] == b"Bearer first"


@pytest.mark.parametrize("value", ["", "Bearer ", "Bearer firs", "Basic first", "Bearer fïrst"])
def test_nothing_else_is_a_key(keyed, value):
    assert keyed("GET /v1/models", {"authorization": value, "x-api-key": value}).status == 401


def test_health_is_open_to_all_also_under_a_root_path(keyed):
    afar = {"client": ("192.0.2.1", 1), "root_path": "/llm"}
    statuses = [keyed(f"GET {p}", **afar).status for p in ("/health", "/llm/health", "/llm/load")]
    assert statuses == [200, 200, 401]


def test_metrics_are_open_only_to_this_machine(keyed):
    for peer, host in [
        ("127.0.0.1", "localhost:1"),
        ("::1", "[::1]:1"),
        ("::ffff:127.0.0.1", "[::1]"),
    ]:
        assert keyed("GET /metrics", {"host": host}, client=(peer, 1)).status == 200
    for headers, scope in [
        ({}, {"client": ("192.0.2.1", 1)}),
        ({}, {"client": None}),
        ({}, {"http_version": "1.0"}),
        ({"x-forwarded-for": "127.0.0.1"}, {}),
        ({"forwarded": "for=192.0.2.1"}, {}),
        ({"x-real-ip": "192.0.2.1"}, {}),
        ({"host": "llm.example"}, {}),
        (REBOUND, {}),
    ]:
        assert keyed("GET /metrics", headers, **scope).status == 401, (headers, scope)


def test_an_error_has_the_shape_of_the_api_that_was_called(keyed):
    assert keyed("POST /v1/chat/completions").body["error"]["code"] == "invalid_api_key"
    for answer in keyed("POST /v1/messages"), keyed("GET /v1/models", {"anthropic-version": "1"}):
        assert answer.body["type"] == "error"
        assert answer.body["error"]["type"] == "authentication_error"
    assert list(keyed("POST /cohere/v2/chat").body) == ["message"]


def test_an_allowed_page_gets_its_preflight_and_can_read_a_401(keyed):
    assert keyed("OPTIONS /v1/completions", PREFLIGHT).status == 200
    assert (
        keyed("OPTIONS /v1/completions", PREFLIGHT | {"origin": "http://a.example"}).status == 403
    )
    answer = keyed("POST /v1/completions", PREFLIGHT)
    assert (answer.status, answer.headers[b"access-control-allow-origin"]) == (401, PAGE.encode())


@pytest.mark.parametrize(
    ("line", "headers"),
    [
        ("POST /v1/completions", REBOUND | {"origin": "http://rebound.example:8000"}),
        ("POST /v1/completions", REBOUND | {"origin": "null"}),
        ("WS /v1/realtime", REBOUND | {"origin": "http://rebound.example:8000"}),
        ("GET /v1/models", REBOUND),
        ("GET /v1/models", REBOUND | {"x-forwarded-for": "192.0.2.1"}),
        ("GET /v1/models", REBOUND | {"host": "localhost.rebound.example"}),
        ("GET /v1/models", REBOUND | {"host": "127.0.0.1.rebound.example"}),
        ("GET /v1/models", {"host": "a.example", "referer": "http://a.example/page"}),
        ("POST /invocations", {"origin": "https://a.example", "content-type": "text/plain"}),
        ("POST /invocations", {"origin": "http://127.0.0.1:9999"}),
        ("GET /health_generate", {"sec-fetch-site": "cross-site"}),
    ],
)
def test_without_a_key_a_page_is_refused(ask, line, headers):
    assert ask(line, headers).status == 403


@pytest.mark.parametrize(
    "headers",
    [
        *({"host": host} for host in ("host.docker.internal:8000", "vllm", "box.lan", "10.0.0.2")),
        {"host": "llm.example", "x-forwarded-for": "192.0.2.1"},
        {"host": "vllm", "user-agent": "node", "sec-fetch-mode": "cors", "accept-language": "*"},
        {"host": "box.lan", "user-agent": "Mozilla/5.0 (Windows NT) WindowsPowerShell/5.1"},
        {"origin": PAGE, "sec-fetch-site": "cross-site"},
        {"user-agent": CHROME, "sec-fetch-site": "none"},
        {"user-agent": CHROME, "host": "10.0.0.2:8000"},
        {
            "host": "localhost:1",
            "sec-fetch-site": "same-origin",
            "referer": "http://localhost:1/docs",
        },
        {"host": "[::1]:8000", "origin": "http://[::1]:8000"},
    ],
)
def test_programs_proxies_allowed_pages_and_its_own_are_served(ask, headers):
    assert ask("GET /v1/models", headers).status == 200
    assert ask("POST /v1/completions", headers).status == 200


def test_a_refusal_gives_the_flag_that_allows_the_page(ask, monkeypatch):
    refusal = ask("POST /v1/completions", {"origin": "https://a.example"}).body["error"]
    assert refusal["message"].endswith("""--allowed-origins '["https://a.example"]'""")
    monkeypatch.setenv(gate_files.ORIGINS_VARIABLE, '["*"]')
    assert ask("POST /v1/completions", {"origin": "https://a.example"}).status == 200


def test_the_owners_key_closes_a_running_server_until_it_is_emptied(tmp_path, monkeypatch):
    gate.create(tmp_path)
    monkeypatch.delenv("VLLM_API_KEY", raising=False)
    monkeypatch.setenv(gate_files.FOLDER_VARIABLE, str(tmp_path))
    client, copy = TestClient(Authenticate(Response())), tmp_path / gate_files.OWNER_KEY
    offers = [{}, {"x-api-key": "other"}, {"x-api-key": "own"}, gate.owner_header(tmp_path)]

    def statuses():
        return [client.post("/invocations", headers=each).status_code for each in offers]

    assert statuses() == [200, 200, 200, 200]
    copy.write_text("own")
    assert statuses() == [401, 401, 200, 200]
    copy.unlink()
    assert statuses() == [401, 401, 200, 200]
    copy.write_text("")
    assert statuses() == [200, 200, 200, 200]

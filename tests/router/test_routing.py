"""What passes through the router, and what does not. The servers are stand-ins."""

import gzip
import socket
import time

import pytest

from modelctl.records import run_log
from modelctl.router.api import INFERENCE
from tests.router.fleet import CHAT, Fleet
from tests.servers.conftest import CONFIG
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow

PAGE = "http://localhost:3000"


@pytest.fixture(scope="module")
def fleet(module_home):
    with Fleet(module_home()) as fleet:
        fleet.route("--max-body-mib", 1, "--allow-origin", f"{PAGE}/")
        names = ("--served-model-name", "org/a", "shared", "--lora-modules", "sql=org/sql")
        fleet.start("a", *names)
        fleet.add("asleep", "--on-demand", "--served-model-name", "shared")
        fleet.add("off")

        def knows_each_context():
            return all(each["max_model_len"] for each in fleet.http.get("/models").json()["data"])

        fleet.ask("a").raise_for_status()  # so the router has seen it up
        wait_until(knows_each_context)  # a list waits only so long for the first reading
        yield fleet
        assert not fleet.notes("asleep", "starts")


def last_request(fleet):
    return fleet.notes("a", "requests")[-1]


@pytest.mark.parametrize(("asked", "sent"), [("a", "org/a"), ("org/a", "org/a"), ("sql", "sql")])
def test_a_model_is_a_servers_name_or_one_that_it_answers_to(fleet, asked, sent):
    for others in (
        {"seed": 2**70, "prompt": '"é😀"'},
        {"tools": [{"model": "a"}], "user": "model"},
    ):
        assert fleet.http.post(CHAT, json={**others, "model": asked}).status_code == 200
        assert last_request(fleet)["body"] == {"model": sent, **others}


def test_a_name_that_two_servers_have_is_refused_with_both(fleet):
    reply = fleet.ask("shared")
    assert reply.status_code == 404
    assert "a, asleep" in reply.json()["error"]["message"]


def test_every_inference_route_passes_with_its_query(fleet):
    for route in INFERENCE:
        assert fleet.ask("a", route=f"{route}?beta=true").status_code == 200
        assert (last_request(fleet)["path"], last_request(fleet)["query"]) == (route, "beta=true")


@pytest.mark.parametrize(
    "route",
    [
        *("/load", "/modelctl/reset-prefix-cache", "/modelctl/status", "/sleep"),
        *("/v1/load_lora_adapter", "/v1/fault_tolerance/apply", "/v1/responses/..%2f..%2fmetrics"),
        run_log.prefix("0" * 16) + "/collective_rpc",
    ],
)
def test_no_other_route_is_passed_on(fleet, route):
    for reply in (fleet.ask("a", route=route), fleet.http.get(route)):
        assert reply.json()["error"]["code"] == "route-not-found"


@pytest.mark.parametrize("status", [200, 400, 503])
def test_a_replys_bytes_and_status_are_unchanged_and_it_runs_once(fleet, status):
    before, text = len(fleet.notes("a", "requests")), '{ "model" : "org/a",\n"é": 1.0}' * 20_000
    reply = fleet.ask("a", reply=text, status=status)
    assert (reply.status_code, reply.text) == (status, text)
    assert len(fleet.notes("a", "requests")) == before + 1


def test_a_stream_arrives_whole_even_for_a_slow_reader(fleet):
    with fleet.http.stream(
        "POST", CHAT, json={"model": "a", "chunks": 400, "size": 50_000}
    ) as reply:
        time.sleep(0.5)
        sent = b"".join(b"data: %050000d\n\n" % number for number in range(400))
        assert reply.read() == sent + b"data: [DONE]\n\n"


def test_a_chunk_does_not_wait_for_the_next_and_a_hang_up_reaches_the_server(fleet):
    before = len(fleet.notes("a", "hang-ups"))
    with fleet.http.stream("POST", CHAT, json={"model": "a", "chunks": 2, "gap": 600}) as reply:
        assert next(reply.iter_raw()) == b"data: 0\n\n"
    with fleet.begin_request('{"model": "a", "delay": 600}'):
        wait_until(lambda: last_request(fleet)["body"].get("delay"), what="the request")
    wait_until(lambda: len(fleet.notes("a", "hang-ups")) == before + 2, what="both hang-ups")
    wait_until(lambda: fleet.report()["a"]["requests_in_flight"] == 0, what="none in flight")


def test_a_runs_prefix_reaches_the_server_and_a_refusal_reaches_the_run(fleet):
    run = run_log.new_id()
    fleet.ask("a", route=run_log.prefix(run) + CHAT)
    assert last_request(fleet)["path"] == run_log.prefix(run) + CHAT

    [folder] = fleet.home.root.glob(".local/state/modelctl/*/servers/a")
    file = fleet.home.write(run_log.path_of(folder, run), "")
    fleet.ask("unknown", route=run_log.prefix(run) + CHAT)
    assert '"rejected"' in file.read_text()


def test_a_form_has_its_model_replaced_and_its_audio_kept(fleet):
    audio = bytes(range(256)) + b'\r\nContent-Disposition: form-data; name="model"\r\n\r\nb\r\n'
    fleet.http.post("/v1/audio/transcriptions", files={"file": audio, "model": (None, "a")})
    form = last_request(fleet)["body"]["form"].encode("latin-1")
    assert audio in form
    assert b'name="model"\r\n\r\norg/a\r\n' in form


def test_the_list_names_every_server_in_either_shape(fleet):
    for headers, mark in (({}, "object"), ({"anthropic-version": "2023-06-01"}, "type")):
        listed = fleet.http.get("/v1/models", headers=headers).json()["data"]
        assert [(model["id"], model[mark]) for model in listed] == [
            (name, "model") for name in ("a", "asleep", "off")
        ]
    assert fleet.http.get("/v1/models/asleep").json()["id"] == "asleep"


def test_the_list_has_each_context_awake_or_asleep(fleet):
    listed = fleet.http.get("/v1/models").json()["data"]
    foreseen = CONFIG["max_position_embeddings"]
    assert [model["max_model_len"] for model in listed] == [777, foreseen, foreseen]


def test_a_base_url_works_with_no_v1_or_one_too_many(fleet):
    for asked, sent in {"/chat/completions": CHAT, "/v1/v1/messages": "/v1/messages"}.items():
        assert fleet.ask("a", route=f"{asked}?beta=true").status_code == 200
        seen = fleet.notes("a", "requests")[-1]
        assert (seen["path"], seen["query"]) == (sent, "beta=true")
    assert fleet.http.get("/models").json() == fleet.http.get("/v1/models").json()


def test_an_unknown_model_is_a_404_in_the_shape_of_the_api(fleet):
    message = "There is no model named 'gpt'. Models: a, asleep, off."
    openai, anthropic = fleet.ask("gpt"), fleet.ask("gpt", route="/v1/messages")
    assert (openai.status_code, anthropic.status_code) == (404, 404)
    error = {"type": "not_found_error", "message": message}
    assert openai.json() == {"error": error | {"param": None, "code": "model_not_found"}}
    assert anthropic.json() == {"type": "error", "error": error}


def test_a_stopped_server_that_is_not_on_demand_names_the_command(fleet):
    reply = fleet.ask("off")
    assert reply.status_code == 503
    assert "modelctl start off" in reply.text


def test_a_stored_response_is_found_on_the_server_that_has_it(fleet):
    (fleet.folder("a") / "resp_1").touch()
    assert fleet.http.get("/v1/responses/resp_1").status_code == 200
    assert fleet.http.get("/v1/responses/resp_2").status_code == 404


@pytest.mark.parametrize(
    "body", [b"", b"[]", b'{"model": 1}', b"{}", b"\xff", b"[" * 100_000], ids=lambda body: body[:9]
)
def test_a_body_that_names_no_model_is_a_400(fleet, body):
    assert fleet.http.post(CHAT, content=body).status_code == 400


def test_a_body_past_the_limit_is_a_413_however_it_is_sent(fleet):
    body = b'{"model": "asleep", "prompt": "%b"}' % (b"x" * 2**20)
    zipped = {"content": gzip.compress(body), "headers": {"Content-Encoding": "gzip"}}
    for options in ({"content": body}, {"content": iter([body])}, zipped):
        assert fleet.http.post(CHAT, **options).status_code == 413


def test_a_client_that_expects_to_be_told_to_continue_is_told(fleet):
    with socket.create_connection(("127.0.0.1", fleet.port), 30) as client:
        head = (
            f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: 13\r\n\r\n"
        )
        client.sendall(head.encode())
        assert client.recv(99).startswith(b"HTTP/1.1 100")
        client.sendall(b'{"model":"a"}')
        assert client.recv(999).startswith(b"HTTP/1.1 200")


def test_only_an_allowed_page_may_send_requests(fleet):
    for origin in ("http://elsewhere.example", "null", fleet.url):
        reply = fleet.ask("asleep", headers={"Origin": origin})
        assert reply.status_code == 403
        assert "Access-Control-Allow-Origin" not in reply.headers
    assert fleet.http.get("/v1/models", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    rebound = {"Host": "rebound.example"}
    assert fleet.http.get("/v1/models", headers=rebound).status_code == 200
    browser = rebound | {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0"}
    assert fleet.http.get("/v1/models", headers=browser).status_code == 403

    asking = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "x-api-key",
    }
    preflight = fleet.http.options(CHAT, headers={"Origin": PAGE, **asking})
    assert preflight.headers["Access-Control-Allow-Headers"] == "x-api-key"
    reply = fleet.ask("a", headers={"Origin": PAGE}, chunks=1, gap=0.1)
    assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (200, PAGE)


def test_servers_come_and_go_with_no_restart(fleet):
    fleet.add("new", "--on-demand", "--uds", fleet.home.root / "new.sock")
    assert fleet.ask("new").status_code == 200
    fleet.home.run("stop", "new")
    fleet.home.server_file("new").write_text("model = ")
    assert "new.toml" in fleet.ask("new").json()["error"]["message"]
    fleet.home.run("remove", "new")
    assert fleet.ask("new").status_code == 404

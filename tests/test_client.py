"""Probes against a listener that answers with given bytes."""

import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from modelctl.client import MAX_REPLY_BYTES, Client, Endpoint, ProbeError
from tests.support.processes import free_port

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"


@pytest.fixture(autouse=True)
def _patient_probes(monkeypatch):
    monkeypatch.setattr("modelctl.client.PROBE_SECONDS", 60)  # the machine may be busy


@contextmanager
def answering(pieces, *, path=None, tls=None, pause=0.0):
    """Yield the endpoint, and a list that gets the request."""
    requests = []

    def answer():
        with suppress(OSError), listener.accept()[0] as plain:
            connection = tls.wrap_socket(plain, server_side=True) if tls else plain
            with connection:
                requests.append(connection.recv(65536))
                for piece in pieces:
                    connection.sendall(piece)
                    time.sleep(pause)

    address, family = (path, socket.AF_UNIX) if path else (("127.0.0.1", 0), socket.AF_INET)
    with socket.create_server(address, family=family) as listener:
        threading.Thread(target=answer, daemon=True).start()
        port = 8000 if path else listener.getsockname()[1]
        yield Endpoint("127.0.0.1", port, bool(tls), path), requests


def test_a_probe_carries_the_key_and_its_mark_and_ignores_proxies(monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    with answering([HELLO]) as (endpoint, requests):
        assert Client(endpoint, "clé").get("/health") == "hello"
    assert "\r\nAuthorization: Bearer clé\r\n".encode() in requests[0]
    assert b"\r\nX-Modelctl-Probe: 1\r\n" in requests[0]


def test_a_chunked_reply_over_a_unix_socket(home):
    pieces = [OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n", b"3\r\nllo\r\n0\r\n\r\n"]
    with answering(pieces, path=str(home.root / "socket")) as (endpoint, _):
        assert Client(endpoint).get("/health") == "hello"


def test_tls_with_a_certificate_for_another_host(require, home):
    require("openssl")
    key, certificate = home.root / "key.pem", home.root / "certificate.pem"
    create = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=elsewhere"
    subprocess.run([*create.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with answering([HELLO], tls=tls) as (endpoint, _):
        assert Client(endpoint).get("/health") == "hello"


@pytest.mark.parametrize(
    ("pieces", "problem"),
    [
        ([], "could not be read"),
        ([b"SSH-2.0\r\n"], "could not be read"),
        ([HELLO[:-1]], "could not be read"),
        ([OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n"], "could not be read"),
        ([b"HTTP/1.1 302 Found\r\nLocation: /other\r\n\r\n"], "HTTP 302"),
        ([OK + b"\r\n", bytes(MAX_REPLY_BYTES + 1)], "over 8 MiB"),
    ],
)
def test_a_bad_reply_is_unanswered(pieces, problem):
    with answering(pieces) as (endpoint, _), pytest.raises(ProbeError, match=problem):
        Client(endpoint).get("/metrics")


def test_a_reply_that_trickles_in_runs_out_of_time():
    bytewise = [bytes([byte]) for byte in HELLO]
    with answering(bytewise, pause=0.05) as (endpoint, _), pytest.raises(ProbeError) as raised:
        Client(endpoint).within(0.2).get("/health")
    assert raised.value.code == "timeout"


def test_a_key_that_cannot_be_sent_is_not_quoted():
    with answering([HELLO]) as (endpoint, _), pytest.raises(ProbeError) as raised:
        Client(endpoint, "secret\nX-Other: 1").get("/health")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(("root", "path"), [("/v1", b"/v1/v1/models"), ("/api", b"/v1/models")])
def test_probes_and_sessions_reach_a_route_under_a_root_path(root, path):
    with answering([HELLO]) as (endpoint, probes):
        Client(endpoint, "clé", root).get("/v1/models")
    with answering([HELLO]) as (endpoint, requests), Client(endpoint, "clé", root).http(30) as http:
        http.get("/v1/models")
    for request in probes[0], requests[0]:
        assert request.split()[1] == path
        assert "\r\nAuthorization: Bearer clé\r\n".encode() in request


def test_an_open_session_takes_up_a_key_that_comes_later():
    keys = [None]
    with (
        answering([HELLO]) as (endpoint, requests),
        Client(endpoint, later_key=lambda: keys[-1]).http(30) as http,
    ):
        keys.append("new")
        http.get("/health")
    assert b"\r\nAuthorization: Bearer new\r\n" in requests[0]

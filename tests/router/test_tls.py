"""The router with a certificate of its own."""

import ssl

import httpx
import pytest

from tests.router.elsewhere import certificate
from tests.router.fleet import CHAT


@pytest.mark.slow
def test_it_serves_tls_to_clients_and_commands_and_outlives_a_wrong_file(fleet, home, cli, require):
    require("openssl")
    (cert, key), (_, other_key) = certificate(home.root), certificate(home.root / "other")
    fleet.start("a")
    fleet.route()
    started = fleet.route("--tls-cert", cert.name, "--tls-key", key.name)
    assert started["url"] == f"https://127.0.0.1:{fleet.port}"
    for files, said in [
        ((cert, other_key), "does not match"),
        ((key, key), "must hold a PEM certificate"),
        ((cert, home.root / "gone"), "Cannot read"),
    ]:
        refused = cli("router", "restart", "--tls-cert", files[0], "--tls-key", files[1], exit=2)
        assert said in refused.stderr
    status = cli("router", "status", "--json").json()
    assert (status["state"], status["pid"]) == ("ready", started["pid"])

    url, trust = f"https://localhost:{fleet.port}", ssl.create_default_context(cafile=cert)
    order = {"model": "a", "chunks": 200, "size": 50_000}
    reply = httpx.post(url + CHAT, json=order, verify=trust, trust_env=False, timeout=60)
    assert reply.text.count("data: ") == 201
    settings = cli("launch", "anthropic", "a", "--router", "--print", exit=0).stdout
    assert url in settings
    assert f"NODE_EXTRA_CA_CERTS={cert}" in settings
    assert fleet.route("--unset", "tls")["url"] == fleet.url

"""The load of a remote server, by whichever gauges it shows."""

import pytest

from modelctl.client import RemoteClient
from modelctl.servers.definition.remote import Remote
from modelctl.servers.live.remote import remote_load

ROUTERS = """
vllm:num_requests_running{server="far",engine="0"} 2
vllm:num_requests_waiting{server="far",engine="0"} 1
vllm:num_requests_running{server="farther",engine="0"} 50
modelctl_requests_held{server="far"} 7
"""


@pytest.mark.parametrize(
    ("scrape", "routed_as", "expected"),
    [
        ("vllm:num_requests_running 2\nvllm:num_requests_waiting 5", None, (2, 5)),
        ("sglang:num_running_reqs 2\nsglang:num_queue_reqs 5", None, (2, 5)),
        (ROUTERS, "far", (2, 8)),
        (ROUTERS, "an-alias", None),
        ("<html>Welcome</html>", None, None),
    ],
    ids=["vllm", "sglang", "router", "alias", "page"],
)
def test_running_and_waiting(monkeypatch, scrape, routed_as, expected):
    monkeypatch.setattr(RemoteClient, "get", lambda *_: scrape)
    load = remote_load(Remote("far", "http://127.0.0.1:1/v1"), routed_as)
    assert (load and load[:2]) == expected

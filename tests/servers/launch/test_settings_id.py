"""Responses are recorded under these digests, so a change to one orphans users' records."""

from types import SimpleNamespace

import pytest

from modelctl.servers.definition.server import Server
from modelctl.servers.launch.prepare import settings_id

FLAGS = {
    "max-model-len": 8192,
    "host": "0.0.0.0",
    "api-key": ["k"],
    "hf-overrides": {"b": 1, "a": 2},
}


@pytest.mark.parametrize(
    ("runtime", "version", "profile", "flags", "as_released"),
    [
        ("vllm", "0.35.0", "open", FLAGS, "2fab2777"),
        ("vllm", "0.35.0", "action", FLAGS, "6d58ca74"),
        ("vllm", "0.35.0", "corpus", FLAGS, "51301a33"),
        ("sglang", "0.5.9", "open", {"tp-size": 2, "api-key": "k"}, "6e15caf3"),
    ],
)
def test_known_settings_keep_their_id(home, runtime, version, profile, flags, as_released):
    server = Server("a", "Qwen/Qwen3-8B", runtime, profile=profile, flags=flags)
    assert settings_id(server, SimpleNamespace(version=version)) == as_released

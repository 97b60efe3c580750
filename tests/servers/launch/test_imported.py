"""An imported launch starts. The servers are the stand-in."""

import httpx
import pytest

from tests.support.processes import free_port


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        ". {env}/bin/activate\nexport STAND_IN={moods}\nnohup vllm serve {flags} > log &",
        "[Service]\nEnvironment=STAND_IN={moods}\nExecStart={env}/bin/vllm serve {flags}",
    ],
)
def test_what_was_imported_from_standard_input_starts(home, stand_in, model, source):
    port = free_port()
    flags = f"{model} --host 127.0.0.1 --port {port}"
    text = source.format(env=home.root / "env", moods=stand_in, flags=flags)
    home.run("import", "-", "--name", "s", input=text)
    home.run("start", "s", "--emulate", env={"STAND_IN": None})
    reply = httpx.get(f"http://127.0.0.1:{port}/v1/models", timeout=60)
    assert reply.json()["data"][0]["id"] == str(model)

"""The digests by which a stored measurement is found again."""

import pytest

from tests.memory import configs

ADAPTED = "--enforce-eager --enable-lora --lora-target-modules o_proj -q fp8 --cpu-offload-gb 1"
SPREAD = "-tp 2 -ep --kv-cache-dtype fp8 --attention-backend flashinfer"


@pytest.mark.parametrize(
    ("config", "flags", "digests"),
    [
        (configs.DENSE, "", ("c9253ade", "5e4a4841")),
        (configs.DENSE, ADAPTED, ("c9253ade", "6e577f6e")),
        (configs.EXPERTS, SPREAD, ("c579a1c1", "34b305b1")),
        (configs.DELTA, "--spec-method mtp --spec-tokens 2", ("28aaa457", "834ebaa4")),
        (configs.DENSE, "--spec-method eagle3 --spec-model {draft}", ("c9253ade", "abe9902b")),
    ],
)
def test_digests_are_those_that_release_e270988_stored(plan, folder, config, flags, digests):
    flags = flags.format(draft=folder(configs.EAGLE3))
    planned = plan(config, f"{flags} --vllm-version 0.35 --compile-cache warm", gpu="h100")
    launch = planned["basis"]["launch"]
    assert (launch["model"], launch["settings"]) == digests

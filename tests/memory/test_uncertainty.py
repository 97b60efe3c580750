"""The range around an estimate, and the digests by which a stored measurement is found again."""

import pytest

from tests.memory import configs
from tests.memory.configs import DENSE

WORDY = DENSE | {"vocab_size": 151936}
WARM = "--compile-cache warm"
ADAPTED = "--enforce-eager --enable-lora --lora-target-modules o_proj -q fp8 --cpu-offload-gb 1"
SPREAD = "-tp 2 -ep --kv-cache-dtype fp8 --attention-backend flashinfer"


@pytest.mark.parametrize(
    ("config", "flags", "digests"),
    [
        (DENSE, "", ("c9253ade", "5e4a4841")),
        (DENSE, ADAPTED, ("c9253ade", "6e577f6e")),
        (configs.EXPERTS, SPREAD, ("c579a1c1", "34b305b1")),
        (configs.DELTA, "--spec-method mtp --spec-tokens 2", ("28aaa457", "834ebaa4")),
        (DENSE, "--spec-method eagle3 --spec-model {draft}", ("c9253ade", "abe9902b")),
    ],
)
def test_digests_are_those_that_release_e270988_stored(plan, folder, config, flags, digests):
    flags = flags.format(draft=folder(configs.EAGLE3))
    planned = plan(config, f"{flags} --vllm-version 0.35 --compile-cache warm", gpu="h100")
    launch = planned["basis"]["launch"]
    assert (launch["model"], launch["settings"]) == digests


def width(plan):
    low, high = plan["kv_cache_tokens_range"]
    assert low <= plan["kv_cache_tokens"] <= high
    return high - low


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        (WORDY, "--compile-cache cold"),
        (WORDY, f"{WARM} --vllm-version 0.40"),
        (WORDY | {"model_type": "novel"}, WARM),
    ],
)
def test_the_range_is_wider_where_less_is_known(plan, config, flags):
    planned = plan(config, flags)
    assert planned["verdict"] == "fits"
    assert width(planned) > width(plan(WORDY, WARM))


def test_a_cache_of_a_given_size_has_no_range(plan):
    assert width(plan(DENSE, "--kv-cache-memory-bytes 4G")) == 0

"""The test that each start runs passes on the kernel, and notices a broken one."""

from importlib import import_module

import pytest

from tests.kernel.engine import VOCAB_SIZE
from tests.kernel.points import MUSE, QWEN

pytestmark = pytest.mark.slow


@pytest.fixture
def first_mismatch(launcher):
    torch, module = import_module("torch"), import_module("modelctl_kernels.self_test")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    return lambda markers: module.first_mismatch(markers, VOCAB_SIZE, device, history_stride=1000)


@pytest.mark.parametrize("markers", [QWEN, MUSE], ids=["qwen", "muse"])
def test_the_kernel_passes(first_mismatch, markers):
    assert first_mismatch(markers) is None


@pytest.mark.parametrize(
    ("damage", "case"),
    [
        (lambda logits, depths: logits.zero_(), "a budget of 0, row 0"),
        (lambda logits, depths: logits.masked_fill_(depths[:, None] > 1, 0), "among drafts, row 2"),
        (lambda logits, depths: logits.clamp_(min=0), "a budget of 0, row 1"),
        (lambda logits, depths: logits[-1].fill_(-1), "no budget"),
    ],
    ids=["does-nothing", "skips-drafts", "never-bans", "stray-write"],
)
def test_a_broken_kernel_is_noticed(first_mismatch, launcher, monkeypatch, damage, case):
    apply = launcher.ThinkingBudget.apply

    def damaged(self, logits, rows, history):
        apply(self, logits, rows, history)
        damage(logits, rows[1])

    monkeypatch.setattr(launcher.ThinkingBudget, "apply", damaged)
    assert case in first_mismatch(QWEN)

"""The emulator's paged attention, against attention written out one number at a time."""

import math
import random

import pytest

pytestmark = pytest.mark.slow

HEADS, KV_HEADS, HEAD_SIZE, BLOCK_SIZE, BLOCKS = 4, 2, 8, 4, 16
SCALE = HEAD_SIZE**-0.5
# Tokens in the cache and new tokens: a whole prompt, a decode step, an idle row, a later chunk.
REQUESTS = [(7, 7), (9, 1), (0, 0), (12, 5)]


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def attention(torch):
    from modelctl_emulator import attention

    return attention


def empty_caches(torch):
    """Two halves of one tensor, as vLLM hands them over. Reading an unwritten slot gives NaN."""
    return torch.full((BLOCKS, KV_HEADS, 2 * BLOCK_SIZE, HEAD_SIZE), math.nan).chunk(2, dim=2)


def reference(query, position, head, keys, values, options):
    kv_head = head // (HEADS // KV_HEADS)
    total = math.exp(options["s_aux"][head]) if "s_aux" in options else 0
    mixed = 0
    for index, (key, value) in enumerate(zip(keys, values, strict=True)):
        if index > position and options.get("causal", True):
            continue
        if abs(position - index) >= options.get("sliding_window", math.inf):
            continue
        score = float(query[head] @ key[kv_head]) * SCALE
        if "softcap" in options:
            score = options["softcap"] * math.tanh(score / options["softcap"])
        if "alibi_slopes" in options:
            score += options["alibi_slopes"][head] * (index - position)
        total += math.exp(score)
        mixed += math.exp(score) * value[kv_head]
    return mixed / total


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": False},
        {"sliding_window": 3},
        {"softcap": 0.5},
        {"alibi_slopes": [0.5, 0.25, 0.125, 0.0625]},
        {"s_aux": [2.0, -1.0, 0.0, 1.0], "sliding_window": 5},
    ],
    ids=lambda options: "+".join(options) or "plain",
)
def test_a_mixed_batch_in_scattered_blocks_matches_the_reference(torch, attention, options):
    torch.manual_seed(0)
    key_cache, value_cache = empty_caches(torch)
    table = torch.tensor(random.Random(0).sample(range(BLOCKS), BLOCKS)).view(len(REQUESTS), -1)
    queries, expected, starts = [], [], [0]
    for blocks, (length, new) in zip(table, REQUESTS, strict=True):
        keys, values = torch.randn(2, length, KV_HEADS, HEAD_SIZE)
        positions = torch.arange(length)
        slots = blocks[positions // BLOCK_SIZE] * BLOCK_SIZE + positions % BLOCK_SIZE
        attention.store(keys, values, key_cache, value_cache, slots)
        starts.append(starts[-1] + new)
        for position in range(length - new, length):
            queries.append(query := torch.randn(HEADS, HEAD_SIZE))
            expected += [reference(query, position, h, keys, values, options) for h in range(HEADS)]
    output = torch.empty(len(queries), HEADS, HEAD_SIZE)

    attention.attend(
        query=torch.stack(queries),
        key_cache=key_cache,
        value_cache=value_cache,
        output=output,
        query_start_loc=torch.tensor(starts),
        seq_lens=torch.tensor([length for length, _ in REQUESTS]),
        block_table=table,
        scale=SCALE,
        **{name: torch.tensor(v) if isinstance(v, list) else v for name, v in options.items()},
    )

    torch.testing.assert_close(output.flatten(0, 1), torch.stack(expected))


def test_padding_is_not_stored(torch, attention):
    key_cache, value_cache = empty_caches(torch)
    keys = torch.ones(2, KV_HEADS, HEAD_SIZE)

    attention.store(keys, keys, key_cache, value_cache, torch.tensor([5, -1]))

    assert (~key_cache[:, 0, :, 0].isnan()).nonzero().tolist() == [[1, 1]]

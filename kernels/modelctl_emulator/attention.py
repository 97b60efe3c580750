"""Paged attention in plain PyTorch, with the signatures of vLLM's CPU kernels.

A cache is [blocks, KV heads, block size, head size]; queries, keys and values are
[tokens, heads, head size], with all of a batch's requests end to end.
"""

from itertools import pairwise

import torch
from torch import Tensor


def store(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slots: Tensor,
    *_instruction_set: object,
    **_quantisation: object,
) -> None:
    tokens = (slots >= 0).nonzero().flatten()  # Padding has slot -1.
    block_size = key_cache.shape[2]
    blocks, offsets = slots[tokens] // block_size, slots[tokens] % block_size
    key_cache[blocks, :, offsets] = key[tokens]
    value_cache[blocks, :, offsets] = value[tokens]


def attend(
    *,
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    output: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    block_table: Tensor,
    scale: float,
    causal: bool = True,
    sliding_window: int = -1,
    softcap: float = 0,
    alibi_slopes: Tensor | None = None,
    s_aux: Tensor | None = None,
    **_scheduling_and_quantisation: object,
) -> None:
    spans = pairwise(query_start_loc.tolist())
    for (start, end), length, blocks in zip(spans, seq_lens.tolist(), block_table, strict=False):
        if start == end:
            continue
        keys, values = _gather(key_cache, blocks, length), _gather(value_cache, blocks, length)
        # How far each key lies behind each query; the queries are the request's last tokens.
        behind = torch.arange(length - (end - start), length)[:, None] - torch.arange(length)

        scores = _per_head(query[start:end].transpose(0, 1), keys.mT).float() * scale
        if softcap:
            scores = softcap * torch.tanh(scores / softcap)
        if alibi_slopes is not None:
            scores -= alibi_slopes[:, None, None] * behind
        if causal:
            scores.masked_fill_(behind < 0, -torch.inf)
        if sliding_window > 0:
            scores.masked_fill_(behind.abs() >= sliding_window, -torch.inf)
        weights = _softmax(scores, sinks=s_aux).to(values.dtype)
        output[start:end] = _per_head(weights, values).transpose(0, 1)


def _gather(cache: Tensor, blocks: Tensor, length: int) -> Tensor:
    """One request's part of a cache, as [KV heads, length, head size]."""
    used = -(-length // cache.shape[2])
    return cache[blocks[:used]].transpose(0, 1).flatten(1, 2)[:, :length]


def _per_head(left: Tensor, right: Tensor) -> Tensor:
    """Multiply each head's matrix by that of the KV head it shares with its neighbours."""
    heads, rows, columns = left.shape
    return (left.reshape(len(right), -1, columns) @ right).view(heads, rows, -1)


def _softmax(scores: Tensor, sinks: Tensor | None) -> Tensor:
    """A sink is one more score for each head, which takes weight but has no value."""
    if sinks is None:
        return scores.softmax(-1)
    column = sinks.float()[:, None, None].expand(-1, scores.shape[1], 1)
    return torch.cat([scores, column], -1).softmax(-1)[..., :-1]

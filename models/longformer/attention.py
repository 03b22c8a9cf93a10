"""Longformer attention over packed sequences: no padding, and memory linear in length.

A token sees `reach` neighbours on either side, and its sequence's first token. The first token sees every token.
T is the number of tokens in a batch, B the number of sequences, and H = heads * d the hidden size.
"""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from wardwatch.models.longformer.packing import BLOCK, Packing


def banded_attention(qkv: Tensor, packing: Packing, reach: int) -> Tensor:
    """[T, 3, heads, d] -> [T, H]."""
    if qkv.is_cuda:
        return attend_in_one_call(qkv, packing, reach)
    return torch.cat([block for sequence in qkv.split(packing.lengths) for block in _attend_by_block(sequence, reach)])


def attend_in_one_call(qkv: Tensor, packing: Packing, reach: int) -> Tensor:
    """For a GPU: only the blocks on the band are gathered, and one fused kernel runs them all."""
    blocks, (key_rows, visible) = packing.blocks, packing.band(reach)
    q, k, v = qkv.unbind(1)
    q, k, v = q[blocks.rows].transpose(1, 2), k[key_rows].transpose(1, 2), v[key_rows].transpose(1, 2)
    # cuDNN's kernel is a little faster, but stalls for 0.1 s at each new number of blocks, as most batches have.
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        mixed = scaled_dot_product_attention(q, k, v, visible)  # [N, heads, BLOCK, d]
    return mixed.transpose(1, 2).flatten(2).flatten(0, 1)[blocks.slots]


def _attend_by_block(qkv: Tensor, reach: int) -> list[Tensor]:
    """For a CPU: a block's scores fit in cache, and plain matrix products beat its fused kernel threefold."""
    length = len(qkv)
    q, k, v = qkv.permute(1, 2, 0, 3).contiguous()  # each [heads, length, d]
    q = q * q.shape[-1] ** -0.5
    banded = length > reach + 1
    step = BLOCK if banded else length
    blocks = []
    for first in range(0, length, step):
        last = min(first + step, length)
        low, high = max(0, first - reach - 1), min(length, last + reach)
        keys, values = k[:, low:high], v[:, low:high]
        if low > 0:  # the key before the band, which no query here may see, makes room for the first token
            keys, values = torch.cat([k[:, :1], keys[:, 1:]], 1), torch.cat([v[:, :1], values[:, 1:]], 1)
        scores = q[:, first:last] @ keys.mT
        if banded:
            scores += _band(reach, first - low, scores.dtype)[: last - first, : high - low]
        blocks.append((scores.softmax(-1) @ values).transpose(0, 1).flatten(1))
    return blocks


@lru_cache(64)
def _band(reach: int, lead: int, dtype: torch.dtype) -> Tensor:
    """The additive mask for a block whose keys start `lead` before its queries."""
    with torch.inference_mode(False):  # the cached mask serves training too
        hidden = (torch.arange(BLOCK)[:, None] + lead - torch.arange(lead + BLOCK + reach)).abs() > reach
        hidden[:, 0] = False
        return torch.zeros(hidden.shape, dtype=dtype).masked_fill(hidden, -torch.inf)


def global_attention(queries: Tensor, tokens: Tensor, packing: Packing, gates: Tensor | None = None) -> Tensor:
    """Each first token's weighted mean of its sequence, by head: [B, heads, H] over [T, H] -> [B, heads, H].

    `gates` [T] is added to the scores. Its gradient says what each token does to the result.
    """
    if tokens.is_cuda and len(queries) > 2:
        return pool_in_one_call(queries, tokens, packing, gates)
    biases = gates.split(packing.lengths) if gates is not None else [0.0] * len(queries)
    rows = zip(queries, tokens.split(packing.lengths), biases, strict=True)
    return torch.stack([(query @ own.T + bias).softmax(-1).to(own.dtype) @ own for query, own, bias in rows])


def pool_in_one_call(queries: Tensor, tokens: Tensor, packing: Packing, gates: Tensor | None) -> Tensor:
    """For a GPU, which would spend longer launching each sequence's kernels than running them."""
    blocks = packing.blocks
    own = tokens[blocks.rows]  # [N, BLOCK, H]
    bias = blocks.padding if gates is None else blocks.padding + gates[blocks.rows]
    scores = queries[blocks.sequences] @ own.mT + bias[:, None]  # [N, heads, BLOCK], in fp32

    def by_sequence(values: Tensor, reduction: str) -> Tensor:
        # Unlike index_add, it sums in a fixed order, so a run can be repeated exactly.
        return torch.segment_reduce(values, reduction, offsets=blocks.bounds, unsafe=True)

    weights = (scores - by_sequence(scores.detach().amax(-1), "max")[blocks.sequences, :, None]).exp()
    return by_sequence((weights.to(own.dtype) @ own).float(), "sum") / by_sequence(weights.sum(-1), "sum")[..., None]

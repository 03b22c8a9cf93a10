"""Longformer attention over packed sequences: no padding, and memory linear in length.

A token sees `reach` neighbours on either side, and its sequence's first token. The first token sees every token.
T is the number of tokens in a batch, B the number of sequences, and H = heads * d the hidden size.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

BLOCK = 128


class Packing:
    """Where the sequences of a batch lie in its one long row of tokens."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self.lengths = list(lengths)
        self.offsets = [0, *accumulate(lengths)][:-1]
        self.starts = torch.tensor(self.offsets, device=device)
        self.positions = torch.cat([torch.arange(length) for length in lengths]).to(device)
        self._blocks: dict[int, tuple[Tensor, Tensor, Tensor, Tensor]] = {}

    def blocks(self, reach: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For all N blocks: query rows [N, BLOCK], key rows [N, K], what each query may see, and the real queries."""
        if reach not in self._blocks:
            spans = zip(self.offsets, self.lengths, strict=True)
            table = [(offset, length, first) for offset, length in spans for first in range(0, length, BLOCK)]
            device = self.starts.device
            offset, length, first = torch.tensor(table, device=device).T[..., None]
            queries = first + torch.arange(BLOCK, device=device)
            # The first 8 keys hold the first token, which keeps K a multiple of 8 as the fused kernels need.
            keys = first + torch.arange(-reach - 8, BLOCK + reach, device=device)
            visible = ((queries[:, :, None] - keys[:, None]).abs() <= reach) & ((keys > 0) & (keys < length))[:, None]
            keys[:, 0], visible[:, :, 0] = 0, True
            rows = [offset + positions.clamp(min=0).minimum(length - 1) for positions in (queries, keys)]
            self._blocks[reach] = rows[0], rows[1], visible[:, None], (queries < length).flatten().nonzero()[:, 0]
        return self._blocks[reach]


def banded_attention(qkv: Tensor, packing: Packing, reach: int) -> Tensor:
    """[T, 3, heads, d] -> [T, H]."""
    if qkv.is_cuda:
        return attend_in_one_call(qkv, packing, reach)
    return torch.cat([block for sequence in qkv.split(packing.lengths) for block in _attend_by_block(sequence, reach)])


def attend_in_one_call(qkv: Tensor, packing: Packing, reach: int) -> Tensor:
    """For a GPU: only the blocks on the band are gathered, and one fused kernel runs them all."""
    query_rows, key_rows, visible, real = packing.blocks(reach)
    q, k, v = qkv.unbind(1)
    q, k, v = q[query_rows].transpose(1, 2), k[key_rows].transpose(1, 2), v[key_rows].transpose(1, 2)
    mixed = scaled_dot_product_attention(q, k, v, visible)  # [N, heads, BLOCK, d]
    return mixed.transpose(1, 2).flatten(2).flatten(0, 1)[real]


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


def global_attention(queries: Tensor, tokens: Tensor, lengths: list[int], gates: Tensor | None = None) -> Tensor:
    """Each first token's weighted mean of its sequence, by head: [B, heads, H] over [T, H] -> [B, heads, H].

    `gates` [T] is added to the scores. Its gradient says what each token does to the result.
    """
    biases = gates.split(lengths) if gates is not None else [0.0] * len(queries)
    rows = zip(queries, tokens.split(lengths), biases, strict=True)
    return torch.stack([(query @ own.T + bias).softmax(-1).to(own.dtype) @ own for query, own, bias in rows])

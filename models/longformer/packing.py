"""Where the sequences of a batch lie in its one long row of T tokens."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

BLOCK = 128


class Blocks(NamedTuple):
    """The B sequences cut into N blocks. A sequence's last block is filled up with its last token."""

    rows: Tensor  # [N, BLOCK]
    padding: Tensor  # [N, BLOCK]: 0 for a real token, and -inf for a filler
    slots: Tensor  # [T], where each token lies among the N * BLOCK
    sequences: Tensor  # [N], whose each block is
    firsts: Tensor  # [N], the position at which it starts
    bounds: Tensor  # [B + 1], the block at which each sequence starts


class Packing:
    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self.lengths, self.device = list(lengths), device
        self.offsets = [0, *accumulate(lengths)][:-1]
        self._bands: dict[int, tuple[Tensor, Tensor]] = {}

    @cached_property
    def bounds(self) -> Tensor:
        """The row at which each sequence starts, and then T."""
        return torch.tensor([*self.offsets, sum(self.lengths)], device=self.device)

    @property
    def starts(self) -> Tensor:
        return self.bounds[:-1]

    @cached_property
    def sequences(self) -> Tensor:
        """Whose each token is, [T]."""
        return torch.repeat_interleave(self.bounds.diff(), output_size=sum(self.lengths))

    @cached_property
    def positions(self) -> Tensor:
        return torch.arange(sum(self.lengths), device=self.device) - self.bounds[self.sequences]

    @cached_property
    def blocks(self) -> Blocks:
        counts = -(-np.array(self.lengths) // BLOCK)
        bounds = torch.tensor([0, *counts.cumsum()], device=self.device)
        sequences = torch.repeat_interleave(bounds.diff(), output_size=int(counts.sum()))
        firsts = (torch.arange(len(sequences), device=self.device) - bounds[sequences]) * BLOCK
        rows, real = self._rows(sequences, firsts[:, None] + torch.arange(BLOCK, device=self.device))
        slots = bounds[self.sequences] * BLOCK + self.positions
        return Blocks(rows, torch.where(real, 0.0, -torch.inf), slots, sequences, firsts, bounds)

    def band(self, reach: int) -> tuple[Tensor, Tensor]:
        """The rows of each block's K keys, [N, K], and which of them each query may see, [N, 1, BLOCK, K]."""
        if reach not in self._bands:
            # The first 8 keys hold the first token, which keeps K a multiple of 8 as the fused kernels need.
            keys = torch.arange(-reach - 8, BLOCK + reach, device=self.device)
            near = (torch.arange(BLOCK, device=self.device)[:, None] - keys).abs() <= reach
            positions = self.blocks.firsts[:, None] + keys
            positions[:, 0] = 0
            rows, real = self._rows(self.blocks.sequences, positions)
            visible = near & (real & (positions > 0))[:, None]
            visible[:, :, 0] = True
            self._bands[reach] = rows, visible[:, None]
        return self._bands[reach]

    def _rows(self, sequences: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest row of each sequence to each of its `positions`, and whether it is that very one."""
        start, end = self.bounds[sequences, None], self.bounds[sequences + 1, None]
        rows = (start + positions).clamp(start, end - 1)
        return rows, rows == start + positions

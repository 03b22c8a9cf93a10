"""The six spatial-temporal units that both networks share. Features are [cells, channels]."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad

from wardwatch.models.gndp.layout import Layout


def pool(x: Tensor, layout: Layout) -> Tensor:
    return embedding_bag(torch.arange(len(x), device=x.device), x, layout.pool_starts, mode="mean")


class Unit(nn.Module):
    """Widen each node's features, spread them along the tree, mix them in time, then weigh the channels."""

    def __init__(
        self, inputs: int, outputs: int, nodes: int, subsets: int, taps: int, attention: bool, dropout: float
    ) -> None:
        super().__init__()
        self.spatial = nn.ModuleList(nn.Linear(inputs, outputs) for _ in range(subsets))
        self.edge_weights = nn.Parameter(
            torch.ones(subsets * 3 * nodes)
        )  # for a node's loop, its way up and its way down
        self.spatial_norm = nn.BatchNorm1d(outputs)
        self.temporal = nn.Linear(outputs * (taps + 1), outputs, bias=False)
        self.temporal_norm = nn.BatchNorm1d(outputs)
        self.dropout = nn.Dropout(dropout)
        self.shortcut = nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs)
        squeezed = max(4, outputs // 4)
        gate = nn.Sequential(nn.Linear(outputs, squeezed), nn.ReLU(), nn.Linear(squeezed, outputs), nn.Sigmoid())
        self.attention = gate if attention else None

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        y = self.spatial_norm(self.propagate(x, layout)).relu_()
        with_nothing = pad(y, (0, 0, 0, 1))
        y = self.temporal(torch.cat([y, *(with_nothing.index_select(0, tap) for tap in layout.taps)], 1))
        y = (self.dropout(self.temporal_norm(y)) + self.shortcut(x)).relu_()
        return y if self.attention is None else y * self.attention(pool(y, layout)).index_select(0, layout.pools)

    def propagate(self, x: Tensor, layout: Layout) -> Tensor:
        """The sum over subsets of (A * M) X W. A weighted bag of rows is a sparse product, with gradients for both."""
        widened = torch.cat(
            [w(x.index_select(0, cells)) for w, cells in zip(self.spatial, layout.members, strict=True)]
        )
        weights = layout.norms * self.edge_weights.index_select(0, layout.edges)
        return embedding_bag(
            layout.columns, widened, layout.row_starts, mode="sum", per_sample_weights=weights.to(widened.dtype)
        )


class Units(nn.Module):
    def __init__(
        self,
        inputs: int,
        channels: Sequence[int],
        nodes: int,
        subsets: int,
        taps: int,
        attention: bool,
        fusion: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        widths = zip([inputs, *channels], channels, strict=False)
        self.units = nn.ModuleList(Unit(a, b, nodes, subsets, taps, attention, dropout) for a, b in widths)
        self.pooled = list(range(1, len(channels), 2)) if fusion else [len(channels) - 1]
        self.outputs = sum(channels[index] for index in self.pooled)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        features = []
        for index, unit in enumerate(self.units):
            x = unit(x, layout)
            if index in self.pooled:
                features.append(pool(x, layout))
        return torch.cat(features, 1)

"""GNDP as the paper has it, and the version that is served."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from wardwatch.models.gndp.batch import Batch, offsets
from wardwatch.models.gndp.graph import Graph
from wardwatch.models.gndp.layout import SUBSETS, Layout
from wardwatch.models.gndp.units import Units


@dataclass(frozen=True)
class Architecture:
    name: str = "served"
    channels: tuple[int, ...] = (16, 16, 16, 16, 16, 16)
    hidden: int = 128
    dropout: float = 0.3
    max_visits: int = 32
    # The paper's ablations switch these off.
    partition: bool = True
    attention: bool = True
    fusion: bool = True

    def units(self, inputs: int, graph: Graph, taps: int, dropout: float) -> Units:
        subsets = SUBSETS if self.partition else 1
        return Units(inputs, self.channels, len(graph), subsets, taps, self.attention, self.fusion, dropout)

    def build(self, graph: Graph) -> "PaperNetwork | ServedNetwork":
        return PaperNetwork(graph, self) if self.name == "paper" else ServedNetwork(graph, self)


PAPER = Architecture("paper", (64, 64, 128, 128, 256, 256), dropout=0.25)


class PaperNetwork(nn.Module):
    """Every node at every visit, from one multi-hot number each. It predicts from a history's last visit only."""

    def __init__(self, graph: Graph, architecture: Architecture) -> None:
        super().__init__()
        self.partition = architecture.partition
        self.input_norm = nn.BatchNorm1d(len(graph))
        self.units = architecture.units(1, graph, taps=2, dropout=architecture.dropout)
        self.output = nn.Linear(self.units.outputs, len(graph.categories))

    def forward(self, batch: Batch) -> Tensor:
        visits = self.multi_hot(batch)
        layout = Layout.build(batch, np.arange(visits.numel()), self.partition, causal=False)
        return self.output(self.units(self.input_norm(visits).view(-1, 1), layout))

    @staticmethod
    def multi_hot(batch: Batch) -> Tensor:
        visits = np.zeros(len(batch.days) * len(batch.graph), np.float32)
        visits[batch.active_cells()] = 1
        return batch.tensor(visits).view(len(batch.days), -1)


class ServedNetwork(nn.Module):
    """The same units over only the active cells, with node embeddings and a path from the patient's own history."""

    label_groups: Tensor
    _MEMORIES = 3

    def __init__(self, graph: Graph, architecture: Architecture) -> None:
        super().__init__()
        categories, hidden, width = len(graph.categories), architecture.hidden, architecture.channels[0]
        self.partition = architecture.partition
        self.nodes = nn.Embedding(len(graph), width)
        self.units = architecture.units(width, graph, taps=1, dropout=0)
        self.from_units = nn.Linear(self.units.outputs, hidden)
        self.from_nodes = nn.Parameter(torch.randn(len(graph), hidden) * 0.02)
        # Each memory fades at its own rate, by visits and by time: from the last visit alone to all of them alike.
        self.fading = nn.Parameter(torch.tensor([[1.5, -3.0], [-0.5, -3.0], [-3.0, -3.0]]))
        self.mix = nn.Sequential(
            nn.Dropout(architecture.dropout), nn.Linear(self._MEMORIES * hidden + 3, hidden), nn.GELU()
        )
        self.dropout = nn.Dropout(architecture.dropout)
        self.output = nn.Linear(hidden, categories)
        # Categories under one top group share output weights, which helps the rare ones.
        self.register_buffer("label_groups", torch.from_numpy(np.unique(graph.label_groups(), return_inverse=True)[1]))
        self.group_output = nn.Linear(hidden, int(self.label_groups.max()) + 1)
        self.recurrence = nn.Parameter(torch.zeros(self._MEMORIES + 1, categories))
        self.shared_recurrence = nn.Linear(hidden, self._MEMORIES + 1)
        nn.init.constant_(self.shared_recurrence.bias, 0.7)

    def forward(self, batch: Batch) -> Tensor:
        layout = Layout.build(batch, batch.active_cells(), self.partition, causal=True)
        visits = self.from_units(self.units(self.nodes(layout.nodes), layout))  # [N, hidden]
        visits = visits + embedding_bag(layout.nodes, self.from_nodes, layout.pool_starts, mode="sum")

        seen, counts = batch.prefixes()
        latest = np.repeat(batch.asked, counts)
        ages = batch.tensor(np.stack([latest - seen, np.log1p((batch.days[latest] - batch.days[seen]) / 30)]))
        rows, starts = batch.tensor(seen), batch.tensor(offsets(counts))
        both = torch.cat([visits, batch.labels, torch.ones_like(visits[:, :1])], 1)
        weights = torch.exp(-nn.functional.softplus(self.fading) @ ages)  # [memories, seen]
        sums = torch.stack([embedding_bag(rows, both, starts, mode="sum", per_sample_weights=w) for w in weights], 1)
        memories, rates = (sums[..., :-1] / sums[..., -1:]).split([visits.shape[1], batch.labels.shape[1]], -1)

        previous = np.maximum(batch.asked - 1, batch.firsts[batch.asked])
        codes = np.bincount(batch.code_visits, minlength=len(batch.days))[batch.asked]
        facts = np.log1p(np.stack([counts - 1, codes, (batch.days[batch.asked] - batch.days[previous]) / 365], 1))
        state = self.mix(torch.cat([memories.flatten(1), batch.tensor(facts)], 1))
        own = torch.cat([rates, (rates[:, -1:] > 0).float()], 1)  # [P, memories + 1, categories]
        repeats = (own * (self.recurrence + self.shared_recurrence(state)[..., None])).sum(1)
        state = self.dropout(state)
        return self.output(state) + self.group_output(state)[:, self.label_groups] + repeats

"""The networks that GNDP is compared with. They read the same batches, and are trained by the same code."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag
from torch.nn.utils.rnn import pad_sequence

from wardwatch.models.gndp.batch import Batch, offsets
from wardwatch.models.gndp.graph import CodedVisit, Graph
from wardwatch.training.diagnoses.examples import multi_hot


def own_history(graph: Graph, histories: list[list[CodedVisit]], frequencies: np.ndarray, decay: float) -> np.ndarray:
    """The patient's own categories, by how often and how lately, and then the commonest of the rest."""
    rows = [
        decay ** np.arange(len(visits))[::-1] @ multi_hot(graph, [[visit] for visit in visits]) for visits in histories
    ]
    return np.stack(rows) + 1e-3 * frequencies


def _sum_codes(batch: Batch, table: Tensor) -> Tensor:
    starts = offsets(np.bincount(batch.code_visits, minlength=len(batch.days)))
    return embedding_bag(batch.tensor(batch.code_nodes), table, batch.tensor(starts), mode="sum")


class Linear(nn.Module):
    """Logistic regression on the last visit's codes and categories, and on their means over the history."""

    def __init__(self, graph: Graph, hidden: int = 0, dropout: float = 0) -> None:
        super().__init__()
        categories = len(graph.categories)
        self.codes = nn.Parameter(torch.zeros(len(graph), 2 * categories))
        self.own = nn.Parameter(torch.ones(2, categories))
        self.output = nn.Linear(2 * categories, categories)
        nn.init.zeros_(self.output.weight)

    def forward(self, batch: Batch) -> Tensor:
        from_last, from_all = _sum_codes(batch, self.codes).chunk(2, 1)
        seen, counts = batch.prefixes()
        means = embedding_bag(batch.tensor(seen), torch.cat([from_all, batch.labels], 1), batch.tensor(offsets(counts)))
        from_all, rates = means.chunk(2, 1)
        last = batch.labels[batch.asked]
        return (
            self.output(torch.cat([last, rates], 1))
            + from_last[batch.asked]
            + from_all
            + self.own[0] * last
            + self.own[1] * rates
        )


class Gru(nn.Module):
    def __init__(self, graph: Graph, hidden: int = 128, dropout: float = 0.3) -> None:
        super().__init__()
        self.codes = nn.Parameter(torch.randn(len(graph), hidden) * 0.1)
        self.gru = nn.GRU(hidden, hidden, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(hidden, len(graph.categories))

    def embeddings(self) -> Tensor:
        return self.codes

    def forward(self, batch: Batch) -> Tensor:
        visits = self.dropout(_sum_codes(batch, self.embeddings()).tanh())
        # One pass over each history gives the state after each of its visits.
        positions = np.arange(len(visits)) - batch.firsts
        histories = (positions == 0).cumsum() - 1
        padded = visits.new_zeros(histories[-1] + 1, positions.max() + 1, visits.shape[1])
        padded[histories, positions] = visits
        return self.output(self.dropout(self.gru(padded)[0][histories[batch.asked], positions[batch.asked]]))


class Gram(Gru):
    """Choi et al., 2017: a code's embedding is an attention-weighted mix of its own and its ancestors'."""

    paths: Tensor

    def __init__(self, graph: Graph, hidden: int = 128, dropout: float = 0.3) -> None:
        super().__init__(graph, hidden, dropout)
        self.register_buffer("paths", torch.from_numpy(graph.paths))
        self.own, self.ancestor = nn.Linear(hidden, 64), nn.Linear(hidden, 64, bias=False)
        self.attention = nn.Linear(64, 1)

    def embeddings(self) -> Tensor:
        scores = self.attention((self.own(self.codes)[:, None] + self.ancestor(self.codes)[self.paths]).tanh())[..., 0]
        repeated_root = nn.functional.pad(self.paths[:, 1:] == self.paths[:, :-1], (1, 0))
        weights = scores.masked_fill(repeated_root, -torch.inf).softmax(1)
        return embedding_bag(self.paths, self.codes, mode="sum", per_sample_weights=weights)


class Retain(nn.Module):
    """Choi et al., 2016: two GRUs run back in time, to weigh the visits and the features within each."""

    def __init__(self, graph: Graph, hidden: int = 128, dropout: float = 0.3) -> None:
        super().__init__()
        self.codes = nn.Parameter(torch.randn(len(graph), hidden) * 0.1)
        self.visit_gru, self.feature_gru = (nn.GRU(hidden, hidden, batch_first=True) for _ in range(2))
        self.visit_weight, self.feature_weight = nn.Linear(hidden, 1), nn.Linear(hidden, hidden)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(hidden, len(graph.categories))

    def forward(self, batch: Batch) -> Tensor:
        seen, counts = batch.prefixes()
        rows = pad_sequence([own.flip(0) for own in batch.tensor(seen).split(counts.tolist())], True, -1)
        visits = self.dropout(_sum_codes(batch, self.codes))[rows]
        alpha = self.visit_weight(self.visit_gru(visits)[0]).masked_fill(rows[..., None] < 0, -torch.inf).softmax(1)
        beta = self.feature_weight(self.feature_gru(visits)[0]).tanh()
        return self.output(self.dropout((alpha * beta * visits).sum(1)))


NETWORKS = {"linear": Linear, "GRU": Gru, "RETAIN": Retain, "GRAM": Gram}

"""Histories packed end to end, with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from wardwatch.models.gndp.graph import CodedVisit, Graph


@dataclass
class Batch:
    """N visits hold C codes. P predictions are asked for, each from one visit and those before it."""

    graph: Graph
    device: torch.device
    code_nodes: np.ndarray  # [C]
    code_visits: np.ndarray  # [C]
    labels: Tensor  # [N, categories], multi-hot
    days: np.ndarray  # [N]
    firsts: np.ndarray  # [N], the first visit of each visit's history
    asked: np.ndarray  # [P]

    @classmethod
    def pack(
        cls,
        graph: Graph,
        histories: Sequence[Sequence[CodedVisit]],
        device: torch.device,
        asked: Sequence[int] | None = None,
    ) -> "Batch":
        """`asked` says how many of each history's last visits to predict from: by default one."""
        visits = list(chain.from_iterable(histories))
        lengths = np.array([len(history) for history in histories])
        ends = lengths.cumsum()
        code_visits = np.repeat(np.arange(len(visits)), [len(visit.nodes) for visit in visits])
        code_nodes = np.fromiter(chain.from_iterable(visit.nodes for visit in visits), np.int64)
        labels = np.zeros((len(visits), len(graph.categories) + 1), np.float32)  # the last column takes the -1s
        labels[code_visits, np.fromiter(chain.from_iterable(visit.labels for visit in visits), np.int64)] = 1
        counts = np.ones_like(lengths) if asked is None else np.array(asked)
        days, firsts = np.array([visit.day for visit in visits]), np.repeat(ends - lengths, lengths)
        multi_hot = torch.from_numpy(labels[:, :-1]).to(device)
        return cls(graph, device, code_nodes, code_visits, multi_hot, days, firsts, ranges(ends - counts, counts))

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array).to(self.device)

    def active_cells(self) -> np.ndarray:
        """Sorted `visit * nodes + node`, for each visit's codes, their ancestors and the root."""
        size = len(self.graph)
        ancestors = self.code_visits[:, None] * size + self.graph.paths[self.code_nodes]
        cells = np.sort(np.concatenate([ancestors.ravel(), np.arange(len(self.days)) * size]))
        return cells[np.append(True, cells[1:] != cells[:-1])]

    def prefixes(self) -> tuple[np.ndarray, np.ndarray]:
        """The visits that each prediction may see, end to end and oldest first, and how many each has."""
        counts = self.asked - self.firsts[self.asked] + 1
        return ranges(self.firsts[self.asked], counts), counts


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.repeat(starts - offsets(counts), counts) + np.arange(counts.sum())


def offsets(counts: np.ndarray) -> np.ndarray:
    return counts.cumsum() - counts

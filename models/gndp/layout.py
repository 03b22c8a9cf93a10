"""Which cells, each one node at one visit, the units run over, and how they are joined in the tree and in time.

The paper's network has a cell for every node at every visit. The served one has only those that are active.
"""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from wardwatch.models.gndp.batch import Batch, offsets
from wardwatch.models.gndp.graph import ROOT_LEVEL

SUBSETS = 4


def edge_subsets(levels: np.ndarray, partitioned: bool) -> np.ndarray:
    """[subsets, nodes]: whether a subset holds the edge from a node to its parent.

    The paper's subset k spans levels k to k + 2. A code's own edge is in the first, however shallow its parent.
    """
    if not partitioned:
        return (levels < ROOT_LEVEL)[None]
    return np.stack([(levels == k) | (levels == k + 1) for k in range(SUBSETS)])


@dataclass
class Layout:
    nodes: Tensor  # [cells]
    members: list[Tensor]  # for each subset, its cells
    # One sparse matrix from all the subsets' members to the cells, row by row.
    columns: Tensor
    row_starts: Tensor
    norms: Tensor
    edges: Tensor  # which learned weight each entry takes
    taps: list[Tensor]  # for each other step of the temporal kernel, a cell's neighbour; `cells` when it has none
    pools: Tensor  # [cells], in order
    pool_starts: Tensor

    @classmethod
    def build(cls, batch: Batch, cells: np.ndarray, partitioned: bool, causal: bool) -> "Layout":
        """When `causal`, nothing flows back in time and each visit is pooled alone; otherwise each history is."""
        graph, count = batch.graph, len(cells)
        visits, nodes = np.divmod(cells, len(graph))
        parents = np.searchsorted(cells, cells - nodes + graph.parents[nodes])
        members, entries, taken = [], [], 0
        for subset, holds in enumerate(edge_subsets(graph.levels, partitioned)):
            children = np.flatnonzero(holds[nodes])
            above = parents[children]
            degrees = np.bincount(np.concatenate([children, above]), minlength=count)
            inside = np.flatnonzero(degrees)
            column = (degrees > 0).cumsum() - 1 + taken
            scale = (degrees.astype(np.float32) + 1) ** -0.5  # D^-1/2 (A + I) D^-1/2
            for kind, (rows, sources, owners) in enumerate(
                [(inside, inside, inside), (above, children, children), (children, above, children)]
            ):
                edges = (subset * 3 + kind) * len(graph) + nodes[owners]
                entries.append((rows, column[sources], scale[rows] * scale[sources], edges))
            members.append(batch.tensor(inside))
            taken += len(inside)
        rows, columns, norms, edges = map(np.concatenate, zip(*entries, strict=True))
        order = np.argsort(rows, kind="stable")
        pools = visits if causal else (batch.firsts == np.arange(len(batch.firsts))).cumsum()[visits] - 1
        return cls(
            batch.tensor(nodes),
            members,
            batch.tensor(columns[order]),
            batch.tensor(offsets(np.bincount(rows, minlength=count))),
            batch.tensor(norms[order]),
            batch.tensor(edges[order]),
            [batch.tensor(tap) for tap in _neighbours_in_time(batch.firsts[visits] * len(graph) + nodes, causal)],
            batch.tensor(pools),
            batch.tensor(offsets(np.bincount(pools))),
        )


def _neighbours_in_time(tracks: np.ndarray, causal: bool) -> list[np.ndarray]:
    """The previous cell, and the next one, of the same node in the same history."""
    order = np.argsort(tracks, kind="stable")
    linked = np.flatnonzero(tracks[order[1:]] == tracks[order[:-1]])
    earlier, later = order[linked], order[linked + 1]
    previous, following = np.full((2, len(tracks)), len(tracks))
    previous[later], following[earlier] = earlier, later
    return [previous] if causal else [previous, following]

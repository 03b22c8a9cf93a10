"""The paper's equations 1 to 5 as they are written, on a [subsets, nodes, nodes] adjacency tensor."""

import copy
from functools import partial

import torch


def densified(network, graph):
    """A copy of the paper's network whose graph convolution is a dense product."""
    network = copy.deepcopy(network)
    size, nodes, parents = len(graph), torch.arange(len(graph)), torch.from_numpy(graph.parents)
    levels = torch.from_numpy(graph.levels)
    for unit in network.units.units:
        matrices = []
        for subset, (loop, up, down) in enumerate(unit.edge_weights.detach().view(-1, 3, size)):
            child = nodes[((levels == subset) | (levels == subset + 1)) if network.partition else nodes > 0]
            adjacency, learned = torch.zeros(size, size), torch.diag(loop)
            adjacency[child, parents[child]] = adjacency[parents[child], child] = 1
            learned[parents[child], child], learned[child, parents[child]] = up[child], down[child]
            adjacency.diagonal().copy_(adjacency.any(1))
            scale = adjacency.sum(1).clamp(min=1) ** -0.5
            matrices.append(adjacency.mul_(learned).mul_(scale).mul_(scale[:, None]))
        unit.propagate = partial(_propagate, unit, matrices)
    return network


def _propagate(unit, matrices, x, layout):
    x = x.view(-1, len(matrices[0]), x.shape[1]).transpose(0, 1)  # [nodes, visits, channels]
    spread = sum(matrix @ widen(x).flatten(1) for matrix, widen in zip(matrices, unit.spatial, strict=True))
    return spread.view(*x.shape[:2], -1).transpose(0, 1).flatten(0, 1)

"""Shortest paths, for graphs, meshes and neighbour graphs alike. They run on the CPU."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array
from torch import Tensor

from ..factorize import Metric
from ..matrices import wide


def reduce_arcs(
    n: int, tails: NDArray, heads: NDArray, values: NDArray, how: np.ufunc, both_ways: bool = False
) -> csr_array:
    """A sparse matrix in which repeated arcs are combined by `how` and stored zeros survive."""
    if both_ways:
        tails, heads, values = np.r_[tails, heads], np.r_[heads, tails], np.r_[values, values]
    keys = tails.astype(np.int64) * n + heads
    order = np.argsort(keys)
    keys = keys[order]
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    keys, values = keys[firsts], how.reduceat(values[order], firsts)
    starts = np.searchsorted(keys, np.arange(n + 1) * n)
    return csr_array((values, (keys % n).astype(np.int32), starts.astype(np.int32)), shape=(n, n))


def shortest_paths(name: str, lengths: csr_array, directed: bool, device: torch.device) -> Metric:
    """An undirected graph must list each edge both ways."""

    def rows(arcs: csr_array, index: Tensor) -> Tensor:
        distances = csgraph.dijkstra(arcs, directed=True, indices=index.cpu().numpy())
        return torch.from_numpy(distances).to(device, wide(device))

    def first() -> int:
        part = csgraph.connected_components(lengths, directed=False)[1]
        reach = lengths @ (lengths @ lengths.sum(1))
        return int(np.where(part == np.bincount(part).argmax(), reach, -1).argmax())

    n = lengths.shape[0]
    cols = partial(rows, lengths.T.tocsr()) if directed else None
    return Metric(name, n, partial(rows, lengths), first, n + lengths.nnz, cols)

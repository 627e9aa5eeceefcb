"""Shortest paths, for graphs, meshes and neighbour graphs alike. They run on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array
from torch import Tensor

from .. import _kernels
from ..factorize import Metric
from ..linalg.matrices import wide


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


def shortest_paths(
    name: str,
    n: int,
    arcs: int,
    lengths: Callable[[], csr_array],
    directed: bool,
    device: torch.device,
) -> Metric:
    """`lengths` is called on first use. An undirected graph must list each edge both ways."""
    forth = cache(lengths)
    back = cache(lambda: forth().T.tocsr())

    def rows(graph: Callable[[], csr_array], index: Tensor) -> Tensor:
        distances = _kernels.path_lengths(graph(), index.cpu().numpy())
        return torch.from_numpy(distances).to(device, wide(device))

    def first() -> int:
        part = csgraph.connected_components(forth(), directed=False)[1]
        reach = forth() @ (forth() @ forth().sum(1))
        return int(np.where(part == np.bincount(part).argmax(), reach, -1).argmax())

    cols = partial(rows, back) if directed else None

    def recipe() -> Callable[[], Metric]:
        return partial(shortest_paths, name, n, arcs, forth().copy, directed, torch.device("cpu"))

    return Metric(name, n, partial(rows, forth), first, n + arcs, cols, recipe=recipe)

"""What a node's surroundings look like, in units of the noise that lost edges would cause."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.sparse import csr_array, triu

from ..._kernels import colours
from ..._threads import in_parallel

WIDTH = 16  # of a signature: one cache line
BINS = 6  # quantiles against which neighbours are counted
WALKS = 5  # the longest that are counted
NEAR = 4 + BINS  # columns that see only a node and its neighbours
SAMPLE = 50_000  # nodes from which the noise is estimated
THINNING = 0.95  # the share of edges assumed to survive, at most


def _walks(adjacency: csr_array) -> NDArray:
    """Walks of each length from each node, without those that turn straight back."""
    degree = np.diff(adjacency.indptr).astype(float)
    counts = [degree, adjacency @ degree - degree]
    while len(counts) < WALKS:
        counts.append(adjacency @ counts[-1] - (degree - 1) * counts[-2])
    return np.stack(counts, 1).clip(min=0)


def _describe(adjacency: csr_array, walks: NDArray, steps: NDArray) -> NDArray:
    """Triangles, walks, and how many nodes one and two hops away have more walks than each step.

    Roots even out the noise of small and large counts. The first NEAR columns are the nearest.
    """
    degree = walks[:, :1].astype(np.float32)
    closed = colours.triangles(
        adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int32)
    )
    above = (walks[:, :2, None] > steps).reshape(len(walks), -1).astype(np.float32)
    first = adjacency @ above
    second = (adjacency @ first[:, :BINS] - degree * above[:, :BINS]).clip(0)
    walks = walks ** (0.5 / np.arange(1, WALKS + 1) ** 0.5)
    columns = closed ** [0.35, 0.25], walks[:, :2], np.sqrt(first), np.sqrt(second), walks[:, 2:]
    return np.hstack(columns, dtype=np.float32)


def _steps(adjacency: csr_array, walks: NDArray) -> NDArray:
    ends = adjacency.indices[:: adjacency.nnz // SAMPLE + 1] if adjacency.nnz else [0]
    return np.quantile(walks[ends, :2], (np.arange(BINS) + 0.5) / BINS, axis=0).T


def signatures(
    whole: csr_array, other: csr_array, keep: float | None, rng: Generator
) -> list[NDArray]:
    """For a graph, and one that has about `keep` of its edges or, if None, is a region of it.

    Thinning the first at random shows how its descriptions map to the second's, and how far
    they stray. Signatures are the directions in which nodes differ most beyond that noise.
    """
    upper = triu(whole, format="csr")
    upper.data = (rng.random(upper.nnz) < min(keep or 1, THINNING)).astype(np.float32)
    graphs = whole, (upper + upper.T).tocsr(), other
    walks = in_parallel(_walks, graphs, whole.nnz)
    steps = _steps(whole, walks[0])
    thinned = steps if keep is None else _steps(graphs[1], walks[1])
    columns = slice(NEAR if keep is None else None)  # further out, a region's rim interferes
    views = list(zip(graphs, walks, (steps, thinned, thinned)))
    full, thin, given = in_parallel(lambda view: _describe(*view)[:, columns], views, whole.nnz)
    sample = np.flatnonzero(walks[0][:, 0]) if whole.nnz else np.arange(1)
    x, y = (t[sample[:: len(sample) // SAMPLE + 1]].astype(float) for t in (full, thin))
    centre, shifted = x.mean(0), (x if keep is None else y).mean(0)
    x, y = x - centre, y - shifted
    scale = (y.std(0) + 1e-3) / (x.std(0) + 1e-3) if keep else np.ones(len(centre))
    noise = (x * scale - y).T @ (x * scale - y) / len(x)
    noise += np.diag(0.05 * noise.diagonal() + 1e-3)
    whiten = np.linalg.inv(np.linalg.cholesky(noise)).T
    frame = whiten @ np.linalg.eigh((y @ whiten).T @ (y @ whiten))[1][:, -WIDTH:] / WIDTH**0.5
    return [
        (t - mean.astype(np.float32)) @ turn.astype(np.float32)
        for t, mean, turn in ((full, centre, scale[:, None] * frame), (given, shifted, frame))
    ]

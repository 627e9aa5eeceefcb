"""Pairs of networks with a known map, as sparse adjacency matrices."""

import numpy as np
from scipy.sparse import csr_array, triu
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import Delaunay


def adjacency(edges, n):
    edges = edges[edges[:, 0] != edges[:, 1]]
    matrix = csr_array((np.ones(2 * len(edges)), np.r_[edges, edges[:, ::-1]].T), (n, n))
    matrix.data[:] = 1
    return matrix


def edges_of(matrix):
    return np.transpose(triu(matrix).nonzero())


def load(path, n=None):
    edges = np.loadtxt(path, int)
    if n is None:
        edges = np.unique(edges, return_inverse=True)[1].reshape(-1, 2)
    return adjacency(edges, n or edges.max() + 1)


def road(n, degree, rng):
    """A planar network: the spanning tree of random points, and some more short edges."""
    points = rng.random((n, 2))
    triangles = Delaunay(points).simplices
    edges = edges_of(adjacency(np.c_[triangles.ravel(), np.roll(triangles, 1, 1).ravel()], n))
    lengths = np.linalg.norm(points[edges[:, 0]] - points[edges[:, 1]], axis=1)
    tree = minimum_spanning_tree(csr_array((lengths, edges.T), (n, n)))
    order = np.argsort(lengths * rng.lognormal(0, 1, len(edges)) + 9 * (tree[tuple(edges.T)] > 0))
    return adjacency(
        np.r_[np.transpose(tree.nonzero()), edges[order[: int(n * (degree / 2 - 1))]]], n
    )


def random(n, degree, rng):
    return adjacency(rng.integers(n, size=(n * degree // 2, 2)), n)


def perturbed(matrix, change, rng):
    """With a share of the edges dropped (if negative) or added at random."""
    edges, n = rng.permutation(edges_of(matrix)), matrix.shape[0]
    count = round(abs(change) * len(edges))
    return adjacency(
        edges[count:] if change < 0 else np.r_[edges, rng.integers(n, size=(count, 2))], n
    )


def shuffled(matrix, rng):
    """A renumbered copy, and each node's new number."""
    truth = rng.permutation(matrix.shape[0])
    return adjacency(truth[edges_of(matrix)], len(truth)), truth


def conserved(A, B, indices):
    edges = indices[edges_of(A)]
    edges = edges[(edges >= 0).all(1)]
    return int(B[edges[:, 0], edges[:, 1]].sum())

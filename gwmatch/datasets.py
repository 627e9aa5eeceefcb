"""Generated pairs with a known answer, for the demo, the examples and the tests."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

__all__ = ["Pair", "cloud_pair", "graph_pair", "mesh_pair"]


class Pair(NamedTuple):
    """Two inputs with a known answer.

    Attributes:
        source: The first.
        target: The second: renumbered, and rotated if it has coordinates.
        truth: For each source point, its partner's position in the target.

    Example:
        >>> source, target, truth = gw.datasets.cloud_pair(100)
    """

    source: Any
    target: Any
    truth: NDArray


def graph_pair(n: int = 400, dropped: float = 0.05, seed: int = 0) -> Pair:
    """A clustered, heavy-tailed network, and a copy that has lost some of its edges.

    Args:
        n: The nodes.
        dropped: The share of edges that the copy lacks.
        seed: Of all that is random.

    Returns:
        A `Pair` of networkx graphs.

    Example:
        >>> len(gw.datasets.graph_pair(50).target)
        50
    """
    import networkx as nx

    rng = np.random.default_rng(seed)
    source, truth = nx.powerlaw_cluster_graph(n, 4, 0.5, seed=seed), rng.permutation(n)
    edges, target = rng.permutation(list(source.edges)), nx.empty_graph(n)
    target.add_edges_from(truth[edges[round(dropped * len(edges)) :]].tolist())
    return Pair(source, target, truth)


def cloud_pair(n: int = 20_000, noise: float = 1e-4, seed: int = 0) -> Pair:
    """Points on a shell, and a noisy copy in 5 dimensions and other units.

    Args:
        n: The points.
        noise: Its standard deviation, where the shell is about 3 wide.
        seed: Of all that is random.

    Returns:
        A `Pair` of arrays.

    Example:
        >>> gw.datasets.cloud_pair(100).target.shape
        (100, 5)
    """
    rng = np.random.default_rng(seed)
    turn, around = 4 * np.pi * rng.random(n) ** 0.4, 2 * np.pi * rng.random(n)
    size = np.exp(0.13 * (turn - 4 * np.pi))
    radius = size * (1 + 0.45 * np.cos(around))
    height = size * (0.45 * np.sin(around) - 1.5)
    source = np.stack([radius * np.cos(turn), radius * np.sin(turn), height], 1)
    truth, target = rng.permutation(n), np.empty((n, 5))
    target[truth] = 25 * (source @ _rotation(rng, 5)[:3] + noise * rng.normal(size=(n, 5)))
    return Pair(source, target, truth)


def mesh_pair(subdivisions: int = 4, seed: int = 0) -> Pair:
    """A creature with five unequal limbs, and a copy that bends them.

    Args:
        subdivisions: Each one more gives four times the vertices.
        seed: Of the copy's numbering and pose.

    Returns:
        A `Pair` of trimesh meshes.

    Example:
        >>> len(gw.datasets.mesh_pair(3).source.vertices)
        642
    """
    import trimesh

    rng, sphere = np.random.default_rng(seed), trimesh.creation.icosphere(subdivisions)
    unit, faces = np.array(sphere.vertices), np.array(sphere.faces)
    angles, tilts = np.array([0, 1.1, 2.5, 3.6, 5.0]), np.array([0.3, -0.3, 0.1, 0.45, -0.2])
    limbs = np.stack([np.cos(angles), np.sin(angles), tilts], 1)
    limbs /= np.linalg.norm(limbs, axis=1, keepdims=True)
    reach = np.exp(22 * (unit @ limbs.T - 1)) * [2.6, 1.2, 2.0, 0.8, 1.6]
    rest = unit * [1, 1, 0.8] + reach @ limbs
    bent = rest.copy()
    for limb, out, curl in zip(limbs, reach.T, [0.45, -0.6, -0.5, 0.6, 0.55]):
        side, angle = np.cross(limb, [0, 0, 1]), curl * out
        side /= np.linalg.norm(side)
        arm = 1 / curl - unit @ side  # from the centre of the arc that the limb curls along
        bent += np.outer(arm * np.sin(angle) - out, limb) + np.outer(
            arm * (1 - np.cos(angle)), side
        )
    truth, moved = rng.permutation(len(rest)), np.empty_like(bent)
    moved[truth] = bent @ _rotation(rng, 3)
    source = trimesh.Trimesh(rest, faces, process=False)
    return Pair(source, trimesh.Trimesh(moved, truth[faces], process=False), truth)


def _rotation(rng: np.random.Generator, dim: int) -> NDArray:
    q = np.linalg.qr(rng.normal(size=(dim, dim)))[0]
    q[:, 0] *= np.linalg.det(q)
    return q

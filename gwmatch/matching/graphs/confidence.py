"""How likely each pair of a map is to be the true one."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from ..._kernels import alignment, colours
from .networks import Networks

# Log odds that a stretch of the map is right, set by logistic fits on networks with known maps.
FAULTLESS = 3.8
PER_FAULT = -24.0  # times the share of nearby edges that are not conserved
PER_RESEMBLANCE = 0.15  # times the signatures' evidence nearby, beyond its median
PER_REACH = 0.6  # times the log size of the piece that conserved edges join, up to REACH
REACH = 300
PER_LOOSE = -0.22  # times a node's clustering and its number of interchangeable neighbours
FEATURES = 10.0  # the most that features add


def confidence(networks: Networks, image: NDArray) -> NDArray:
    """One in the number of partners that fit as well, times the trust in the map around it."""
    pair, symmetry, rng = networks.pair, networks.symmetry, np.random.default_rng(0)
    if networks.exact and not len(pair.g.listed[2]):
        return 1 / symmetry.twins(image)
    g, h, odds, movable = pair.g, pair.h, pair.odds, pair.anchors < 0
    rivalry = alignment.swap(g, h, image.copy(), np.flatnonzero(movable), movable, odds)[1]
    kept = pair.agreements(image)
    kept.data = (kept.data > 0).astype(np.float32)
    kept.eliminate_zeros()
    degree, conserved = np.diff(g.starts), np.diff(kept.indptr)

    def nearby(values: NDArray, hops: int) -> NDArray:
        for _ in range(hops):
            values = (values + kept @ values) / (1 + conserved)
        return values

    nodes = np.arange(len(image))
    resemblance, misfit = alignment.evidence(g, nodes, h, image, odds)
    part = connected_components(kept, directed=False)[1]
    sizes = np.bincount(part).clip(max=REACH)
    trust = FAULTLESS + PER_FAULT * nearby(1 - (conserved + 1e-9) / (degree + 1e-9), 20)
    trust += PER_RESEMBLANCE * nearby(
        resemblance - np.median(resemblance[: g.size]), 3
    ) + PER_REACH * np.log(sizes[part] / sizes.max())
    by_chance = alignment.evidence(g, nodes, h, rng.permutation(image), odds)[1].mean()
    trust += nearby(np.clip(by_chance / 2 - misfit, -FEATURES, FEATURES), 1)
    alternatives = np.maximum(1 + rivalry, symmetry.twins(image))
    # In a near-clique with many interchangeable members, longer chains of trades cost nothing.
    clustering = colours.triangles(g.starts, g.heads)[:, 0] / np.maximum(degree**2.0, 1)
    trust += PER_LOOSE * clustering * (pair.links[0] @ (alternatives > 1.1))
    return np.where(movable, 1 / (1 + np.exp(-trust)) / alternatives, 1.0)

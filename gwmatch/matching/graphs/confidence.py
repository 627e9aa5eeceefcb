"""How likely each pair of a map is to be the true one."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ... import sizes
from ..._kernels import alignment
from .growth import complete
from .networks import Networks

BALLOTS = 4, 1  # for each node: in a small graph, and in a large one


def confidence(networks: Networks, image: NDArray) -> NDArray:
    """Half of the map is grown again from the other half, a few times, and those maps vote.

    Growth breaks a tie the same way each time, so the vote is shared among partners that tie.
    """
    pair, twins = networks.pair, networks.symmetry.twins(image)
    if networks.exact and not len(pair.g.listed[2]):
        return 1 / twins
    movable, rng = pair.anchors < 0, np.random.default_rng(0)
    nodes = np.flatnonzero(movable)
    rivalry = alignment.swap(pair.g, pair.h, image.copy(), nodes, movable, pair.odds)[1]
    ballots, votes = BALLOTS[len(pair) > sizes.BRUTE_FORCE], np.zeros(len(pair))
    for _ in range(ballots):
        half = rng.random(len(pair)) < 0.5
        for freed in (movable & half, movable & ~half):
            votes += freed & (complete(pair, np.where(freed, -1, image)) == image)
    return np.where(movable, votes / ballots / np.maximum(1 + rivalry, twins), 1.0)

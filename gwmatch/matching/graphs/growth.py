"""Whole maps from nothing, or from a part: growth along the edges, then trades."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from ..._kernels import alignment
from .pair import Pair, inverse

FIRST_POOL = 600  # nodes on each side among which the first seeds are sought
POOL = 2000  # the same for what growth has not reached, and for a region in a larger graph
UNEQUAL = 0.05  # a graph smaller by this share may be a region of the other
HUBS, PINS = 20, 8  # a restart tries so many pins among so many hubs


def complete(pair: Pair, image: NDArray, pool: int = FIRST_POOL) -> NDArray:
    """Grow a partial map into a permutation, seeding among the most unusual free nodes."""
    while True:
        free = []
        for net, partner in ((pair.g, image), (pair.h, inverse(image))):
            nodes = np.flatnonzero(partner[: net.size] < 0)
            rarity = np.square(net.signatures[nodes]).sum(1) * (np.diff(net.starts)[nodes] > 0)
            rarity = rarity + 1e-3 * np.log1p(np.square(net.features[nodes]).sum(1))
            free.append(nodes[np.argsort(-rarity, kind="stable")[:pool]].astype(np.int32))
        if not (len(free[0]) and len(free[1])):
            return filled(image)
        image, pool = alignment.grow(pair.g, pair.h, image, free[0], free[1], pair.odds), POOL


def filled(image: NDArray) -> NDArray:
    """Give the nodes without a partner the partners that are left."""
    image = image.copy()
    image[image < 0] = np.flatnonzero(inverse(image) < 0)
    return image


def climb(pair: Pair, image: NDArray, nodes: NDArray, passes: int = 5) -> None:
    """Make, in place, the trades that gain at some nodes, and those that these open up."""
    movable = pair.anchors < 0
    for _ in range(passes):
        before = image.copy()
        if not alignment.swap(pair.g, pair.h, image, nodes, movable, pair.odds)[0]:
            break
        moved = image != before
        nodes = np.flatnonzero((moved | (pair.links[0] @ moved > 0)) & movable)


def first_map(pair: Pair, rng: Generator) -> tuple[Pair, NDArray]:
    """Between unequal sizes, grow under both readings of the smaller graph, and keep the better."""
    tried = [(pair, complete(pair, pair.anchors))]
    if abs(pair.g.size - pair.h.size) > UNEQUAL * len(pair):
        region = pair.as_region(rng)
        tried.append((region, complete(region, pair.anchors, POOL)))
    faults = [pair.faults(image) for _, image in tried]
    best = int(np.argmin([fault.sum() for fault in faults]))
    pair, image = tried[best]
    # A node that conserves all its edges can still gain on weights or features.
    described = len(pair.g.arcs) + pair.g.features.size + len(pair.g.listed[2])
    open_to_gain = (faults[best] > 0) | bool(described)
    climb(pair, image, np.flatnonzero(open_to_gain & (pair.anchors < 0)))
    return pair, image


def anchored(pair: Pair, guess: NDArray) -> NDArray:
    """A rough, partial map as a permutation that keeps the anchors."""
    guess = np.pad(guess, (0, len(pair) - len(guess)), constant_values=-1)
    guess[np.isin(guess, pair.anchors)] = -1
    return filled(np.where(pair.anchors >= 0, pair.anchors, guess))


def regrown(pair: Pair, image: NDArray) -> NDArray:
    """Keep the pairs of a map that conserve their edges, and grow the rest again."""
    return complete(pair, np.where((pair.anchors >= 0) | (pair.faults(image) == 0), image, -1))


def restart(pair: Pair, rng: Generator) -> NDArray:
    """The best of several maps, each grown from a hub pinned to one of its lookalikes."""
    g, h = pair.g, pair.h
    hubs = np.argsort(-np.diff(g.starts[: g.size + 1]))[:HUBS]
    ranked = np.argsort(-alignment.likeness(g, hubs, h, np.arange(h.size), pair.odds))
    tried = []
    for k in rng.integers(len(hubs), size=PINS):
        pinned = np.full(len(pair), -1)
        pinned[hubs[k]] = ranked[k, min(rng.geometric(0.5), h.size) - 1]
        tried.append(complete(pair, pinned, 1))
    return min(tried, key=lambda image: pair.faults(image).sum())

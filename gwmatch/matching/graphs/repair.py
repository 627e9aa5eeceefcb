"""Mend a map: free the nodes around its faults, solve them again, and keep what is no worse."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from ... import sizes
from ..._iterate import Step
from ..._kernels import alignment
from .growth import climb, complete, filled, restart
from .pair import Pair, inverse

HOPS = 5  # rounds free 0 to 4 hops around the faults, in turn
FAN_OUT = 6  # a node of higher degree passes the freeing on less often
LOOKALIKES = 16  # faulty nodes whose lookalikes are freed too, every other round
PATCH, PATCHES = 400, 3  # nodes in one dense problem, and such problems in a round
TINY = 12  # fewer free nodes are regrown faster than the dense solver starts
LOST = 0.1  # the share of faults from which growth starts again
PATIENCE = 6  # rounds over which the gain is judged; twice as many once faults are FEW
FEW = 0.02
STUCK = 5  # in a small graph, this many faults point to a misplaced module and earn more rounds

# From two square adjacency matrices and a reward for each pair, to each row's partner or -1.
DenseSolver = Callable[[csr_array, csr_array, NDArray], NDArray]


def mend(pair: Pair, image: NDArray, solver: DenseSolver, rng: Generator) -> Iterator[Step[None]]:
    """Improve the map in place. The loss is the number of edges that it fails to conserve."""
    movable, edges, history = pair.anchors < 0, len(pair.g.heads) / 2, []
    may_solve_whole = len(pair) <= sizes.WHOLE_GRAPH
    may_restart = len(pair) <= sizes.RESTARTED_GRAPH and movable.all()
    for turn in count():
        faults = pair.faults(image)
        history.append(float(faults.sum()) / 2)
        patience = PATIENCE * (2 if history[-1] < FEW * edges else 1)
        if len(pair) <= sizes.WHOLE_GRAPH and STUCK <= history[-1] < FEW * edges:
            patience *= 3
        pending = history[-patience - 1] - history[-1] if turn >= patience else np.inf
        yield Step(None, torch.tensor(history[-1]), pending)
        if not faults[movable].any():
            return
        marked = _with_lookalikes(pair, image, faults > 0, rng) if turn % 2 else faults > 0
        free = _around(pair, image, marked, turn % HOPS, rng) & movable
        nodes = np.flatnonzero(free)
        if turn % 3 == 1 and may_restart and history[-1] > LOST * edges:
            other = restart(pair, rng)
        elif turn % 3 < 2 or len(nodes) <= TINY:
            other = complete(_shaken(pair, rng), np.where(free, -1, image))
        elif may_solve_whole and len(nodes) > len(pair) / 2:  # too little is right to build on
            nodes, may_solve_whole = np.flatnonzero(movable), False
            other = solve_part(pair, image, nodes, solver)
        else:
            other = image
            for patch in _patches(pair, image, nodes, rng):
                other = solve_part(pair, other, patch, solver)
        climb(pair, other, nodes)
        splice(pair, image, other)


def splice(pair: Pair, image: NDArray, other: NDArray) -> None:
    """Take over, in place, each independent part of the other map that is no worse.

    Nodes belong to one part if they hand on partners, or share an edge that either map conserves.
    """
    changed = np.flatnonzero(image != other)
    if not len(changed):
        return
    local = np.zeros(len(image), np.int64)
    local[changed] = rows = np.arange(len(changed))
    ties = csr_array((rows + 1.0, (rows, local[inverse(image)[other[changed]]])), (len(rows),) * 2)
    inner = pair.links[0][changed][:, changed]
    for partners in (image[changed], other[changed]):
        ties = ties + inner * pair.links[1][partners][:, partners]
    part = connected_components(ties, directed=False)[1]
    ends = np.r_[0, np.bincount(part).cumsum()]
    nodes, inside = changed[part.argsort()], np.zeros(len(image), bool)
    alignment.splice(pair.g, pair.h, image, other.copy(), nodes, ends, pair.odds, inside)


def _shaken(pair: Pair, rng: Generator) -> Pair:
    """Growth is deterministic, so each round weighs the evidence a little differently."""
    signature, doubt = pair.odds.signature * rng.uniform(0.2, 1.5), rng.uniform(-3, 3)
    return replace(pair, odds=pair.odds._replace(signature=signature, doubt=doubt))


def _around(pair: Pair, image: NDArray, marked: NDArray, hops: int, rng: Generator) -> NDArray:
    """Spread marks along either graph's edges."""
    degrees = np.maximum(np.diff(pair.g.starts), np.diff(pair.h.starts)[image])
    for _ in range(hops):
        there = np.zeros(len(image), np.float32)
        passing = marked & (rng.random(len(image)) * degrees < FAN_OUT)
        there[image] = here = passing.astype(np.float32)
        marked = marked | (pair.links[0] @ here + (pair.links[1] @ there)[image] > 0)
    return marked


def _with_lookalikes(pair: Pair, image: NDArray, marked: NDArray, rng: Generator) -> NDArray:
    """Add the holders of partners that suit some marked nodes, which may sit there by mistake."""
    some = rng.permutation(np.flatnonzero(marked))[:LOOKALIKES]
    marked[alignment.likeness(pair.g, some, pair.h, image, pair.odds).argpartition(-2)[:, -2:]] = 1
    return marked


def _patches(pair: Pair, image: NDArray, nodes: NDArray, rng: Generator) -> list[NDArray]:
    """A few connected stretches of the nodes, each small enough for the dense solver."""
    if len(nodes) <= 2 * PATCH:
        return [nodes]
    partners = image[nodes]
    both = pair.links[0][nodes][:, nodes] + pair.links[1][partners][:, partners]
    order = np.roll(nodes[reverse_cuthill_mckee(both, symmetric_mode=True)], rng.integers(PATCH))
    pieces = np.array_split(order, len(nodes) // PATCH)
    return [pieces[k] for k in rng.permutation(len(pieces))[:PATCHES]]


def solve_part(pair: Pair, image: NDArray, free: NDArray, solver: DenseSolver) -> NDArray:
    """Some nodes and their partners as a dense problem, with the rest of the map held fixed."""
    (A, B), partners = pair.strengths, image[free]
    held = np.delete(np.arange(len(image)), free)
    reward = (A[free][:, held] @ B[partners][:, image[held]].T).toarray()
    if pair.directed:
        reward = (reward + (A[:, free][held].T @ B[:, partners][image[held]]).toarray()) / 2
    reward += alignment.likeness(pair.g, free, pair.h, partners, pair.odds)
    other = image.copy()
    other[free] = partners[filled(solver(A[free][:, free], B[partners][:, partners], reward))]
    return other

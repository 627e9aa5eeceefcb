"""From a coarse shell bent into place, to a plan and a map between the user's vertices."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Generator

from ...gromov.refine import assign
from ...linalg.matrices import Sparse
from ...ot.core.candidates import candidates
from ...ot.core.marginals import Rule
from ...space import Space
from .arap import Fit, Side, walk
from .levels import Levels

FAINT = 0.02  # a neighbour of the partner with a smaller share than this gets none
DOUBT = 0.02  # a round trip that misses by this share of the root of the area halves confidence


class Placed(NamedTuple):
    """One side's fine nodes, where both sides lie on one another."""

    points: NDArray
    partner: NDArray
    gaps: NDArray  # squared
    share: float


def settle(
    levels: list[Levels], sides: list[Side], fit: Fit, anchors: list[NDArray]
) -> list[Placed]:
    """Each fine node moves with its coarse one, and then finds its own partner."""
    x, y = (side.surface for side in levels)
    (_, seeds_x, cell_x), (_, seeds_y, cell_y) = x.coarse, y.coarse
    offsets = sides[0].scale * (x.fine.points - x.fine.points[seeds_x[cell_x]])
    moved = fit.moved[cell_x] + np.einsum("ipq,iq->ip", fit.turns[cell_x], offsets)
    points = moved, sides[1].scale * y.fine.points
    links = [side.fine.links if side.large else side.fine.paths for side in (x, y)]
    found = walk(*points, links, [seeds_y[fit.forth[cell_x]], seeds_x[fit.back[cell_y]]])
    tails, heads = x.node[anchors[0]], y.node[anchors[1]]
    (forth, gaps), (back, misses) = found
    forth[tails], back[heads], gaps[tails], misses[heads] = heads, tails, 0, 0
    return [Placed(p, j, gap, side.share) for p, (j, gap), side in zip(points, found, sides)]


def _matched(side: Levels, placed: Placed) -> NDArray:
    """The weights of the vertices that are close enough to have a partner, summing to 1."""
    if placed.share >= 1:
        return side.weights
    gaps = placed.gaps[side.surface.node[side.support]]
    gaps = torch.from_numpy(gaps.argsort(stable=True).argsort() * -100.0)
    weights, full = torch.from_numpy(side.weights[side.support]), np.zeros_like(side.weights)
    kept = Rule(0.0, 1 / placed.share).marginal(gaps, weights, 1.0)
    full[side.support] = kept * (kept > 1e-9 * weights)
    return full


def plan(levels: list[Levels], placed: list[Placed], reverse: bool) -> Sparse:
    """Each vertex spreads its weight around its partner, by inverse distance.

    Vertices of the other side are given a trace of mass by their own partners, so that values
    can be pushed to all of them. With `reverse`, the target's weights are the ones kept.
    """
    (x, y), (here, there) = (levels[::-1], placed[::-1]) if reverse else (levels, placed)
    weights = _matched(x, here)
    rows = np.flatnonzero(weights)
    nodes = x.surface.node[rows]
    partners, rings = here.partner[nodes], y.surface.fine.links[here.partner[nodes]]
    owner = np.repeat(np.arange(len(rows)), np.diff(rings.indptr))
    sides = here.points.astype(np.float32)[nodes].take(owner, 0)
    sides -= there.points.astype(np.float32).take(rings.indices, 0)
    shares = (here.gaps[nodes][owner] / (np.einsum("ek,ek->e", sides, sides) + 1e-30)).clip(
        0, 1
    ) ** 2
    near, cols = shares > FAINT, np.flatnonzero(_matched(y, there))
    tails = np.r_[rows, rows[owner[near]], x.vertex[there.partner[y.surface.node[cols]]]]
    heads = np.r_[y.vertex[partners], y.vertex[rings.indices[near]], cols]
    shares = np.r_[np.ones(len(rows)), shares[near], np.full(len(cols), 1e-4)]
    mass = shares * weights[tails] / np.bincount(tails, shares)[tails]
    ends = (heads, tails) if reverse else (tails, heads)
    entries = csr_array((mass, ends), (len(levels[0].weights), len(levels[1].weights)))
    entries.eliminate_zeros()
    return Sparse.from_scipy(entries)


def point_map(
    levels: list[Levels], placed: list[Placed], one_to_one: bool, rng: Generator
) -> tuple[NDArray, NDArray]:
    """Each source vertex's partner or -1, and how surely the way back returns to it."""
    (x, y), (here, there) = levels, placed
    indices = y.vertex[here.partner[x.surface.node]]
    matched = _matched(x, here) > x.weights / 2
    if one_to_one:
        rows, cols = np.flatnonzero(matched), np.flatnonzero(_matched(y, there))
        u, v = (
            torch.from_numpy(side.points[level.surface.node[k]])
            for side, level, k in zip(placed, levels, (rows, cols))
        )
        a, b = (torch.full((len(t),), 1 / len(t), dtype=t.dtype) for t in (u, v))
        indices[rows] = np.r_[cols, -1][assign(candidates(u, a, v, b, rng)).numpy()]
    indices[~matched] = -1
    trip = here.points[there.partner[y.surface.node[indices]]] - here.points[x.surface.node]
    allowed = DOUBT**2 + 1 / len(there.points)
    doubt = (np.square(trip).sum(1) + here.gaps[x.surface.node]) / allowed
    return indices, (indices >= 0) / (1 + doubt**2)


def on_target(target: Space, levels: list[Levels], here: Placed, there: Placed) -> NDArray:
    """The source's vertices, in the coordinates that the user gave the target."""
    x, y = (side.surface for side in levels)
    assert target.points is not None
    origin = target.points[y.vertex[0]].cpu().numpy() - y.unit * y.fine.points[0]
    scale = np.ptp(y.fine.points) / np.ptp(there.points)
    return origin + y.unit * scale * here.points[x.node]

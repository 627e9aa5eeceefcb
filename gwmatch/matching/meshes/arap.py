"""Bend one surface onto another, as rigidly as possible (Sorkine, Alexa 2007).

Bending changes geodesic distances by several per cent, but hardly changes the shape of a small
patch. So the last steps alternate between finding each node's nearest partner, and moving the
source towards those partners while every patch only turns.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array

from ..._iterate import Step
from ..._kernels import rigid
from ..._threads import in_parallel
from ...adapters.shell import Shell, factorized, laplacian

PULL = 2500.0  # of the partners against the springs; its inverse root is the length that bends
PART_PULL = 800.0  # a part has fewer tips to hold it in place, and must keep its own shape
STIFF = 0.2  # the share of that pull in the first steps
BULGE = 0.05  # how far apart the two sides of a thin limb count as being
TURN_REACH = 1e-3  # the share of the area that sets a node's rotation
MOMENTUM = 0.85
PIN = 10.0  # the stiffness of an anchor, where an edge has about 1


class Side(NamedTuple):
    shell: Shell
    outward: NDArray
    rim: NDArray  # whether each node is on an open border
    scale: float  # to the unit that both sides share; negative to mirror it
    share: float  # of its area, how much has a partner

    @property
    def points(self) -> NDArray:
        return self.scale * self.shell.points

    @property
    def normals(self) -> NDArray:
        """As long as sets the two sides of a thin limb apart."""
        return np.copysign(BULGE, self.scale) * self.outward


class Fit(NamedTuple):
    moved: NDArray  # the source's nodes, on the target
    turns: NDArray  # the rotation at each
    forth: NDArray  # each source node's partner
    back: NDArray  # each target node's


def walk(x: NDArray, y: NDArray, links: list[csr_array], maps: list[NDArray]) -> list:
    """Nearer partners for both sides, each with their squared gaps."""
    points = [np.ascontiguousarray(side, np.float32) for side in (x, y)]
    around = [(side.indptr.astype(np.uint32), side.indices.astype(np.uint32)) for side in links]

    def search(k: int) -> tuple[NDArray, NDArray]:
        return rigid.walk(points[k], points[1 - k], around[k], around[1 - k], maps[k])

    return in_parallel(search, (0, 1), 20 * (x.size + y.size))


def _averaging(shell: Shell) -> csr_array:
    rings = (shell.links != 0) + diags_array(np.ones(len(shell)))
    return csr_array(diags_array(1 / rings.sum(1)) @ rings)


def _smoothed(average: csr_array, values: NDArray, reach: float) -> NDArray:
    for _ in range(ceil(reach * len(values))):
        values = average @ values
    return values


def _pulling(side: Side, gaps: NDArray, beyond: NDArray) -> NDArray:
    """The areas of the nodes that have a partner: close by, and not `beyond` the other's border."""
    areas = side.shell.areas
    if side.share >= 1:
        return areas
    order = gaps.argsort()
    limit = gaps[order[np.searchsorted(areas[order].cumsum(), 0.95 * side.share)]]
    return areas * ((gaps <= limit) & ~beyond) / side.share


class Arap:
    """What all attempts to bend x onto y share."""

    def __init__(self, x: Side, y: Side, anchors: list[NDArray]) -> None:
        self.x, self.y, self.anchors = x, y, anchors
        springs = x.shell.springs.copy()
        springs.data = springs.data.clip(0.05)
        self.arcs = springs.indptr.astype(np.uint32), springs.indices.astype(np.uint32)
        sides = x.points.repeat(np.diff(springs.indptr), 0) - x.points[springs.indices]
        self.pulls = sides * springs.data[:, None]
        self.average = _averaging(x.shell)
        self.there = np.c_[y.points, y.normals].astype(np.float32)
        self.pins = PIN * np.bincount(anchors[0], minlength=len(x.shell))
        full = (PULL if x.share == y.share == 1 else PART_PULL) * x.shell.areas
        self.holds = [full, STIFF * full]
        systems = [laplacian(springs) + diags_array(hold + self.pins) for hold in self.holds]
        self.solvers = in_parallel(factorized, systems, 1000 * len(full))

    def nearer(self, moved: NDArray, turns: NDArray, maps: list[NDArray]) -> list:
        """Partners that are close, and face the same way."""
        here = np.c_[moved, np.einsum("ipq,iq->ip", turns, self.x.normals)]
        return walk(here, self.there, [self.x.shell.paths, self.y.shell.paths], maps)

    def start(self, rough: Fit) -> Fit:
        """From patches that have each moved on their own, to nodes that lie on their partners."""
        (forth, _), (back, _) = self.nearer(rough.moved, rough.turns, [rough.forth, rough.back])
        return rough._replace(moved=self.y.points[forth], forth=forth, back=back)

    def bend(self, fit: Fit, stiff: bool) -> Iterator[Step[Fit]]:
        """The loss is the mean squared gap between partners. Stiff springs untwist limbs."""
        x, y, (tails, heads) = self.x, self.y, self.anchors
        n, areas, places = len(x.shell), x.shell.areas, y.points
        hold, solve = self.holds[stiff], self.solvers[stiff].solve
        moved, _, forth, back = fit
        last, drift = moved, np.inf
        while True:
            moments = rigid.moments(*self.arcs, self.pulls, moved).reshape(n, 9)
            turns = rigid.rotations(_smoothed(self.average, moments, TURN_REACH).reshape(n, 3, 3))
            (forth, gaps), (back, misses) = self.nearer(moved, turns, [forth, back])
            forth[tails], back[heads] = heads, tails
            a, b = _pulling(x, gaps, y.rim[forth]), _pulling(y, misses, x.rim[back])
            yield Step(
                Fit(last, turns, forth, back), torch.tensor(a @ gaps + b @ misses) / 2, drift
            )
            drawn = np.stack([np.bincount(back, b * axis, n) for axis in places.T], 1)
            idle = 0.01 * areas * (a == 0)  # a node without a partner is only carried along
            goal = a[:, None] * places[forth] + drawn + idle[:, None] * moved
            goal /= (a + np.bincount(back, b, n) + idle)[:, None]
            held = hold[:, None] * goal + self.pins[:, None] * places[forth]
            solved = np.ascontiguousarray(solve(rigid.forces(*self.arcs, self.pulls, turns) + held))
            moved = solved if drift == np.inf else solved + MOMENTUM * (solved - last)
            drift = float(areas @ np.square(solved - last).sum(1))
            last = solved

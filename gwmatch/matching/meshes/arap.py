"""Bend one surface onto another, as rigidly as possible (Sorkine, Alexa 2007).

Bending changes geodesic distances by several per cent, but hardly changes the shape of a small
patch. So the last steps alternate between finding each node's nearest partner, and moving the
source towards those partners while every patch only turns.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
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
STIFF, STIFF_STEPS = 0.2, 8  # the share of that pull in the first steps, which untwist limbs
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


def first_maps(
    x: Side, y: Side, moved: NDArray, turns: NDArray, maps: list[NDArray]
) -> list[NDArray]:
    """Sharper maps, from where the source's nodes have roughly moved."""
    here = np.c_[moved, np.einsum("ipq,iq->ip", turns, x.normals)]
    found = walk(here, np.c_[y.points, y.normals], [x.shell.paths, y.shell.paths], maps)
    return [partner for partner, _ in found]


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


def bend(
    x: Side, y: Side, forth: NDArray, back: NDArray, anchors: list[NDArray]
) -> Iterator[Step[Fit]]:
    """From rough maps each way. The loss is the mean squared gap between partners."""
    springs, n, areas = x.shell.springs.copy(), len(x.shell), x.shell.areas
    springs.data = springs.data.clip(0.05)
    arcs = springs.indptr.astype(np.uint32), springs.indices.astype(np.uint32)
    sides = x.points.repeat(np.diff(springs.indptr), 0) - x.points[springs.indices]
    pulls, average = sides * springs.data[:, None], _averaging(x.shell)
    there = np.c_[y.points, y.normals]
    full = (PULL if x.share == y.share == 1 else PART_PULL) * areas
    pins = PIN * np.bincount(anchors[0], minlength=n)
    moved = last = y.points[forth]
    drift = 0.0
    for step in count():
        first = step == 0
        if step in (0, STIFF_STEPS):
            pull = full * (1 if step == STIFF_STEPS else STIFF)
            solve = factorized(laplacian(springs) + diags_array(pull + pins)).solve
        moments = _smoothed(average, rigid.moments(*arcs, pulls, moved).reshape(n, 9), TURN_REACH)
        turns = rigid.rotations(moments.reshape(n, 3, 3))
        here = np.c_[moved, np.einsum("ipq,iq->ip", turns, x.normals)]
        if first:
            gaps = np.zeros(n)
            misses = np.square(y.points - moved[back]).sum(1)
        else:
            (forth, gaps), (back, misses) = walk(
                here, there, [x.shell.paths, y.shell.paths], [forth, back]
            )
        forth[anchors[0]], back[anchors[1]] = anchors[1], anchors[0]
        a, b = _pulling(x, gaps, y.rim[forth]), _pulling(y, misses, x.rim[back])
        loss = torch.tensor(a @ gaps + b @ misses) / 2
        yield Step(Fit(last, turns, forth, back), loss, np.inf if step <= STIFF_STEPS else drift)
        drawn = np.stack([np.bincount(back, b * axis, n) for axis in y.points.T], 1)
        idle = 0.01 * areas * (a == 0)  # a node without a partner is only carried along
        goal = a[:, None] * y.points[forth] + drawn + idle[:, None] * moved
        goal /= (a + np.bincount(back, b, n) + idle)[:, None]
        held = pull[:, None] * goal + pins[:, None] * y.points[forth]
        solved = np.ascontiguousarray(solve(rigid.forces(*arcs, pulls, turns) + held))
        drift = float(areas @ np.square(solved - last).sum(1))
        moved = solved if first else solved + MOMENTUM * (solved - last)
        last = solved

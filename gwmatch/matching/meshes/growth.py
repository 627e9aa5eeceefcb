"""Maps grown from single pairs of patches, which need neither the ends nor all of a shape."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._kernels import patches as kernel
from ..._threads import in_parallel
from ...linalg.matrices import row_blocks
from .patches import Patches
from .reading import Reading

PAIRS = 160  # of patches with like surroundings, for each piece
TURNS = 5  # of each pair: the neighbours of the one that the other's nearest may go to
CHOICES = 4  # of the likeliest partners, one is drawn
RINGS = torch.tensor([0.05, 0.1, 0.15, 0.22, 0.3])[:, None, None]  # radii of the surroundings
PIECES = 8  # that are grown; smaller ones are left to the descent
BEAM = 16  # maps of all the pieces so far that go on
GRAFTS = 2  # rounds


class Grower:
    def __init__(self, reading: Reading) -> None:
        problem = reading.problem
        self.reading = reading
        closeness = problem.x.cost.dense()
        bounds = closeness - problem.doubt, closeness + problem.doubt
        self.source = torch.stack([*bounds, *problem.here], 2).numpy()
        self.target = torch.stack([problem.y.cost.dense(), *problem.there], 2).numpy()
        self.seen = np.ascontiguousarray(self.target.transpose(1, 2, 0))
        self.order, self.around = map(_neighbours, reading.patches)
        self.depth = _depth(reading.patches[0]) * abs(reading.scales[0])
        self.likely = _unlikeness(reading, self.depth).argsort(1).numpy()

    def seeds(self, members: NDArray, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        """Maps of only a root and its nearest neighbour, and those roots."""
        odds = self.depth[members].double().numpy() + 1e-3
        roots = rng.choice(members, PAIRS, p=odds / odds.sum())
        choices = min(max(CHOICES, 2 * PAIRS // len(members)), len(self.seen))
        heads = self.likely[roots, rng.integers(choices, size=PAIRS)]
        roots, heads = np.unique([roots, heads], axis=1)
        turns = self.around[heads, 1 : 1 + TURNS]
        roots = roots.repeat(turns.shape[1])
        maps = np.full((len(roots), len(self.source)), -1)
        maps[range(len(roots)), roots] = heads.repeat(turns.shape[1])
        maps[range(len(roots)), self.order[roots, 1]] = turns.ravel()
        return maps, roots

    def grow(self, maps: NDArray, roots: NDArray, size: int) -> None:
        order = self.order[:, :size].copy()

        def some(rows: slice) -> None:
            kernel.grow(maps[rows], roots[rows], order, self.source, self.seen)

        in_parallel(some, row_blocks(len(maps), 1, BEAM), len(maps) * self.seen.size)

    def best(self, maps: NDArray, count: int) -> list[int]:
        placed, a = np.flatnonzero(maps[0] >= 0), self.reading.patches[0].weights.numpy()
        losses = kernel.losses(maps, placed, a, self.source, self.target)
        if (guide := self.reading.guide) is not None:
            losses += guide.numpy()[placed, maps[:, placed]] @ a[placed]
        return self.reading.distinct(maps, losses, count)

    def piece(self, members: NDArray, rng: np.random.Generator) -> NDArray:
        """The best maps of one piece.

        A map is surest near its root, so that region of each is grafted onto the best, where one
        limb may have gone astray. Those are then gone over again, with hindsight.
        """
        donors, roots = self.seeds(members, rng)
        self.grow(donors, roots, len(members))
        maps = donors[self.best(donors, 2 * BEAM)]
        ranks = self.order.argsort(1)[roots]
        for _ in range(GRAFTS):
            self.grow(maps, rng.choice(members, len(maps)), len(members))
            hosts = maps[self.best(maps, BEAM)]
            chosen = (len(hosts) * rng.random(len(donors)) ** 3).astype(int)
            near = ranks < len(members) * rng.uniform(0.05, 0.5, (len(donors), 1))
            maps = np.r_[hosts, np.where(near, donors, hosts[chosen])]
            maps = maps[self.best(maps, 2 * BEAM)]
        self.grow(maps, rng.choice(members, len(maps)), len(members))
        return maps[self.best(maps, BEAM)]


def grown(reading: Reading, count: int, rng: np.random.Generator) -> Tensor:
    """The best different maps, as plans. Each piece is grown alone, and the best are combined."""
    (x, y), grower = reading.patches, Grower(reading)
    beam = np.full((1, len(x)), -1)
    for piece in np.bincount(x.piece, x.weights).argsort()[::-1][:PIECES]:
        if len(members := np.flatnonzero(x.piece == piece)) > 2 and len(y) > 1:
            beam = np.maximum(beam[:, None], grower.piece(members, rng)).reshape(-1, len(x))
            beam = beam[grower.best(beam, BEAM)]
    plans = torch.from_numpy(beam[:count, :, None] == np.arange(len(y))) + 1e-8
    plans *= x.weights[:, None]
    return plans / plans.sum((1, 2), keepdim=True)


def _neighbours(patches: Patches) -> NDArray:
    return (patches.distances - torch.eye(len(patches))).argsort(1).numpy()


def _depth(patches: Patches) -> Tensor:
    """How far around each patch nothing is missing, up to the widest ring."""
    widest = RINGS[-1].expand(len(patches), 1)
    return torch.cat([patches.distances[:, patches.rim], widest], 1).amin(1)


def _unlikeness(reading: Reading, depth: Tensor) -> Tensor:
    """Of two patches' surroundings, in the rings that are whole. It ignores their turn."""
    f, g = map(_surroundings, reading.patches, reading.scales)
    whole = (depth[:, None] / RINGS).clamp(max=1).square()
    return (whole * (f[..., None] - g[:, :, None]).square()).sum((0, 1))


def _surroundings(patches: Patches, scale: float) -> Tensor:
    """The area, the mean height and the mean width of each ring around each patch."""
    beyond = 2 * (abs(scale) * patches.distances / RINGS - 1)
    rings = beyond.square().clamp(max=30).neg().exp() * patches.weights * scale**2
    offsets, area = patches.offsets(scale), rings.sum(2)
    height, width = (
        (rings * each / RINGS).sum(2) / area for each in (offsets[2], torch.hypot(*offsets[:2]))
    )
    return torch.stack([area.log() / 4, height, width])

"""Two embeddings of the same things, aligned by entropic GW on inner products.

The gradient of that loss is `X M Y^T`, where `M = X^T P Y` has the size of the dimensions. So each
step needs only a plan between samples, and the last ones only each point's near neighbours.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn.functional import normalize

from ..._iterate import Run, Step, iterate
from ..._threads import in_parallel
from ...linalg.matrices import Dense, Matrix, Sparse, merge, row_blocks
from ...ot.core.marginals import Rule
from ...ot.core.sinkhorn import sinkhorn
from ..general.misfit import standardised

LEARNED, MOST = 128, 384  # principal directions: on samples, and at the end
STARTS, FINALISTS = 10, 2
BATCH = 1000  # points on each side of a finalist's plans; the heats have half as many
STEPS, LEGS = 32, 6  # of the heats; and at most, legs of half as many steps in the final
HEATS, FINAL = (0.7, 0.4), (0.45, 0.25)  # first and last epsilon, on gains of unit variance
MEMORY = 0.25  # the share of M that a step keeps
LIKENESS = 0.4  # the weight of distance profiles, which fades
RANKS = np.geomspace(1, 200, 20).round().astype(np.int64)  # of the neighbours in a profile
PROBES = 300  # points that show whether the sides have locked on
LOCKED = 0.2  # the share that keep their nearest neighbour; maps between mere samples have 0.1
WITNESSES = 5  # anchors that can test a plan
CANDIDATES = 20
SHARP, SLACK = (
    0.03,
    Rule(0.3),
)  # in cosines: epsilon at the end, and the price of leaving points out


class Embedding(NamedTuple):
    coordinates: Tensor  # principal, and each weighted by the root of its singular value

    @staticmethod
    def of(points: Tensor) -> Embedding:
        x = points - points.mean(0)
        x = (x / x.abs().max().clamp(min=1e-30)).float()
        for _ in range(2):
            x = normalize(x - x.mean(0))
        some = x[:: len(x) // (100 * x.shape[1]) + 1]
        values, axes = (t.flip(-1)[..., :MOST] for t in torch.linalg.eigh(some.mT @ some))
        real = values > 1e-6 * values[0]
        return Embedding(x @ (axes[:, real] * values[real] ** -0.25))

    def leading(self, count: int) -> Tensor:
        return normalize(self.coordinates[:, :count])


class Hints(NamedTuple):
    """What the caller knows."""

    anchors: list[Tensor]
    pairs: Matrix  # those and other likely pairs; a sure one has a mass of 1
    cost: Matrix | None  # of pairs, about 1 between strangers


class Batch(NamedTuple):
    """Samples of both sides, their profiles, and the caller's cost between them."""

    x: Tensor
    y: Tensor
    f: Tensor
    g: Tensor
    given: Tensor | float


def most_alike(x: Tensor, y: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each row of x, its largest products with rows of y, and their positions."""
    blocks = row_blocks(len(x), len(y), max(256 * len(y), 1 << 20), on=x)
    parts = in_parallel(
        lambda s: (x[s] @ y.mT).topk(min(count, len(y))), blocks, len(x) * len(y) * x.is_cpu
    )
    values, places = map(torch.cat, zip(*parts))
    return values, places


def _profiles(x: Tensor) -> Tensor:
    """How alike each point's nearest neighbours are, and how alike theirs."""
    ranks = torch.from_numpy(np.unique(RANKS.clip(max=len(x) - 1))).to(x.device)
    values, near = most_alike(x, x, RANKS[-1] + 1)
    own = standardised(values[:, ranks], 0)
    both = torch.cat([own, standardised(own[near[:, 1:11]].mean(1), 0)], 1)
    return both @ torch.linalg.eigh(both.mT @ both)[1][:, -8:]


def _aligned(x: Tensor, y: Tensor, moments: Tensor, power: float = 0.25) -> tuple[Tensor, Tensor]:
    """Both in one frame, which stresses the directions that they share."""
    u, strength, vh = torch.linalg.svd(moments[: x.shape[1], : y.shape[1]], full_matrices=False)
    stress = (strength / strength[0].clamp(min=1e-30)) ** power
    return x @ (u * stress), y @ (vh.mT * stress)


def _unit(gain: Tensor) -> Tensor:
    """In place, without the row and column constants that no plan can see."""
    gain -= gain.mean(0)
    gain -= gain.mean(1, keepdim=True)
    return gain.div_(gain[:100].std() + 1e-30)


class Learner:
    def __init__(self, sides: list[Embedding], hints: Hints, rng: Generator) -> None:
        self.sides = sides
        self.hints = hints
        self.rng = rng
        self.x, self.y = (side.leading(LEARNED) for side in sides)
        self.width = max(self.x.shape[1], self.y.shape[1])
        # M has that many unknowns, and more points than this say little more about it.
        self.pools = [
            self._sample(len(x), max(3 * self.width**2 // 2, BATCH)) for x in (self.x, self.y)
        ]
        self.known = self._known(self.x, self.y)
        probes = self._sample(len(self.x), PROBES)
        self.probes = torch.cat([probes, most_alike(self.x[probes], self.x, 2)[1][:, -1]])

    @cached_property
    def profiles(self) -> list[Tensor]:
        return [_profiles(x[pool]) for x, pool in zip((self.x, self.y), self.pools)]

    def _sample(self, n: int, count: int) -> Tensor:
        return torch.randperm(n, generator=self.rng)[:count].to(self.sides[0].coordinates.device)

    def _known(self, x: Tensor, y: Tensor) -> Tensor:
        return x.mT @ (self.hints.pairs @ y)

    def conserved(self, cols: Tensor) -> float:
        """Given the probes' partners: the share whose nearest neighbours are paired too."""
        own, neighbours = cols.chunk(2)
        values, near = most_alike(self.y[own], self.y, 2)
        distinct = (values[:, -1] < 1 - 1e-5) & (own != neighbours)
        return float(((neighbours == near[:, -1]) & distinct).float().mean())

    def proves(self, plan: Sparse) -> bool:
        """Whether it keeps nearest neighbours, or its other pairs alone would find the anchors."""
        if self.conserved(plan.row_argmax()[self.probes]) >= LOCKED:
            return True
        tails, heads = (ends[:PROBES] for ends in self.hints.anchors)
        if len(tails) < WITNESSES:
            return False
        others = plan.where(~torch.isin(plan.rows, tails))
        x, y = map(normalize, _aligned(self.x[tails], self.y, self.x.mT @ (others @ self.y)))
        return bool((most_alike(x, y, 1)[1][:, 0] == heads).float().mean() > 0.5)

    def _batch(self, count: int) -> Batch:
        picks = [self._sample(len(pool), count) for pool in self.pools]
        rows, cols = (pool[pick] for pool, pick in zip(self.pools, picks))
        x, y = self.x[rows], self.y[cols]
        f, g = (profiles[pick] for profiles, pick in zip(self.profiles, picks))
        given = 0.0 if self.hints.cost is None else self.hints.cost.take(rows, cols).dense()
        return Batch(x - x.mean(0), y - y.mean(0), f, g, given)

    def _moments(self, batch: Batch, cost: Tensor, epsilon: float) -> Tensor:
        """Of the entropic plan on that cost, scaled as if it held all the points."""
        x, y = batch.x, batch.y
        a, b = (side.new_full(side.shape[:1], 1 / len(side)) for side in (x, y))
        plan = sinkhorn(Dense(cost), a, b, epsilon, max_sweeps=2)[0].values
        return x.mT @ (plan @ y) * BATCH + self.known

    def _start(self, stress: Tensor) -> Tensor:
        """From profiles whose axes are weighted at random."""
        batch = self._batch(3 * BATCH // 2)
        cost = _unit(torch.cdist(batch.f * stress, batch.g * stress)) + batch.given
        return self._moments(batch, cost, FINAL[0])

    def _descended(self, rivals: list[Tensor], size: int, schedule: NDArray) -> list[Tensor]:
        """Best first. Each row of the schedule has a step's directions, epsilon and likeness."""
        batches = [self._batch(size) for _ in schedule]

        def descend(share: list[Tensor]) -> list[Tensor]:
            for batch, (count, epsilon, likeness) in zip(batches, schedule.tolist()):
                x, y = batch.x[:, : round(count)], batch.y[:, : round(count)]
                base = _unit(torch.cdist(batch.f, batch.g)) * likeness + batch.given
                for k, moments in enumerate(share):
                    u, v = _aligned(x, y, moments, 0.3)
                    cost = -u @ v.mT
                    cost = cost.div_(cost[:50].std() + 1e-30).add_(base)
                    share[k] = moments.lerp(self._moments(batch, cost, epsilon), 1 - MEMORY)
            return share

        shares = [rivals[::2], rivals[1::2]]
        found = chain(*in_parallel(descend, shares, BATCH**2 * self.x.is_cpu))
        count = round(schedule[-1, 0])
        return sorted(
            found, key=lambda x: -float(torch.linalg.svdvals(x[:count, :count]).sqrt().sum())
        )

    def on_samples(self) -> Tensor | None:
        """M, once the sides lock on. Directions join in turn, lest few points overfit them."""
        spread = self.profiles[0].std(0) + 1e-6
        luck = torch.randn(2, STARTS, len(spread), generator=self.rng).to(spread)
        stresses = luck[0].exp() * spread ** -luck[1, :, :1].sigmoid()
        rivals = [self._start(stress) for stress in (torch.ones_like(spread), *stresses[1:])]
        first = min(min(map(len, self.pools)) ** 0.5 / 2, LEARNED / 3)
        counts = np.geomspace(first, 3 * first, STEPS)
        heats = np.c_[counts, np.geomspace(*HEATS, STEPS), np.full(STEPS, LIKENESS)]
        rivals = self._descended(rivals, BATCH // 2, heats)[:FINALISTS]
        steps = STEPS // 2 * max(LEGS * self.width // LEARNED, 1)
        counts = (3 * first + 2 * np.arange(steps)).clip(max=LEARNED)
        final = np.c_[counts, np.geomspace(*FINAL, steps), np.linspace(LIKENESS, 0, steps)]
        share = 0.0
        for leg in final.reshape(-1, STEPS // 2, 3):
            rivals = self._descended(rivals, BATCH, leg)
            x, y = map(normalize, _aligned(self.x[self.probes], self.y[self.pools[1]], rivals[0]))
            before, share = share, self.conserved(self.pools[1][most_alike(x, y, 1)[1][:, 0]])
            if LOCKED <= share <= 1.2 * before or share >= 2 * LOCKED:
                break
        return rivals[0] if share >= LOCKED / 2 else None

    def on_neighbours(self, moments: Tensor, weights: list[Tensor]) -> Iterator[Step[Sparse]]:
        """Plans on all points, in more and more directions. The loss is 1 less the mean cosine."""
        x, y = self.x, self.y
        a, b = (w.to(x) for w in weights)
        widest = max(LEARNED, min(len(x), len(y)) // 4)
        while True:
            u, v = map(normalize, _aligned(x, y, moments))
            cosines, near = most_alike(u, v, CANDIDATES)
            rows = torch.arange(len(x), device=x.device).repeat_interleave(near.shape[1])
            cost = Sparse.of(rows, near.flatten(), 1 - cosines.flatten(), (len(x), len(y)))
            lone = (torch.bincount(cost.cols, minlength=len(y)) == 0).nonzero()[:, 0]
            if len(lone):
                cosines, near = most_alike(v[lone], u, 1)
                cost = merge([cost, Sparse.of(near[:, 0], lone, 1 - cosines[:, 0], cost.shape)])
            if self.hints.cost is not None:
                cost = cost.like(cost.values + self.hints.cost.at(cost.rows, cost.cols) / 8)
            plan = sinkhorn(cost, a, b, SHARP, max_sweeps=30, rules=(SLACK, SLACK))[0]
            yield Step(plan, plan.inner(cost))
            count = min(2 * max(x.shape[1], y.shape[1]), widest)
            x, y = (side.leading(count) for side in self.sides)
            moments = x.mT @ (plan @ y) * len(x) + self._known(x, y)


def learned(
    points: list[Tensor], weights: list[Tensor], hints: Hints, rng: Generator
) -> tuple[Run[Sparse] | None, bool]:
    """A plan with loose marginals, and whether it proves the two sides to be of the same things.

    Known pairs are tried alone first: Procrustes on them may need no search.
    """
    sides = in_parallel(Embedding.of, points, points[0].numel() * points[0].is_cpu)
    learner = Learner(sides, hints, rng)
    runs = []
    for start in (lambda: learner.known if learner.known.any() else None, learner.on_samples):
        if (moments := start()) is not None:
            runs.append(run := iterate(learner.on_neighbours(moments, weights), 5, 0.01, 0.0))
            if learner.proves(run.state):
                return run, True
    return min(runs, key=lambda run: float(run.loss), default=None), False

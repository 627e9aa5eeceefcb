"""One way to take two surfaces: as wholes or as a part and its whole, mirrored or not."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._threads import in_parallel
from ...gromov.anneal import Schedule, anneal, cooling
from ...linalg.matrices import Dense
from ...ot.core.marginals import Rules
from .arap import Arap, Fit, Side
from .oriented import Oriented
from .patches import Patches

ROUNDS = (0.2, 0.1, 3), (0.08, 0.04, 5)  # of descent: the first and last epsilon, and the steps
KEPT, MARGIN = (
    4,
    1.4,
)  # the plans that survive a round, and a factor on the best loss that they may have
SHARP = 0.5  # a factor on those temperatures for a part, which slides when it is warm
LEAST = 0.1  # smaller losses come only of patches that happen to be cut alike
ASTRAY = 0.1  # as a share of the root of the area: a point this far off has gone elsewhere
ELSEWHERE = 0.03  # maps differ if they send this share of the source astray
SCREENED = 150  # of the best maps, which are compared for being different


@dataclass(frozen=True, eq=False)
class Reading:
    """Everything is listed with the side that is more fully matched first."""

    patches: list[Patches]
    swapped: bool  # whether that side is the target
    scales: list[float]  # to the unit that both share; the first is negative to mirror it
    shares: list[float]  # of each side, how much has partners
    rules: Rules
    anchors: list[NDArray]  # known pairs of coarse nodes
    guide: Tensor | None = field(repr=False)  # what the other terms charge for each pair

    @property
    def mirrored(self) -> bool:
        return self.scales[0] < 0

    @property
    def partial(self) -> bool:
        return any(rule.price == 0 for rule in self.rules)

    def describe(self) -> str:
        if not self.partial:
            return "both are whole"
        part, whole = self.ordered(["source", "target"])
        return f"the {part} is a part, {self.shares[1]:.0%} of the {whole}"

    def ordered[T](self, sides: list[T]) -> list[T]:
        """From source and target to this order, or back."""
        return sides[::-1] if self.swapped else sides

    @cached_property
    def problem(self) -> Oriented:
        return Oriented.of(self.patches, self.scales, self.rules, self.guide)

    @cached_property
    def sides(self) -> list[Side]:
        """For bending, in the first side's unit."""
        unit = abs(self.scales[0])
        return [
            Side(side.shell, side.levels.normals, side.levels.rim, scale / unit, share)
            for side, scale, share in zip(self.patches, self.scales, self.shares)
        ]

    @cached_property
    def arap(self) -> Arap:
        return Arap(self.sides[0], self.sides[1], self.anchors)

    @property
    def mirror_image(self) -> Reading:
        return replace(self, scales=[-self.scales[0], self.scales[1]])

    def descended(self, plans: Tensor) -> tuple[Tensor, Tensor]:
        """The different plans that come of these starts, and their losses, best first."""
        warmth = SHARP if self.partial else 1
        for hot, cold, steps in ROUNDS:
            descend = partial(self._descend, cooling(warmth * hot, warmth * cold, steps), steps)
            parts = in_parallel(descend, plans.split(1), plans.numel() * len(self.problem.x))
            plans, losses = map(torch.cat, zip(*parts))
            losses = losses + self._strayed(plans.argmax(2))
            best, *others = self.distinct(plans.argmax(2).numpy(), losses.numpy(), KEPT)
            kept = [best, *(k for k in others if losses[k] <= MARGIN * losses[best])]
            plans, losses = plans[kept], losses[kept]
        return plans, losses.clamp(min=LEAST)

    def _descend(self, schedule: Schedule, steps: int, plans: Tensor) -> tuple[Tensor, Tensor]:
        last = next(islice(anneal(self.problem, Dense(plans), schedule, 4), steps, None))
        return last.state.dense(), last.loss

    def _strayed(self, maps: Tensor) -> Tensor | float:
        """What maps pay for the anchors that they miss."""
        if not len(self.anchors[0]):
            return 0.0
        tails, heads = (side.patch[nodes] for side, nodes in zip(self.patches, self.anchors))
        gaps = self.patches[1].distances[maps[:, tails], heads] * self.scales[1]
        return 2 * (gaps / ASTRAY - 1.5).clamp(0, 1).mean(1)

    @cached_property
    def _astray(self) -> NDArray:
        """Whether two partners are in different places, and not merely neighbours."""
        return self.patches[1].distances.numpy() * self.scales[1] > 1.5 * ASTRAY

    def disagreement(self, one: NDArray, other: NDArray) -> float:
        """The share of the patches with a partner that two maps send to different places."""
        weights = self.patches[0].weights.numpy() * (one >= 0)
        return float(self._astray[one, other] @ weights / weights.sum())

    def distinct(self, maps: NDArray, losses: NDArray, count: int) -> list[int]:
        """The best maps that differ from each other."""
        kept: list[int] = []
        for k in np.argsort(losses, stable=True)[:SCREENED]:
            if all(self.disagreement(maps[k], maps[old]) > ELSEWHERE for old in kept):
                kept.append(int(k))
            if len(kept) == count:
                break
        return kept

    def laid(self, plan: Tensor) -> Fit:
        """The first side's nodes, once each patch has moved to its partner."""
        (x, y), (one, other) = self.patches, self.sides
        rows, cols = torch.arange(len(x)), plan.argmax(1)
        angles = torch.atan2(*(part[rows, cols] for part in self.problem.turns(plan)[::-1]))
        turns = torch.eye(3).repeat(len(x), 1, 1)
        turns[:, 0, 0] = turns[:, 1, 1] = angles.cos()
        turns[:, 1, 0] = angles.sin()
        turns[:, 0, 1] = -angles.sin()
        turns = y.frames(other.scale)[cols].mT @ turns @ x.frames(one.scale)
        nearby = plan * (y.distances[cols] * self.scales[1] < 2 * ASTRAY)
        nearby[rows, cols] += 1e-20
        centres = other.scale * nearby @ y.centres / nearby.sum(1, keepdim=True)
        arms = one.points - one.scale * x.centres.numpy()[x.patch]
        each = turns.double().numpy()[x.patch]
        moved = centres.numpy()[x.patch] + np.einsum("ipq,iq->ip", each, arms)
        forth, back = y.seeds[cols.numpy()], x.seeds[plan.numpy().argmax(0)]
        return Fit(moved, each, forth[x.patch], back[y.patch])

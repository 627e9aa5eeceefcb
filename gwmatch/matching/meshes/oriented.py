"""A GW loss that tells left from right and front from back, as geodesics alone cannot.

Two patches are alike if they see the other patches at like distances, and their near ones at like
places in space. Normals are laid on each other, and the best turn about them is the argument of a
complex product. No turn undoes a mirror image, and none puts a heel where the toes were.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ...gromov.measure import Measure
from ...gromov.problem import Problem
from ...linalg.matrices import Dense, Matrix
from ...ot.core.marginals import Rules
from .patches import Patches

FAR = 0.35  # distances level off beyond this, since bending changes long ones most
NEAR = 0.12  # the reach within which a surface hardly bends: wide enough to curve around a limb
DOUBT = 0.05  # a closeness, between 0 and 1, that is this uncertain counts half
AXES = torch.tensor([1, 1, 1.5])[:, None, None]  # heights are smaller than widths, and say more


class View(NamedTuple):
    """What each patch sees of each other one."""

    closeness: Tensor
    doubt: Tensor  # how far off that may be, where a hole or a cut may hide a shorter path
    offsets: Tensor  # along two tangents and the normal, fading with distance

    @staticmethod
    def of(patches: Patches, scale: float) -> View:
        distances = abs(scale) * patches.distances
        least = (distances / -FAR).exp()
        most = (abs(scale) * patches.shortcuts / -FAR).exp()
        window = (distances / NEAR).square_().clamp_(max=30).neg_().exp_()
        return View((least + most) / 2, (most - least) / 2, patches.offsets(scale) * window)


@dataclass(frozen=True, eq=False, kw_only=True)
class Oriented(Problem):
    """The measures' costs are closenesses. Between poses, the right map's loss is about 0.5."""

    doubt: Tensor
    trust: Tensor  # the weight of each of the first side's closenesses
    here: Tensor  # the two sides' offsets
    there: Tensor

    @staticmethod
    def of(
        sides: list[Patches], scales: list[float], rules: Rules, guide: Tensor | None
    ) -> Oriented:
        x, y = map(View.of, sides, scales)
        a, b = (side.weights for side in sides)
        area = (scales[1] / scales[0]) ** 2
        centred = y.closeness - (y.closeness @ b)[:, None]
        spread = float(b @ (centred - b @ centred).square() @ b) * area
        size = float(b @ y.offsets[:2].square().sum(0) @ b) * area
        far, near = ((1 / total) ** 0.5 if total > 1e-12 else 0.0 for total in (spread, size))
        return Oriented(
            Measure(Dense(far * x.closeness), a),
            Measure(Dense(far * y.closeness), b),
            rules=rules,
            pairwise=None if guide is None else Dense(guide),
            doubt=far * x.doubt,
            trust=1 / (1 + (x.doubt / DOUBT).square()),
            here=near * AXES * x.offsets,
            there=near * AXES * y.offsets,
        )

    @cached_property
    def _constants(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        A, B = self.x.cost.dense(), self.y.cost.dense()
        squares = self.trust * A.square() + self.here.square().sum(0)
        left = torch.cat([-2 * self.trust * A, -2 * self.here[2]], 1)
        return left, torch.stack([B, self.there[2]]), squares, self.there.square().sum(0)

    def turns(self, plans: Tensor) -> tuple[Tensor, Tensor]:
        """For each pair, the cosine and sine of the best turn, times what it gains."""
        u, v = self.here[:2]
        p, q = (plans @ side.mT for side in self.there[:2])
        cosine, sine = u @ p, v @ q
        both = (u - v) @ (p + q)  # Gauss's trick saves the fourth product
        return cosine + sine, both.sub_(cosine).add_(sine)

    def loss_of(self, plans: Tensor) -> float:
        return float(self.linearize(Dense(plans))[1])

    def linearize(self, plan: Matrix) -> tuple[Matrix, Tensor]:
        plans, (p, q) = plan.dense(), plan.marginals()
        left, right, own, other = self._constants
        cost = left @ (plans[:, None] @ right.mT).flatten(1, 2)
        cosine, sine = self.turns(plans)
        cost.sub_(cosine.square_().addcmul_(sine, sine).sqrt_(), alpha=2)
        cost += (p @ own.mT)[:, :, None]
        squares = self.y.cost.dense().square()
        if self.trust.min() < 1:
            cost += self.trust @ plans @ squares.mT
        else:
            other = other + squares
        cost += (q @ other.mT)[:, None]
        if self.pairwise is not None:
            cost += self.pairwise.dense()
        return Dense(cost), (cost * plans).sum((1, 2))

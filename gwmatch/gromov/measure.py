"""A cost with weights: all that a solver knows of an input. It can be coarsened into cells."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import _kernels
from ..linalg.matrices import Dense, Factored, Matrix, empty, gram, wide

AXES = 8  # principal axes kept: enough to cut cells and to propose starts
SKETCH = 24  # width of the sketch that finds them when the cost is not factored


@dataclass(frozen=True, eq=False)
class Measure:
    """Weights are positive and sum to 1. A factored cost has one basis on both sides.

    The product of two sides' `features` is the linear cost between them.
    """

    cost: Matrix
    weights: Tensor
    symmetric: bool = True
    features: Tensor | None = None

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def basis(self) -> Tensor | None:
        """With `core`, gives `cost = basis @ core @ basis^T`; None stands for the identity."""
        return self.cost.left if isinstance(self.cost, Factored) else None

    @cached_property
    def span(self) -> Tensor | None:
        """The functions that gradients are made of: the basis, and then the features."""
        if self.basis is None or self.features is None:
            return self.basis
        return torch.cat([self.basis, self.features], 1)

    def split(self, means: Tensor) -> tuple[Tensor, Tensor | None]:
        """From columns of means of the span, to means of the basis and of the features."""
        if self.features is None:
            return means, None
        if self.basis is None:
            return means, self.features.mT.to(means) @ means
        return means[..., : self.basis.shape[1], :], means[..., self.basis.shape[1] :, :]

    def join(self, of_basis: Tensor, of_features: Tensor) -> Tensor:
        """The other way, for coefficients."""
        assert self.features is not None
        if self.basis is None:
            return of_basis + self.features.to(of_basis) @ of_features
        return torch.cat([of_basis, of_features], -2)

    @cached_property
    def core(self) -> Matrix:
        if isinstance(self.cost, Factored):
            assert self.cost.core is not None
            return Dense(self.cost.core.to(wide(self.weights.device)))
        return self.cost

    @cached_property
    def eccentricity(self) -> Tensor:
        """Each point's root mean square cost."""
        return self.cost.sq_matvec(self.weights).clamp(min=0).sqrt()

    @cached_property
    def _second(self) -> Tensor:
        assert self.basis is not None
        return gram(self.basis, self.basis, self.weights)

    @cached_property
    def mean_square(self) -> float:
        if self.basis is None:
            return float(self.weights @ self.eccentricity.square())
        core = self.core.dense()
        return max(float(((core @ self._second) * (self._second @ core)).sum()), 0.0)

    @cached_property
    def mean(self) -> float:
        return float(self.weights @ self.cost.matvec(self.weights))

    @property
    def variance(self) -> float:
        return max(self.mean_square - self.mean**2, 0.0)

    @cached_property
    def axes(self) -> Tensor:
        """Principal coordinates of the cost's rows.

        Squared distance in them is what the loss charges for putting two points in one group.
        Up to sign, they do not depend on the order or the pose of the points.
        """
        w = self.weights
        basis = self._sketch() if self.basis is None else self.basis
        mean = (w @ basis).to(wide(w.device))[None]
        if self.basis is None:
            second = gram(basis, basis, w)
            metric = torch.eye(len(second)).to(second)
        else:
            second = self._second
            core = self.core.dense()
            metric = core @ second @ core.mT + core.mT @ second @ core
        values, vectors = torch.linalg.eigh(metric)
        root = vectors * values.clamp(min=0).sqrt()
        turn = torch.linalg.eigh(root.mT @ (second - mean.mT @ mean) @ root)[1].flip(-1)
        frame = pad(root @ turn[:, :AXES], (0, max(AXES - len(root), 0)))
        axes = empty(w, len(w), AXES)
        return torch.addmm((-mean @ frame).to(w), basis.detach(), frame.to(w), out=axes)

    def _sketch(self) -> Tensor:
        """The cost's rows in the leading subspace, found by iterating from functions of rank."""
        root = self.weights.sqrt()[:, None]
        order = self.eccentricity.argsort(stable=True).argsort()
        noise = torch.randn(len(self), SKETCH, generator=torch.Generator().manual_seed(0))
        x = noise.to(root)[order]
        for side in (self.cost, self.cost.T, self.cost, self.cost.T):
            x = torch.linalg.qr(root * (side @ (root * x)))[0]
        rows = self.cost @ (root * x)
        return rows if self.symmetric else torch.cat([rows, self.cost.T @ (root * x)], 1)

    def pool(self, cell: Tensor, count: int) -> Measure:
        """The cells as points, with mean costs between them.

        A plan between cells is a plan between points whose loss differs by a constant.
        """
        w = self.weights
        mass = _kernels.cell_sums(cell, count, w, torch.ones_like(w)[:, None])[:, 0]

        def means(x: Tensor) -> Tensor:
            return _kernels.cell_sums(cell, count, w, x) / mass[:, None]

        cost: Matrix
        if self.basis is None:
            cost = Dense(means(means(self.cost.dense()).mT).mT)
        else:
            basis = means(self.basis)
            cost = Factored(basis, basis, self.core.dense().to(w))
        features = None if self.features is None else means(self.features)
        pooled = Measure(cost, mass, self.symmetric, features)
        pooled.__dict__["axes"] = means(self.axes)
        return pooled

    def scaled(self, factor: float, dtype: torch.dtype) -> Measure:
        """The features scale with the cost, so the linear term keeps pace with the cross term."""
        weights = self.weights.to(dtype)
        features = None if self.features is None else (self.features * factor).to(dtype)
        if self.basis is None:
            return Measure((self.cost * factor).to(dtype), weights, self.symmetric, features)
        basis = self.basis
        if basis.dtype != dtype:
            basis = empty(weights, *basis.shape).copy_(basis)
        core = (self.core.dense() * factor).to(dtype)
        scaled = Measure(Factored(basis, basis, core), weights, self.symmetric, features)
        scaled.__dict__["_second"] = self._second  # the same, and a pass over all points
        return scaled

    def densified(self) -> Measure:
        return replace(self, cost=Dense(self.cost.dense()))

"""Gradients of a GW loss. The plan is stationary, so it is held fixed (the envelope theorem)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..autodiff import change, no_gradient
from ..gromov.measure import Measure
from ..gromov.problem import fused
from ..linalg.matrices import Matrix, wide
from ..matching.job import Job
from ..matching.problems import between, feature_points, structure
from ..ot.core.exact import certified
from ..space import Space

DUAL_LIMIT = 4096**2  # pairs of points up to which the weights' gradient is solved for


def tracked_features(spaces: Sequence[Space], features: Any) -> list[Tensor]:
    """Both sides' features as tensors, if either requires grad."""
    if isinstance(features, str):
        features = [space.values(features, "an input") for space in spaces]
    if features is None or not any(map(_varies, features)):
        return []
    return [torch.as_tensor(side).to_dense().reshape(len(side), -1) for side in features]


def _varies(x: Any) -> bool:
    return getattr(x, "requires_grad", False)


def is_tracked(spaces: Sequence[Space], features: list[Tensor], cost: Any) -> bool:
    varying = (space.differentiable or space.weights.requires_grad for space in spaces)
    return torch.is_grad_enabled() and (bool(features) or _varies(cost) or any(varying))


def result_type(job: Job, terms: list[Any], asked: Any) -> torch.dtype:
    if asked or job.tensors:
        return job.result_dtype
    return next((term.dtype for term in terms if _varies(term)), wide(job.device))


def with_gradient(
    job: Job,
    plan: Matrix,
    loss: float,
    features: list[Tensor],
    vertex: bool,
    normalize: bool = False,
) -> Tensor:
    """The loss of a plan of mass 1. Weights have a gradient only at a `vertex` of the polytope."""
    for space in job.spaces:
        probe = space.cost.at(*[torch.zeros(1, dtype=torch.int64, device=space.weights.device)] * 2)
        if space.differentiable and not probe.requires_grad:
            raise ValueError(
                f"no gradient flows through the cost of {space}; detach the input, or use an exact"
                " cost: metric='sqeuclidean', or Space.from_matrix"
            )
    plan, dtype, terms = plan.to(wide(job.device)), wide(job.device), job.terms
    with job.running(), torch.enable_grad():
        problem = structure(job)
        a, b = (job.on_support(side, space.weights) for side, space in enumerate(job.spaces))
        if normalize:
            problem = replace(problem, x=_unit(problem.x, a), y=_unit(problem.y, b))
        points = [job.on_support(side, rows) for side, rows in enumerate(features)]
        points = points or feature_points(job)
        problem = fused(problem, points, between(job, terms.cost), terms.alpha, terms.mass)
        total = loss + change(problem.loss(plan)).to(dtype)
        if not (a.requires_grad or b.requires_grad):
            return total
        whole = all(support is None for support in job.supports)
        if not (vertex and whole and len(a) * len(b) <= DUAL_LIMIT):
            remedy = "that needs positive weights, FrankWolfe or no solver, and up to 4,096 points"
            return total + no_gradient(total.new_zeros(()), [a, b], "these weights", remedy)
        with torch.no_grad():
            f, g = certified(problem.linearize(plan)[0].dense(), a.detach(), b.detach())[1:]
        return total + change(a) @ f + change(b) @ g


def _unit(measure: Measure, weights: Tensor) -> Measure:
    square = weights @ measure.cost.sq_matvec(weights)
    factor = torch.where(square > 0, square, 1) ** -0.5
    return replace(measure, cost=measure.cost * factor)

"""Matching graphs through the convex twin of the loss, `|A P - P B|^2`.

The two agree on permutations, but from a flat plan descent on the loss itself has little to go
by on a sparse graph, while the twin has a single minimum (Aflalo, Bronstein, Kimmel 2015).
"""

from __future__ import annotations

import torch
from torch import Generator, Tensor

from ..matrices import Dense
from ..ot._sinkhorn import sinkhorn
from ..problem import Problem

STEPS = 100
STEP = 0.3  # root mean square change of the logits, before momentum
MOMENTUM = 0.9


def relax(problem: Problem, start: Tensor | None, rng: Generator) -> Tensor:
    """Mirror descent with momentum, from a flat plan or from one tilted towards `start`."""
    a, b = problem.weights
    logits = 0.01 * torch.rand(problem.shape, generator=rng).to(a)
    if start is not None:
        logits += (start / a[:, None] / b + 1).log()
    velocity, potential = torch.zeros_like(logits), None
    for _ in range(STEPS):
        plan, potential = sinkhorn(Dense(-logits), a, b, 1.0, potential, max_sweeps=5)
        terms = []
        for A, B in problem.directions(problem.x.cost, problem.y.cost):
            residual = Dense((A @ plan).dense() - (plan @ B).dense())
            terms.append((A.T @ residual).dense() - (residual @ B.T).dense())
        gradient, p = sum(terms[1:], terms[0]), plan.values
        gradient -= (p * gradient).sum(1, keepdim=True) / a[:, None]
        gradient -= (p * gradient).sum(0) / b
        size = float((p * gradient.square()).sum().sqrt()) or 1.0
        logits -= velocity.mul_(MOMENTUM).add_(gradient, alpha=STEP / size)
    return plan.values

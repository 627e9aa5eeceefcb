"""Matching graphs through the convex twin of the loss, `|A P - P B|^2`.

The two agree on permutations, but from a flat plan descent on the loss itself has little to go
by on a sparse graph, while the twin has a single minimum (Aflalo, Bronstein, Kimmel 2015).
"""

from __future__ import annotations

import torch
from torch import Generator, Tensor

from ...gromov.problem import Problem
from ...linalg.matrices import Dense
from ...ot.core.sinkhorn import sinkhorn

STEPS = 60  # the plan has picked its partners by then, and only hardens further
STEP = 0.3  # root mean square change of the logits, before momentum
MOMENTUM = 0.9  # the twin is badly conditioned, so plain steps crawl


def relax(problem: Problem, reward: Tensor, rng: Generator) -> Tensor:
    """Mirror descent with momentum from a flat plan, between equally many equal weights.

    `reward` is what each pair earns on its own, counted in conserved edges.
    """
    a, b = problem.weights
    cost = 0.01 * torch.rand(problem.shape, generator=rng).to(a)  # the negative logits
    velocity, potential = torch.zeros_like(cost), None
    pairs = problem.directions(problem.x.cost, problem.y.cost)
    pull = reward * (-2 * len(pairs) / len(a))
    for _ in range(STEPS):
        plan, potential = sinkhorn(Dense(cost), a, b, 1.0, potential, max_sweeps=5)
        gradient, p = pull.clone(), plan.values
        for A, B in pairs:
            residual = Dense((A @ plan).dense().sub_((plan @ B).dense()))
            gradient.add_((A.T @ residual).dense()).sub_((residual @ B.T).dense())
        weighted = p * gradient
        rows = weighted.sum(1) / a
        columns = (weighted.sum(0) - rows @ p) / b
        variance = weighted.flatten() @ gradient.flatten() - a @ rows**2 - b @ columns**2
        size = torch.maximum(variance, 1e-6 * a @ rows**2).clamp_(min=1e-30).sqrt_()
        gradient.sub_(rows[:, None]).sub_(columns)
        cost += velocity.mul_(MOMENTUM).addcdiv_(gradient, size, value=STEP)
    return plan.values

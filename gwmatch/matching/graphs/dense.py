"""Parts of two graphs, or crowded wholes, as dense problems on the job's device."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from ..._iterate import iterate
from ..._threads import small_steps
from ...gromov.measure import Measure
from ...gromov.problem import Problem
from ...gromov.refine import point_map, sparsify
from ...gromov.solvers import frank_wolfe
from ...linalg.matrices import Dense, Matrix, Sparse
from ...ot.core.exact import make_feasible
from ..job import Job
from . import repair
from .convex import relax
from .growth import climb, filled
from .pair import Pair

SUSPECTS = 16  # nodes of a crowded graph whose trades are tried one by one
STEPS, TOL = 100, 1e-4  # of Frank-Wolfe


def _relaxed(
    job: Job, directed: bool, A: csr_array, B: csr_array, reward: NDArray
) -> tuple[Problem, Tensor]:
    w = torch.full((len(reward),), 1 / len(reward), dtype=job.dtype, device=job.device)
    costs: list[Matrix] = [Sparse.from_scipy(side).to(w.dtype, w.device) for side in (A, B)]
    if A.nnz > len(w) ** 2 / 10:
        costs = [Dense(cost.dense()) for cost in costs]
    problem = Problem(Measure(costs[0], w, not directed), Measure(costs[1], w, not directed))
    with small_steps(len(w) <= 2 * repair.PATCH):
        return problem, relax(problem, torch.from_numpy(reward).to(w), job.rng)


def _rounded(job: Job, problem: Problem, plan: Matrix) -> NDArray:
    a, b = problem.weights
    return point_map(sparsify(plan, a, b, job.rng), a, b, True).cpu().numpy()


def solve_patch(job: Job, directed: bool, A: csr_array, B: csr_array, reward: NDArray) -> NDArray:
    problem, plan = _relaxed(job, directed, A, B, reward)
    return _rounded(job, problem, Dense(plan))


def solve_crowded(job: Job, pair: Pair) -> NDArray:
    """Where most pairs are edges, a neighbour is no witness, and dense products are cheapest."""

    def solve(A: csr_array, B: csr_array, reward: NDArray) -> NDArray:
        # Nodes whose sorted weights differ cannot agree, however their neighbours are paired.
        x, y = (np.sort(side.toarray()) for side in (A, B))
        alike = x @ y.T - np.square(x).sum(1)[:, None] / 2 - np.square(y).sum(1) / 2
        problem, plan = _relaxed(job, pair.directed, A, B, reward + alike)
        job.log.record("init", "convex relaxation")
        linear = torch.from_numpy(reward).to(plan) * (-4 / len(plan))
        start = make_feasible(Dense(plan), *problem.weights)
        steps = frank_wolfe.descend(problem.with_pairwise(Dense(linear)), start)
        run = iterate(steps, STEPS, TOL, problem.spread)
        job.log.record("refine", "FrankWolfe", run)
        return _rounded(job, problem, run.state)

    image = repair.solve_part(pair, filled(pair.anchors), np.flatnonzero(pair.anchors < 0), solve)
    # Gradients cannot see that the two ends of a heavy edge have changed places.
    kept = pair.agreements(image).sum(1) / np.diff(pair.g.starts).clip(1)
    worst = kept[: pair.g.size].argsort()[:SUSPECTS]
    thorough = replace(pair, odds=pair.odds._replace(scan=len(pair)))
    climb(thorough, image, worst[pair.anchors[worst] < 0], 1)
    return image

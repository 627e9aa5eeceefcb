"""`solve` and `distance`: the spaces exactly as given, in their own units."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..matrices import Factored, Matrix, wide
from ..problem import Problem
from ..results.solution import Solution
from ..solvers.base import Solver
from ..solvers.entropic import Entropic
from ..solvers.frank_wolfe import FrankWolfe
from ..solvers.mirror import LowRank
from ..solvers.refine import refine
from ..solvers.search import thorough
from ..space import Space
from .inputs import PLAIN_EDGES, EdgeOptions, as_spaces
from .job import Job
from .problems import as_given, compressed, prepare, structure
from .terms import read_terms

OUTRIGHT = 400**2  # pairs of points up to which a full-rank solver is as quick as a low-rank one


def solve(
    source: Any,
    target: Any,
    *,
    features: Any = None,
    alpha: float = 0.5,
    mass: float | None = None,
    relax: str | None = None,
    unbalanced: float | None = None,
    solver: Solver | None = None,
    init: Any = None,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Solution:
    """Run one solver: by default FrankWolfe up to 400 x 400 points, and LowRank beyond.

    `init` is a plan, or one or more of "principal_axes", "lower_bound", "kmeans" and "random";
    by default all four are tried. `features` and `alpha` make the problem fused, and `mass`,
    `relax` or `unbalanced` relax its marginals, as in `match` but in the spaces' own units.
    """
    x, y = as_spaces(source, target, PLAIN_EDGES)
    terms = read_terms(x, y, features, alpha, None, mass, relax, unbalanced)
    job = Job(x, y, seed, device, dtype, terms)
    with job.running():
        problem = as_given(job, prepare(job))
        rescaled = problem.rescaled(job.dtype)
        run = job.solve(rescaled, _default(problem) if solver is None else solver, init)
        outcome = job.outcome(rescaled, run.state)
        if isinstance(run.state, Factored) and problem.balanced and features is None:
            loss = problem.unscale(rescaled, float(run.loss))  # already summed in wide precision
        else:
            loss = float(problem.loss(run.state.to(wide(job.device))))
        return Solution(*job.report(outcome, lambda: loss))


def _default(problem: Problem) -> Solver:
    if problem.shape[0] * problem.shape[1] > OUTRIGHT:
        return LowRank()
    return FrankWolfe() if problem.balanced else Entropic()


def distance(
    source: Any,
    target: Any,
    *,
    normalize: bool = False,
    solver: Solver | None = None,
    weighted: bool = True,
    length: str | None = None,
    strength: str | None = None,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Any:
    """The root of the loss of the best plan found: an upper bound on the GW distance.

    Costs are Euclidean for points, shortest paths for graphs and geodesics for meshes.
    `normalize` first scales each to a root mean square of 1. The result is a float, or a tensor
    if an input requires grad; its gradient is taken at the fixed plan.
    """
    spaces = as_spaces(
        source, target, EdgeOptions(weighted=weighted, length=length, strength=strength)
    )
    job = Job(*spaces, seed, device, dtype)
    with job.running():
        problem = structure(job)
        if (len(problem.x), problem.x.mean_square) > (len(problem.y), problem.y.mean_square):
            job = Job(spaces[1], spaces[0], seed, device, dtype)  # one value for both orders
        plan = _best_plan(job, solver).to(wide(job.device))
    wants_grad = torch.is_grad_enabled() and any(space.differentiable for space in spaces)
    with job.running(), torch.set_grad_enabled(wants_grad):
        problem = as_given(job)
        if wants_grad:
            _require_gradient(job.spaces)
        loss = problem.loss(plan, normalize)
        if not wants_grad:
            return float(loss) ** 0.5
        return _root(loss).to(job.result_dtype)


def _best_plan(job: Job, solver: Solver | None) -> Matrix:
    if solver is not None:
        return job.solve(prepare(job).rescaled(job.dtype), solver, None).state
    problem = prepare(job, (compressed(job.spaces[0]), compressed(job.spaces[1])))
    solver = _default(problem)
    if isinstance(solver, FrankWolfe):
        return job.solve(problem.rescaled(wide(job.device)), solver, None).state
    plan = job.solve(problem.rescaled(job.dtype), solver, None, thorough(problem, keep=2)).state
    return refine(
        problem.rescaled(wide(job.device)), plan.to(wide(job.device)), True, job.rng
    ).state


def _require_gradient(spaces: tuple[Space, Space]) -> None:
    for space in spaces:
        probe = space.cost.at(*[torch.zeros(1, dtype=torch.int64, device=space.weights.device)] * 2)
        if space.differentiable and not probe.requires_grad:
            raise ValueError(
                f"no gradient flows through the cost of {space}; detach the input, or use an exact"
                " cost: metric='sqeuclidean', or Space.from_matrix"
            )


def _root(loss: Tensor) -> Tensor:
    """With a gradient of 0, not infinity, at 0."""
    return torch.where(loss > 0, loss, 1).sqrt() * (loss > 0)

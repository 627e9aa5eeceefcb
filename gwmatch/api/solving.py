"""`solve`: the spaces exactly as given, in their own units."""

from __future__ import annotations

from typing import Any

from .._interrupts import whole_imports
from ..autodiff import no_gradient
from ..gromov.solvers.base import Solver
from ..gromov.solvers.entropic import Entropic
from ..gromov.solvers.frank_wolfe import FrankWolfe
from ..gromov.solvers.mirror import LowRank
from ..linalg.matrices import Factored, wide
from ..matching.general.strategy import as_copies
from ..matching.job import Job, Outcome
from ..matching.problems import as_given, plan_loss, prepare
from ..matching.terms import read_terms
from ..results.solution import Solution
from .gradients import is_tracked, result_type, tracked_features, with_gradient
from .inputs import PLAIN_EDGES, as_spaces

OUTRIGHT = 400**2  # pairs of points up to which a full-rank solver is as quick as a low-rank one


@whole_imports()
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
    If an input requires grad, `loss` is a tensor.
    """
    x, y = as_spaces(source, target, PLAIN_EDGES)
    terms = read_terms(x, y, features, alpha, None, mass, relax, unbalanced)
    job = Job(x, y, seed, device, dtype, terms)
    with job.running():
        outcome = as_copies(job, False) if solver is None and init is None else None
        solver = _default(job) if solver is None else solver
        if outcome is None:
            outcome, loss = _descended(job, solver, init)
        else:
            loss = plan_loss(job, outcome.plan)
        coupling, reported, error, stages = job.report(outcome, lambda: loss)
    if not is_tracked((x, y), tracked := tracked_features((x, y), features)):
        return Solution(coupling, reported, error, stages)
    varying = with_gradient(job, outcome.plan, loss, tracked, isinstance(solver, FrankWolfe))
    varying = (outcome.mass or terms.mass) ** 2 * varying.to(result_type(job, tracked, dtype))
    if terms.unbalanced or isinstance(solver, Entropic):
        remedy = "its plan minimises more than that; use FrankWolfe or LowRank"
        varying = no_gradient(varying, [varying], "an entropic or unbalanced loss", remedy)
    return Solution(coupling, lambda: varying, error, stages)


def _default(job: Job) -> Solver:
    if len(job.weights[0]) * len(job.weights[1]) > OUTRIGHT:
        return LowRank()
    return FrankWolfe() if all(rule.exact for rule in job.terms.rules) else Entropic()


def _descended(job: Job, solver: Solver, init: Any) -> tuple[Outcome, float]:
    problem = as_given(job, prepare(job))
    rescaled = problem.rescaled(job.dtype)
    run = job.solve(rescaled, solver, init)
    if isinstance(run.state, Factored) and problem.balanced and problem.linear is None:
        loss = problem.unscale(rescaled, float(run.loss))  # already summed in wide precision
    else:
        loss = float(problem.loss(run.state.to(wide(job.device))))
    return job.outcome(rescaled, run.state), loss

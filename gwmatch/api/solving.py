"""`solve`: the spaces exactly as given, in their own units."""

from __future__ import annotations

from typing import Any

from .. import sizes
from .._interrupts import whole_imports
from ..autodiff import no_gradient
from ..gromov.multiscale import Hierarchy
from ..gromov.search import Start
from ..gromov.solvers.base import Solver
from ..gromov.solvers.entropic import Entropic
from ..gromov.solvers.frank_wolfe import FrankWolfe
from ..gromov.solvers.mirror import LowRank
from ..linalg.matrices import Factored, Matrix, wide
from ..matching.general.pins import as_copies
from ..matching.job import Job, Options, Outcome, checked
from ..matching.log import Log
from ..matching.problems import as_given, plan_loss, prepare
from ..matching.terms import read_terms
from ..results.solution import Solution
from .gradients import is_tracked, result_type, tracked_features, with_gradient
from .inputs import PLAIN_EDGES, as_spaces


@whole_imports()
def solve(
    source: Any,
    target: Any,
    *,
    features: Any = None,
    cost: Any = None,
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
    """Run one GW solver on the spaces exactly as given, in their own units.

    It minimises `sum (A[i, k] - B[j, l])^2 P[i, j] P[k, l]` over plans P whose marginals are the
    spaces' weights (Mémoli 2011). The result is a local optimum.

    Args:
        source, target: As in `match`.
        features, cost, alpha: Fused GW: `(1 - alpha) <M, P> + alpha * loss`. M is `cost`, plus the
            squared distance between numeric features, plus 1 for each text column that differs.
        mass, relax, unbalanced: Partial, semi-relaxed or unbalanced GW. Give at most one.
        solver: By default `FrankWolfe()` up to 400 x 400 points, or `Entropic()` if unbalanced; and
            `LowRank()` beyond.
        init: A plan, a `Coupling` or a result. Or one or more kinds of start: "lower_bound" pairs
            points of equal eccentricity, "principal_axes" lines up the costs' axes, "random" does
            so through random maps, and "kmeans" pairs far-apart centres. "auto" tries all four, and
            so does the default, unless the inputs are plainly copies.
        seed, device, dtype: As in `match`.

    Returns:
        A `Solution`. If an input requires grad, its `loss` is a tensor.

    Example:
        >>> x, y = np.random.default_rng(0).random((2, 1000, 3))
        >>> result = gw.solve(x, y, solver=gw.LowRank(rank=10))
        >>> result.coupling.q.shape
        (1000, 10)
    """
    log = Log()
    x, y = as_spaces(source, target, PLAIN_EDGES)
    terms = read_terms(
        x, y, features, alpha, cost=cost, mass=mass, relax=relax, unbalanced=unbalanced
    )
    options = Options(checked(solver), init)
    job = Job.of(x, y, seed, device, dtype, terms=terms, options=options, log=log)
    solver = solver or _default(job)
    with job.running():
        if outcome := as_copies(job, soft=False):
            loss = plan_loss(job, outcome.plan)
        else:
            outcome, loss = _descended(job, solver)
        coupling, reported, error = job.report(outcome, lambda: loss)
    stages = log.closed()
    if not is_tracked((x, y), tracked := tracked_features((x, y), features), cost):
        return Solution(coupling, reported, error, stages)
    vertex = isinstance(solver, FrankWolfe) and all(rule.exact for rule in terms.rules)
    varying = with_gradient(job, outcome.plan, loss, tracked, vertex)
    carried = outcome.mass or terms.mass
    varying = carried**2 * varying + carried * (1 - alpha) * terms.offset
    varying = varying.to(result_type(job, [*tracked, cost], dtype))
    if terms.unbalanced or isinstance(solver, Entropic):
        remedy = "its plan minimises more than that; use FrankWolfe or LowRank"
        varying = no_gradient(varying, [varying], "an entropic or unbalanced loss", remedy)
    return Solution(coupling, lambda: varying, error, stages)


def _default(job: Job) -> Solver:
    if len(job.weights[0]) * len(job.weights[1]) > sizes.FULL_RANK**2:
        return LowRank()
    return FrankWolfe() if all(rule.linear for rule in job.terms.rules) else Entropic()


def _descended(job: Job, solver: Solver) -> tuple[Outcome, float]:
    problem = as_given(job, prepare(job))
    rescaled = problem.rescaled(job.dtype)
    search, cells = solver.plan_search(rescaled)
    start: Start | Matrix | None = job.given_plan
    if start is None:
        start = job.search(search, Hierarchy.of(rescaled, max(cells, search.rounds[-1].cells)))
    else:
        job.log.record("init", "given plan")
    run = job.descend(rescaled, solver, start)
    if isinstance(run.state, Factored) and problem.balanced and problem.linear is None:
        loss = problem.unscale(rescaled, float(run.loss))  # already summed in wide precision
    else:
        loss = float(problem.loss(run.state.to(wide(job.device))))
    return job.outcome(rescaled, run.state), loss

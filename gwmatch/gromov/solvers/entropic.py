"""Full-rank entropic Gromov-Wasserstein."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from math import ceil, log2

from ..._iterate import Run, iterate
from ...linalg.matrices import Dense, Matrix
from ...ot.core.exact import make_feasible
from ..anneal import anneal, cooling
from ..problem import Problem
from ..search import Start
from .base import FullRank, require_positive

DEFAULT_EPSILON = 0.01  # of the problem's spread
HOTTEST = 0.02  # a smaller epsilon is approached from here, halving at each step
SWEEPS, PARTIAL_SWEEPS = 100, 10  # in a step; free marginals move with the next gradient anyway
COLDEST = 1e-7  # below this, float32 costs are noise


@dataclass(frozen=True)
class Entropic(FullRank):
    """Entropic GW (Peyré, Cuturi, Solomon 2016), on a dense plan of up to 16,384^2 entries.

    It minimises the GW loss less `epsilon` times the plan's entropy. A step takes quadratic time on
    factored costs, and cubic time on dense ones.

    Args:
        epsilon: In the units of the loss, as in POT; in `match`, of the costs that it chose. The
            default is 0.02 times the product of the two costs' standard deviations.
        max_iter: The most steps.
        tol: It stops when a step changes the loss by less than this share.

    Example:
        >>> x = np.random.default_rng(0).random((30, 2))
        >>> gw.solve(x, x, solver=gw.Entropic(epsilon=0.01)).coupling
        Coupling(30 x 30, dense)
    """

    epsilon: float | None = None
    _: KW_ONLY
    max_iter: int = 200
    tol: float = 1e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epsilon is not None:
            require_positive("epsilon", self.epsilon)

    def run(self, problem: Problem, start: Start | Matrix) -> Run[Matrix]:
        spread = problem.spread
        share = DEFAULT_EPSILON if self.epsilon is None else self.epsilon / problem.unit / spread
        share = min(max(share, COLDEST), 1 / COLDEST)
        hot = max(share, HOTTEST)
        schedule = cooling(hot * spread, share * spread, 1 + ceil(log2(hot / share)))
        sweeps = PARTIAL_SWEEPS if problem.partial else SWEEPS
        steps = anneal(problem, Dense(self.dense_plans(start)), schedule, sweeps, self.tol)
        run = iterate(steps, self.max_iter, self.tol, spread)
        best = run.loss.argmin()
        plan = Dense(run.state.dense()[best])
        return Run(
            make_feasible(plan, *problem.marginals(plan)), run.loss[best], run.status, run.history
        )

"""Co-optimal transport (Redko, Vayer, Flamary, Courty 2020): rows and columns matched at once."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._iterate import Step, iterate
from .._kernels.guard import guarded
from .._limits import require_memory
from ..adapters.arrays import as_tensor, as_weights
from ..gromov.solvers.base import require_positive
from ..linalg.matrices import Dense, Matrix
from ..results.coupling import Coupling
from ._call import Call
from .core.exact import exact
from .core.marginals import BALANCED
from .core.sinkhorn import annealed

SWEEPS, BALANCE = 2000, 1e-5  # of each entropic plan: the most sweeps, and the marginal error


class CoTransport(NamedTuple):
    samples: Coupling  # between the rows
    features: Coupling  # between the columns
    value: Any  # without the entropy
    converged: bool


def _cost(x: Tensor, y: Tensor, columns: Matrix) -> Tensor:
    """Between the rows, under a plan between the columns."""
    p, q = columns.marginals()
    return (x.square() @ p)[:, None] + y.square() @ q - 2 * x @ (columns @ y.mT)


def _plan(cost: Tensor, a: Tensor, b: Tensor, epsilon: float | None) -> Matrix:
    if epsilon is None:
        return exact(cost, a, b)
    size = float(cost.max() - cost.min())
    return annealed(Dense(cost), a, b, epsilon, size, b * 0, SWEEPS, BALANCE, BALANCED).plan()


@guarded()
def co_optimal(
    X: Any,
    Y: Any,
    a: Any = None,
    b: Any = None,
    *,
    feature_weights: tuple[Any, Any] = (None, None),
    epsilon: float | None = None,
    tol: float = 1e-6,
    max_iter: int = 100,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> CoTransport:
    """Match the rows and the columns of two tables at once (Redko et al. 2020).

    It minimises `sum (X[i, k] - Y[j, l])^2 P[i, j] Q[k, l]`. The two plans take turns, from a flat
    Q, and reach a local optimum.

    Args:
        X, Y: The tables.
        a, b: The weights of their rows.
        feature_weights: A pair, of the weights of their columns.
        epsilon: Makes each turn entropic. By default it is exact.
        tol, max_iter: When to stop.
        seed, device, dtype: As in `exact`.

    Returns:
        A result with the plans `samples` and `features`, `converged`, and `value`, which has the
        gradient in X and Y at those plans.

    Example:
        >>> table = np.random.default_rng(0).random((20, 3)) + [0, 2, 4]
        >>> gw.ot.co_optimal(table, table[:, ::-1]).features.dense().argmax(1).tolist()
        [2, 1, 0]
    """
    call = Call([X, Y, a, b, *feature_weights], seed, device, dtype)
    x, y = (call.here(as_tensor(*side, 2)).to(call.wide) for side in ((X, "X"), (Y, "Y")))
    if epsilon is not None:
        require_positive("epsilon", epsilon)
    require_positive("tol", tol)
    require_positive("max_iter", max_iter, Integral)
    entries = len(x) * len(y) + x.shape[1] * y.shape[1]
    require_memory(24 * entries, f"plans of {entries:,} entries", "pass a sample")
    a, b = call.weights(a, b, (len(x), len(y)))
    c, d = (
        as_weights(w, side.shape[1], call.device, "feature_weights")
        for w, side in zip(feature_weights, (x, y))
    )

    def turns() -> Iterator[Step[tuple[Matrix, Matrix]]]:
        columns: Matrix = Dense(torch.outer(c, d))
        while True:
            rows = _plan(_cost(x, y, columns), a, b, epsilon)
            columns = _plan(cost := _cost(x.mT, y.mT, rows), c, d, epsilon)
            yield Step((rows, columns), columns.inner(Dense(cost)))

    with torch.no_grad():
        run = iterate(turns(), max_iter, tol, float(x.var() + y.var()) if entries > 2 else 1.0)
    rows, columns = run.state
    value = columns.inner(Dense(_cost(x.mT, y.mT, rows))).clamp(min=0)
    plans = (call.fixed_plan(plan, "a co-optimal plan") for plan in run.state)
    return CoTransport(next(plans), next(plans), call.export(value), run.status == "converged")

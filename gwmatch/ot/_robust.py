"""The mixture of models that does best against an adversary (Meunier, Scetbon et al. 2021)."""

from __future__ import annotations

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._iterate import iterate
from .._kernels.guard import guarded
from ..adapters.arrays import as_tensor
from ..autodiff import change
from ..gromov.solvers.base import require_positive
from ._call import Call
from .core import mixtures

METHODS = "smoothed", "subgradient", "exact"
DEFAULT_EPSILON = 0.003  # of the losses' standard deviation


class Mixture(NamedTuple):
    weights: Any
    value: Any  # the mean over samples of the mixture's worst loss
    objective: Any  # the same with a soft maximum, if smoothed
    converged: bool


@guarded()
def robust_mixture(
    losses: Any,
    *,
    method: str = "smoothed",
    epsilon: float | None = None,
    tol: float = 1e-3,
    max_iter: int = 5000,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Mixture:
    """The mixture of models with the least mean worst-case loss (Meunier et al. 2021).

    It minimises `mean_i max_j sum_k weights[k] * losses[k, i, j]` over weights that sum to 1.

    Args:
        losses: Of model k, on perturbation j of sample i.
        method: "smoothed" takes accelerated steps on a soft maximum, "subgradient" steps on the
            maximum itself, and "exact" solves the linear program.
        epsilon: The soft maximum is `epsilon * log(mean_j exp(. / epsilon))`.
        tol: Bounds the duality gap, as a share of the objective.
        max_iter: The most steps.
        seed, device, dtype: As in `exact`.

    Returns:
        A result with the `weights`, their `value`, the smoothed `objective`, and `converged`.

    Example:
        >>> gw.ot.robust_mixture([[[1.0, 0.0]], [[0.0, 1.0]]], method="exact").weights.tolist()
        [0.5, 0.5]
    """
    call = Call([losses], seed, device, dtype)
    given = call.here(as_tensor(losses, "losses", 3))
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}")
    if epsilon is not None and method != "smoothed":
        raise ValueError("epsilon applies only to method='smoothed'")
    table, (models, samples, ways) = given.detach(), given.shape
    size = float(table.std(correction=0)) or 1.0
    heat = DEFAULT_EPSILON * size if epsilon is None else epsilon
    require_positive("epsilon", heat)
    require_positive("tol", tol)
    require_positive("max_iter", max_iter, Integral)

    def attack(weights: Tensor) -> tuple[Tensor, Tensor]:
        """The objective, and the adversary's odds of each perturbation."""
        mixed = torch.tensordot(weights, table, 1)
        top, worst = mixed.max(1, keepdim=True)
        if method != "smoothed":
            return top.mean(), torch.zeros_like(mixed).scatter_(1, worst, 1 / samples)
        odds = ((mixed - top) / heat).clamp_(min=-80).exp_()
        total = odds.sum(1, keepdim=True)
        return (top + heat * (total / ways).log()).mean(), odds / (total * samples)

    def oracle(weights: Tensor) -> tuple[Tensor, Tensor]:
        objective, odds = attack(weights)
        return objective, table.flatten(1) @ odds.flatten()

    if method == "exact":
        (weights, odds), converged = _linear_program(table / size), True
    else:
        first = table.new_full((models,), 1 / models)
        steps = (
            mixtures.accelerated(oracle, first, 0.1 / size)
            if method == "smoothed"
            else mixtures.subgradient(oracle, first)
        )
        run = iterate(steps, max_iter, tol, 100 * size)
        weights, odds, converged = run.state, attack(run.state)[1], run.status == "converged"
    objective = attack(weights)[0] + change((torch.tensordot(weights, given, 1) * odds).sum())
    worst = torch.tensordot(weights, table, 1).amax(1).mean()
    value = call.fixed(worst, "an inexact value", "use method='exact', or a smoothed objective")
    pair = {"exact": (objective, objective), "smoothed": (value, objective)}.get(
        method, [value] * 2
    )
    weights = call.fixed(weights, "a mixture's weights", "detach them")
    return Mixture(call.export(weights), call.export(pair[0]), call.export(pair[1]), converged)


def _linear_program(losses: Tensor) -> tuple[Tensor, Tensor]:
    """The unknowns are the weights, and then each sample's worst loss."""
    from scipy import sparse
    from scipy.optimize import linprog

    models, samples, ways = losses.shape
    mixed = sparse.csr_array(losses.flatten(1).mT.cpu().numpy())
    above = sparse.hstack([mixed, -sparse.kron(sparse.eye(samples), np.ones((ways, 1)))])
    worst, bounds = (
        np.arange(models + samples) >= models,
        [(0, 1)] * models + [(None, None)] * samples,
    )
    found = linprog(1.0 * worst, above, np.zeros(samples * ways), [1.0 * ~worst], [1], bounds)
    if not found.success:
        raise FloatingPointError(f"the linear program failed: {found.message}")
    odds = -found.ineqlin.marginals.reshape(samples, ways) / samples
    return torch.from_numpy(found.x[:models]).to(losses), torch.from_numpy(odds).to(losses)

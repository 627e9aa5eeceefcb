"""Entropic transport (Cuturi 2013): the one loop, for every form of cost and every rule."""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _kernels
from ..._iterate import looks_every
from ..._kernels.reference import LOG_CUT, LOG_DRIFT, SWEEPS
from ...linalg.matrices import Dense, Matrix, Sparse
from .anderson import Anderson
from .gibbs import AnyCost, gibbs, sweep
from .marginals import BALANCED, Rules

PLAIN_WORK = 3e7  # entries that plain sweeps visit in the time of a dozen accelerated ones
COOLING = 4.0  # epsilon's fall from one stage to the next
WARM = 0.015  # annealing starts below this share of the cost's range


class Scaled(NamedTuple):
    """The plan `diag(u) kernel diag(v)`, whose rows keep their rule."""

    kernel: Matrix
    u: Tensor
    v: Tensor
    top: Tensor  # the kernel is `exp((g - cost - top) / epsilon)`
    g: Tensor
    epsilon: float
    error: float  # the columns' L1 error, for the worst item
    sweeps: int

    @property
    def potential(self) -> Tensor:
        return self.g + self.epsilon * self.v.to(self.g).log()

    def plan(self) -> Matrix:
        """It takes over the kernel's memory, unless autograd needs that."""
        kernel = self.kernel
        if isinstance(kernel, Dense | Sparse) and not torch.is_grad_enabled():
            return kernel.like(
                kernel.values.mul_(kernel.by_col(self.v)).mul_(kernel.by_row(self.u))
            )
        return kernel.scaled(self.u, self.v)


def scale(
    cost: AnyCost,
    a: Tensor,
    b: Tensor,
    epsilon: float,
    g: Tensor,
    max_sweeps: int,
    tol: float,
    rules: Rules,
    accelerate: bool = False,
) -> Scaled:
    """Sweep from the column potential g until the columns are within `tol` of their rule, in L1.

    The kernel's rows have a peak near 1, so no epsilon can overflow it.
    """

    def scaling(side: int, sums: Tensor, offset: Tensor) -> Tensor:
        rule, weights = rules[side], b if side else a
        if not rule.exact:
            weights = rule.marginal(sums.log() + offset / epsilon, weights, epsilon).to(sums)
        return weights / sums

    def rows(v: Tensor) -> tuple[Tensor, Tensor]:
        if rules[0].exact:
            return sweep(kernel, v, a, accelerate)
        u = scaling(0, kernel.matvec(v), top)
        return u, kernel.T.matvec(u)

    def plain(v: Tensor, most: int) -> tuple[Tensor, int]:
        if isinstance(kernel, Dense) and exact:
            return _kernels.balance(kernel, v, a, b, most, float(tol))
        for _ in range(min(most, SWEEPS)):
            v = scaling(1, rows(v)[1], sunk)
        return v, min(most, SWEEPS)

    kernel: Any
    mixer, count, stride, exact = None, 0, looks_every(b), rules[0].exact and rules[1].exact
    unaided = 0 if accelerate else max_sweeps  # how many plain sweeps come first
    if accelerate and exact and isinstance(cost, Dense) and _kernels.sweeps_freely(cost, a, b):
        unaided = min(int(PLAIN_WORK / cost.values.numel()) // 100 * 100, max_sweeps // 2)
    while True:
        kernel = None  # its memory is free for the next
        (kernel, top), v, sunk = gibbs(cost, g, epsilon, a), torch.ones_like(b), -g
        drifted = False
        while not drifted:
            if accelerate and count >= unaided:
                mixer = mixer or Anderson(b)
            else:
                v, run = plain(v, unaided - count)
                count += run
                if count >= max_sweeps and not tol:  # nobody asks for the error
                    u = scaling(0, kernel.matvec(v), top)
                    return Scaled(kernel, u, v, top, g, epsilon, inf, count)
            u, columns = rows(v)
            due = scaling(1, columns, sunk)
            if count >= max_sweeps or count % stride == 0 or mixer is None:
                error = ((v - due) * columns).abs().sum(-1).max()
                error, drift = torch.stack([error, v.log().abs().max()]).tolist()
                if count >= max_sweeps or not (error > tol or (accelerate and drift > LOG_DRIFT)):
                    return Scaled(kernel, u, v, top, g, epsilon, error, count)
                drifted = drift > LOG_DRIFT
            if mixer is None:
                v, count = due, count + 1
            elif not drifted:
                step, count = mixer((due / v).log(), (due - v) * columns), count + 1
                v = (v.log() + step).clamp_(LOG_CUT, -LOG_CUT).exp_()
                drifted = v.is_cpu and bool(v.log().abs().max() > LOG_DRIFT)
        g = g + epsilon * v.to(g).log()


def sinkhorn[Entries: Dense | Sparse](
    cost: Entries,
    a: Tensor,
    b: Tensor,
    epsilon: float,
    potential: Tensor | None = None,
    *,
    max_sweeps: int,
    tol: float = 0.0,
    rules: Rules = BALANCED,
) -> tuple[Entries, Tensor]:
    """A few plain sweeps: the plan, and the column potential, to warm-start a next call."""
    g = torch.zeros_like(b) if potential is None else potential
    found = scale(cost, a, b, epsilon, g, max_sweeps, tol, rules)
    return found.plan(), found.potential  # type: ignore[return-value]


def annealed(
    cost: AnyCost,
    a: Tensor,
    b: Tensor,
    epsilon: float,
    size: float,
    g: Tensor,
    max_sweeps: int,
    tol: float,
    rules: Rules,
) -> Scaled:
    """Accelerated, and cooled by stages from a cost of that `size`. g is a first potential."""
    stages, spent, log_b = [epsilon], 0, b.to(g).log()
    while stages[0] * COOLING < WARM * size:
        stages.insert(0, stages[0] * COOLING)
    for warmer in stages[:-1]:  # the colder the end, the less it can mend what these leave
        rough = max(tol, min(3e-2, 3 * (epsilon / size) ** 0.75))
        budget = max_sweeps // (2 * len(stages))
        found = scale(cost, a, b, warmer, g + warmer * log_b, budget, rough, rules, True)
        g, spent = found.potential - warmer * log_b, spent + found.sweeps
        del found
    found = scale(cost, a, b, epsilon, g + epsilon * log_b, max_sweeps - spent, tol, rules, True)
    return found._replace(sweeps=found.sweeps + spent)


def dual_value(cost: Dense | Sparse, a: Tensor, b: Tensor, potential: Tensor) -> Tensor:
    """A lower bound on the cost of any plan: the higher, the better the potential."""
    gains = cost.like(cost.by_col(potential) - cost.values).row_max()
    return (potential @ b - gains @ a).sum()

"""Sorting as transport to a row of slots, smoothed by entropy (Cuturi, Teboul, Vert 2019)."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._kernels.guard import guarded
from ..adapters.arrays import as_tensor
from ..linalg.matrices import Matrix
from ._call import Call
from ._cost import Cost
from ._entropic import Settings, finished, held, solve


def _plan(call: Call, x: Tensor, slots: Tensor, epsilon: float, tol: float) -> Matrix:
    """From the values, squashed into (0, 1), to evenly spaced slots of the given weights."""
    ranked, n = x.sort().values, x.shape[-1]
    low, middle, high = (ranked[..., k, None] for k in (n // 4, (n - 1) // 2, -1 - n // 4))
    centred, quartiles = x - middle, (high - low) / 1.35  # a deviation that ignores outliers
    spread = torch.where(quartiles > 0, quartiles, centred.abs().mean(-1, keepdim=True))
    squashed = (centred / torch.where(spread > 0, spread, 1)).sigmoid()
    places = torch.linspace(0, 1, slots.shape[-1], dtype=x.dtype, device=x.device)
    cost = held(call, Cost.from_points(squashed[..., None], places[:, None]))
    settings = Settings.of((torch.ones(()), 1.0), epsilon, None, tol, 100_000, "implicit")
    return finished(solve(call, cost, [_even(x), slots], settings)).plan


def _even(x: Tensor) -> Tensor:
    return x.new_full(x.shape[-1:], 1 / x.shape[-1])


def _means(plan: Matrix, values: Tensor) -> Tensor:
    centre = values.detach().mean(-1, keepdim=True)
    sums, mass = (plan.matvec(t.to(plan.dtype)) for t in (values - centre, torch.ones_like(values)))
    return centre + sums / mass.clamp(min=1e-30)


@guarded()
def soft_sort(
    x: Any,
    *,
    epsilon: float = 1e-2,
    tol: float = 1e-4,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Any:
    """Smooth sorting along the last axis, by entropic transport (Cuturi, Teboul, Vert 2019).

    Args:
        x: The values.
        epsilon: It has no unit: values are first squashed into (0, 1) by their median and
            quartiles. The default blurs a few per cent of that range.
        tol, seed, device, dtype: As in `sinkhorn`.

    Returns:
        An array of the same shape.

    Example:
        >>> gw.ot.soft_sort([3.0, 1.0, 2.0], epsilon=1e-3).round(1).tolist()
        [1.0, 2.0, 3.0]
    """
    call = Call([x], seed, device, dtype)
    x = call.here(as_tensor(x, "x", 1, batch=True))
    return call.export(_means(_plan(call, x, _even(x), epsilon, tol).T, x))


@guarded()
def soft_rank(
    x: Any,
    *,
    epsilon: float = 1e-2,
    tol: float = 1e-4,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Any:
    """Smooth ranks along the last axis.

    Args:
        x, epsilon, tol, seed, device, dtype: As in `soft_sort`.

    Returns:
        Each value's position after `soft_sort`, from 0.

    Example:
        >>> gw.ot.soft_rank([3.0, 1.0, 2.0], epsilon=1e-3).round(1).tolist()
        [2.0, 0.0, 1.0]
    """
    call = Call([x], seed, device, dtype)
    x = call.here(as_tensor(x, "x", 1, batch=True))
    ranks = torch.arange(x.shape[-1]).to(x)
    return call.export(_means(_plan(call, x, _even(x), epsilon, tol), ranks))


@guarded()
def soft_quantile(
    x: Any,
    q: Any,
    *,
    epsilon: float = 1e-2,
    tol: float = 1e-4,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Any:
    """Smooth quantiles along the last axis, in linear time.

    Args:
        q: One or more levels between 0 and 1.
        x, epsilon, tol, seed, device, dtype: As in `soft_sort`.

    Returns:
        For each level, the mean of what is sent to a slot one value wide.

    Example:
        >>> round(float(gw.ot.soft_quantile(np.arange(101.0), 0.5)))
        50
    """
    call = Call([x, q], seed, device, dtype)
    x = call.here(as_tensor(x, "x", 1, batch=True))[..., None, :]
    levels = call.here(as_tensor(q.reshape(-1) if isinstance(q, Tensor) else np.ravel(q), "q", 1))
    if not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError("q must lie between 0 and 1")
    n = x.shape[-1]
    slots = torch.stack([levels * (n - 1), torch.ones_like(levels), (1 - levels) * (n - 1)], 1) / n
    found = _means(_plan(call, x, slots, epsilon, max(tol / n**0.5, 1e-12)).T, x)[..., 1]
    return call.export(found if np.ndim(q) else found[..., 0])

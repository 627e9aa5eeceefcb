"""Transport in closed form: on a line, on many lines, and between Gaussians."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._kernels.guard import guarded
from .._threads import one_thread
from ..adapters.arrays import as_tensor
from ..autodiff import root
from ..gromov.solvers.base import require_positive
from ..linalg.matrices import row_blocks
from ._call import Call, Transport
from ._cost import as_clouds
from .core.exact import marginal_error, monotone, quantiles


def _check_power(p: Any) -> None:
    if not (isinstance(p, Real) and 1 <= float(p) < np.inf):
        raise ValueError(f"p must be a number of at least 1, not {p!r}")


def _order(x: Tensor) -> Tensor:
    """NumPy's sorts are vectorised, and several times faster than torch's."""
    return torch.from_numpy(x.detach().numpy().argsort()) if x.is_cpu else x.argsort()


def _sorted(x: Tensor) -> Tensor:
    if x.is_cpu and not x.requires_grad:
        return torch.from_numpy(np.sort(x.numpy()))
    return x.gather(-1, _order(x))


@guarded()
def wasserstein_1d(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    p: float = 2,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Transport:
    """Transport between two lists of numbers, whose best plan keeps their order.

    Args:
        x, y: The numbers.
        p: The cost is `|x - y|^p`.
        a, b, seed, device, dtype: As in `exact`.

    Returns:
        A `Transport`, whose `value` is the p-th power of the distance.

    Example:
        >>> gw.ot.wasserstein_1d([0.0, 1.0], [3.0, 2.0]).value
        4.0
    """
    _check_power(p)
    call = Call([x, y, a, b], seed, device, dtype)
    x, y = (call.here(as_tensor(t, name, 1)) for t, name in ((x, "x"), (y, "y")))
    a, b = call.weights(a, b, (len(x), len(y)))
    plan = monotone(a, b, _order(x), _order(y))
    value = call.export(plan.values @ (x[plan.rows] - y[plan.cols]).abs() ** p)
    with torch.no_grad():
        error = marginal_error(plan, a, b)
    return Transport(value, value, call.coupling(plan), None, error)


@guarded()
def sliced(
    x: Any,
    y: Any,
    a: Any = None,
    b: Any = None,
    *,
    p: float = 2,
    projections: Any = 100,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Any:
    """The sliced Wasserstein distance (Rabin et al. 2011).

    Args:
        x, y: Two clouds in one space.
        p: The cost along a direction is `|x - y|^p`.
        projections: How many directions to draw, or a (k, d) array of them.
        a, b, seed, device, dtype: As in `exact`.

    Returns:
        The p-th root of the mean cost along the directions.

    Example:
        >>> round(gw.ot.sliced([[0.0, 0.0]], [[3.0, 4.0]], projections=[[1.0, 0.0]]), 3)
        3.0
    """
    _check_power(p)
    call, even = Call([x, y, a, b, projections], seed, device, dtype), a is None and b is None
    x, y = call.parts(as_clouds(x, y))
    a, b = call.weights(a, b, (len(x), len(y)))
    if np.ndim(projections) == 0:
        require_positive("projections", projections, Integral)
        projections = torch.randn(projections, x.shape[1], generator=call.rng, dtype=torch.float64)
    ways, centre = as_tensor(projections, "projections", 2).to(x), x.detach().mean(0)
    if ways.shape[1] != x.shape[1] or not ways.any(1).all():
        raise ValueError(f"projections must be directions with {x.shape[1]} coordinates")
    ways = ways / ways.norm(dim=1, keepdim=True)
    x, y, ways = (t.to(call.working()) for t in (x - centre, y - centre, ways))
    i, j, mass = quantiles(a, b)
    total = a.new_zeros(())
    with one_thread():
        for some in row_blocks(len(ways), len(x) + len(y), 1 << 20, on=x):
            u, v = ways[some] @ x.mT, ways[some] @ y.mT
            if even:  # then one pairing of ranks serves every direction
                u, v = _sorted(u), _sorted(v)
                gaps = u - v if len(x) == len(y) else u[:, i] - v[:, j]
                mass = a if len(x) == len(y) else mass
            else:
                rows, cols = _order(u), _order(v)
                i, j, mass = quantiles(a[rows], b[cols])
                gaps = u.gather(1, rows.gather(1, i)) - v.gather(1, cols.gather(1, j))
            total = total + (mass * gaps.abs().to(mass) ** p).sum()
    return call.export(root(total / len(ways), p))


class GaussianTransport(NamedTuple):
    value: Any  # under squared distances
    matrix: Any  # the optimal map is `x @ matrix + offset`
    offset: Any


@guarded()
def gaussian(
    mean_a: Any,
    cov_a: Any,
    mean_b: Any,
    cov_b: Any,
    *,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> GaussianTransport:
    """Transport between two normal distributions, in closed form (Dowson, Landau 1982).

    Args:
        mean_a, cov_a, mean_b, cov_b: Their means and covariance matrices.
        seed, device, dtype: As in `exact`.

    Returns:
        A result with `value`, the squared distance, and the map `x @ matrix + offset`.

    Example:
        >>> round(gw.ot.gaussian([0.0], [[1.0]], [2.0], [[4.0]]).value, 3)
        5.0
    """
    call, means, roots = Call([mean_a, cov_a, mean_b, cov_b], seed, device, dtype), [], []
    for mean, cov, side in ((mean_a, cov_a, "a"), (mean_b, cov_b, "b")):
        means.append(call.here(as_tensor(mean, f"mean_{side}", 1)))
        cov, dim = call.here(as_tensor(cov, f"cov_{side}", 2)), len(means[0])
        if cov.shape != (dim, dim) or len(means[-1]) != dim:
            raise ValueError(
                f"mean_{side} and cov_{side} must have shapes ({dim},), ({dim}, {dim})"
            )
        roots.append(_square_root(call, cov, f"cov_{side}"))
    cross = roots[0].mT @ roots[1]
    squares = sum(t.square().sum() for t in (means[0] - means[1], *roots))
    value = (squares - 2 * torch.linalg.svdvals(cross).sum()).clamp(min=0)
    with torch.no_grad():
        u, _, vh = torch.linalg.svd(cross)
        matrix = (roots[1] @ (u @ vh).mT @ torch.linalg.pinv(roots[0], rtol=1e-7)).mT
        offset = means[1] - means[0] @ matrix
    parts = (call.export(call.fixed(t, "the map between Gaussians")) for t in (matrix, offset))
    return GaussianTransport(call.export(value), *parts)


def _square_root(call: Call, cov: Tensor, name: str) -> Tensor:
    """Cholesky's has a gradient even where eigenvalues repeat."""
    size, symmetric = float(cov.detach().abs().max()), (cov + cov.mT) / 2
    factor, singular = torch.linalg.cholesky_ex(symmetric)
    values, vectors = torch.linalg.eigh(symmetric.detach())
    if values[0] < -1e-6 * size or (cov - cov.mT).abs().max() > 1e-3 * size:
        raise ValueError(f"{name} must be symmetric and positive semi-definite")
    if not singular:
        return factor
    factor = vectors * values.clamp(min=0).sqrt()
    return (
        call.fixed(factor, f"the singular {name}", "add a ridge") if cov.requires_grad else factor
    )

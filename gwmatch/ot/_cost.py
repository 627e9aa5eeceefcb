"""Costs between two sets of points, in the form that is cheapest to hold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._help import made_by_calls
from .._limits import require_memory
from ..adapters.arrays import as_tensor, refuse
from ..autodiff import root
from ..factorize import at_even_steps
from ..gromov.solvers.base import DENSE_LIMIT
from ..linalg.matrices import Dense, Factored, Matrix, Sparse, wide
from ..linalg.streamed import Index, Streamed

METRICS = "sqeuclidean", "euclidean", "cityblock", "cosine"
SAMPLED_ROWS = 48


@made_by_calls
@dataclass(frozen=True, eq=False, repr=False)
class Cost:
    """An n x m cost that need not be stored. Make one with a `from_` method.

    Example:
        >>> gw.ot.Cost.from_points([[0.0], [2.0]], [[3.0]]).dense().round(3).tolist()
        [[9.0], [1.0]]
    """

    build: Callable[..., Matrix]  # from the parts, once they are on their device
    parts: tuple[Tensor, ...]
    given: tuple[Any, ...]  # the user's objects, which decide the types of results

    @staticmethod
    def from_points(x: Any, y: Any, metric: str | Callable = "sqeuclidean") -> Cost:
        """The cost between two clouds in one space.

        Args:
            x, y: (n, d) and (m, d) points.
            metric: "sqeuclidean" and "cosine" are factored. "euclidean", "cityblock" and a function
                of two tensors of points are computed in blocks.
        """
        if not callable(metric) and metric not in METRICS:
            raise ValueError(f"metric must be a function or one of {METRICS}, not {metric!r}")
        return Cost(lambda *xy: _between(xy[0], xy[1], metric), as_clouds(x, y), (x, y))

    @staticmethod
    def from_factors(left: Any, right: Any) -> Cost:
        """The cost `left @ right.T`, from (n, k) `left` and (m, k) `right`."""
        return Cost(Factored, as_clouds(left, right, ("left", "right")), (left, right))

    @property
    def shape(self) -> tuple[int, int]:
        """The points on each side."""
        return self.build(*self.parts).shape

    def __repr__(self) -> str:
        return "Cost({:,} x {:,})".format(*self.shape)

    def dense(self) -> Any:
        """All of its entries."""
        values = stored(self.build(*self.parts), "dense()").values
        tensors = [x for x in self.given if isinstance(x, Tensor) and x.is_floating_point()]
        return values.to(tensors[0].dtype) if tensors else values.numpy()


def as_clouds(x: Any, y: Any, names: tuple[str, str] = ("x", "y")) -> tuple[Tensor, Tensor]:
    sides = (as_tensor(t, name, 1, batch=True) for t, name in zip((x, y), names))
    one, other = (t[:, None] if t.ndim == 1 else t for t in sides)
    if one.shape[-1] != other.shape[-1]:
        raise ValueError(
            f"{names[0]} has {one.shape[-1]} columns and {names[1]} has {other.shape[-1]}; "
            "to compare different spaces, use gw.distance"
        )
    batch_shape(**{names[0]: one.shape[:-2], names[1]: other.shape[:-2]})
    return one, other


def batch_shape(**shapes: torch.Size) -> torch.Size:
    try:
        return torch.broadcast_shapes(*shapes.values()) if any(shapes.values()) else torch.Size()
    except RuntimeError:
        found = ", ".join(f"{name} has {tuple(shape)}" for name, shape in shapes.items())
        raise ValueError(f"the batch axes do not agree: {found}") from None


def as_cost(cost: Any, name: str = "C") -> Cost:
    """Of a sparse matrix, only the stored entries may carry mass."""
    if isinstance(cost, Cost):
        return cost
    if isinstance(cost, Tensor) and cost.layout != torch.strided:
        coo = cost.to_sparse_coo().coalesce()
        where, values = coo.indices(), coo.values()
    elif hasattr(cost, "tocoo"):
        table = cost.tocoo()
        where = torch.tensor(np.stack([table.row, table.col]), dtype=torch.int64, device="cpu")
        values = table.data
    else:
        return Cost(Dense, (as_tensor(cost, name, 2, batch=True, copy=False),), (cost,))
    if len(shape := tuple(cost.shape)) != 2:
        raise ValueError(f"{name} must have shape (n, m) if it is sparse, not {shape}")
    for ends, size, what in zip(where, shape, ("row", "column")):
        if not (counts := ends.bincount(minlength=size)).all():
            raise ValueError(f"{name} stores no entry in {what} {int(counts.argmin())}")
    return Cost(
        lambda values: Sparse.of(*where.to(values.device), values, shape),  # type: ignore[call-arg,arg-type]
        (as_tensor(values, name, 1),),
        (cost,),
    )


def _between(x: Tensor, y: Tensor, metric: str | Callable) -> Matrix:
    if metric == "cosine":
        for points, name in ((x, "x"), (y, "y")):
            refuse(~points.any(-1), name, "a point without a direction")
        x, y = (t / t.norm(dim=-1, keepdim=True) for t in (x, y))
        return Factored(_after(-x, 1.0), _after(y, 1.0))
    if metric in ("sqeuclidean", "euclidean"):
        centre = (_middle(x) + _middle(y)) / 2
        x, y = x - centre, y - centre
        xx, yy = x.square().sum(-1, keepdim=True), y.square().sum(-1, keepdim=True)
        x, y = _after(torch.cat([x, xx], -1), 1.0), torch.cat([_after(-2 * y, 1.0), yy], -1)
        if metric == "sqeuclidean":
            return Factored(x, y)
        dust = 16 * torch.finfo(x.dtype).eps * xx.detach()  # what is left between equal points

    def entries(rows: Index, cols: Index) -> Tensor:
        some, others = x[..., rows, :], y[..., cols, :]
        if metric == "euclidean":
            squares = some @ others.mT
            squares = squares.masked_fill(squares <= dust[..., rows, :], 0)
            return root(squares) if squares.requires_grad else squares.sqrt_()
        if not callable(metric):
            return torch.cdist(some, others, p=1)
        found = torch.as_tensor(metric(some, others)).to(x)
        if found.shape[-2:] != (some.shape[-2], others.shape[-2]) or not found.isfinite().all():
            raise ValueError("metric must map k and l points to a (k, l) table of finite costs")
        return found

    cost = Streamed(entries, (x.shape[-2], y.shape[-2]), x.detach())
    return cost if x.ndim == y.ndim == 2 else stored(cost, "a batch")


def _middle(x: Tensor) -> Tensor:
    return x.detach()[..., :: x.shape[-2] // 100 + 1, :].median(-2, keepdim=True).values


def _after(x: Tensor, constant: float) -> Tensor:
    return torch.nn.functional.pad(x, (0, 1), value=constant)


def stored(cost: Matrix, user: str) -> Dense:
    n, m = cost.shape
    if isinstance(cost, Sparse):
        raise ValueError(f"{user} needs every entry of the cost, but it is sparse")
    if n * m > DENSE_LIMIT and not isinstance(cost, Dense):
        raise ValueError(
            f"{user} needs all {n:,} x {m:,} entries of the cost, past the limit of "
            f"{DENSE_LIMIT:,}; use sinkhorn or low_rank"
        )
    require_memory(16 * n * m * (not isinstance(cost, Dense)), user, "use sinkhorn or low_rank")
    return Dense(cost.dense())


def sample(weights: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Points at even steps of mass, and their weights; or all of them."""
    weights = weights.to(wide(weights.device))
    if len(weights) <= count:
        return torch.arange(len(weights), device=weights.device), weights / weights.sum()
    return at_even_steps(weights, count), weights.new_full((count,), 1 / count)


@torch.no_grad()
def spreads(cost: Matrix, a: Tensor, b: Tensor) -> tuple[Tensor, float]:
    """Between some points that have weight: each item's typical spread of costs, and the range.

    The spread is the standard deviation, unless a few huge costs make up most of that.
    """
    n, m = cost.shape
    if isinstance(cost, Sparse):
        some, real = cost.values, (cost.by_row(a) > 0) & (cost.by_col(b) > 0)
    else:
        rows, cols = (
            sample((w > 0).reshape(-1, k).sum(0), count)[0]
            for w, k, count in ((a, n, SAMPLED_ROWS), (b, m, 4 * SAMPLED_ROWS))
        )
        real = ((a[..., rows, None] > 0) & (b[..., None, cols] > 0)).flatten(-2)
        if isinstance(cost, Dense):
            some = cost.values[..., rows[:, None], cols].flatten(-2)
        else:
            some = Streamed.of(cost).entries(rows, cols).flatten()
    some, real = torch.broadcast_tensors(some.to(a), real)
    count = real.sum(-1, keepdim=True).clamp(min=1)
    ranked = some.where(real, torch.inf).sort().values.nan_to_num_(posinf=0)
    low, tenth, high = (ranked.gather(-1, k) for k in (0 * count, count // 10, count - 1))
    flat = high - low <= 1e-12 * high.abs()
    size = torch.where(flat, torch.where(high == 0, 1, high.abs()), high - low)
    shares = ((some - low) / size).where(real, 0)
    mean, square = (x.sum(-1, keepdim=True) / count for x in (shares, shares.square()))
    spread = torch.where(flat, size, size * (square - mean**2).clamp(min=0).sqrt())
    dust = 1e-14 * size.clamp(max=ranked.gather(-1, count // 2).abs())  # of equal points
    near = torch.where(tenth - low > 1e-12 * tenth.abs() + dust, 100 * (tenth - low), spread)
    return torch.minimum(spread, near)[..., 0], float(size.max())

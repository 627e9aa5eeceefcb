"""Point clouds under a metric, and ready-made matrices of distances."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..factorize import Metric, close_gaps
from ..linalg.matrices import Dense, Factored, Matrix, Sparse, empty, row_blocks
from ..linalg.neighbours import gaps_to, nearest
from .arrays import as_tensor, refuse

SCIPY_METRICS = (
    *("cosine", "correlation", "cityblock", "chebyshev", "canberra"),
    *("braycurtis", "hamming", "jaccard", "jensenshannon"),
)
METRICS = ("euclidean", "sqeuclidean", "knn", *SCIPY_METRICS)
SPARSE_METRICS = "euclidean", "sqeuclidean", "cosine", "correlation"
DENSE_COORDINATES = 2**24  # a sparse matrix with fewer entries than this is simply filled in


def as_coordinates(points: Any, name: str) -> Any:
    """A tensor; or, if that would be huge, the sparse matrix in compressed rows."""
    if not hasattr(points, "tocsr"):
        return as_tensor(points, name, 2)
    if points.ndim != 2 or points.shape[0] * points.shape[1] <= DENSE_COORDINATES:
        return as_tensor(points.toarray(), name, 2)
    from scipy.sparse import csr_array

    table = csr_array(points, dtype=float, copy=True)
    refuse(~torch.from_numpy(table.sum(1)).isfinite(), name, "a NaN or infinite value")
    return table


def point_metric(points: Any, metric: str | Callable, neighbors: int | None = None) -> Metric:
    made = _point_metric(points, metric, neighbors)
    if callable(metric):
        return made

    def recipe() -> Callable[[], Metric]:
        held = points.detach().cpu() if isinstance(points, Tensor) else points
        return partial(point_metric, held, metric)

    return replace(made, named=True, recipe=made.recipe or recipe)


def _point_metric(points: Any, metric: str | Callable, neighbors: int | None) -> Metric:
    if neighbors is not None and metric != "knn":
        raise ValueError("neighbors applies only to metric='knn'")
    if not callable(metric) and metric not in METRICS:
        raise ValueError(f"metric must be a function or one of {METRICS}, not {metric!r}")
    if not isinstance(points, Tensor):
        return _sparse_metric(points, metric)
    if metric == "knn":
        return _along_neighbours(points, neighbors)
    n, dim = points.shape

    def first() -> int:
        return int((points - points.mean(0)).square().sum(1).argmax())

    if callable(metric) or metric in SCIPY_METRICS:
        name = getattr(metric, "__name__", "custom") if callable(metric) else metric
        return Metric(name, n, lambda index: _by_function(points, index, metric), first, n)
    squared = metric == "sqeuclidean"
    centred = cache(lambda: points - points.mean(0))
    norms = cache(lambda: centred().square().sum(1))

    def rows(index: Tensor) -> Tensor:
        if len(index) < n:  # this cannot give small distances, which a whole cost should have
            squares = torch.addmm(norms(), centred()[index], centred().mT, alpha=-2)
            squares = squares.add_(norms()[index, None]).clamp_(min=0)
            return squares if squared else squares.sqrt_()
        distances = torch.cdist(points[index], points, compute_mode="donot_use_mm_for_euclid_dist")
        return distances.square() if squared else distances

    exact = (lambda: _squared_factors(points)) if squared and dim < n else None
    return Metric(metric, n, rows, first, n, exact=exact)


def _sparse_metric(table: Any, metric: str | Callable) -> Metric:
    """The metrics that follow from products of rows."""
    if metric not in SPARSE_METRICS:
        raise ValueError(f"metric must be one of {SPARSE_METRICS} for a sparse matrix this large")
    (n, dim), angles = table.shape, metric in ("cosine", "correlation")
    means = table.sum(1) / dim**0.5 * (metric == "correlation")
    squares = table.multiply(table).sum(1) - means**2
    if angles and not (squares > 0).all():
        raise ValueError(f"metric is undefined for row {squares.argmin()}")

    def rows(index: Tensor) -> Tensor:
        some = index.numpy()
        dots = (table @ table[some].toarray().T).T - np.outer(means[some], means)
        if angles:
            return torch.from_numpy((1 - dots / np.sqrt(np.outer(squares[some], squares))).clip(0))
        gaps = (squares[some, None] + squares - 2 * dots).clip(0)
        return torch.from_numpy(gaps if metric == "sqeuclidean" else np.sqrt(gaps))

    return Metric(str(metric), n, rows, lambda: int(squares.argmax()), n + table.nnz)


def _squared_factors(points: Tensor) -> Factored:
    """`|x - y|^2 = |x|^2 + |y|^2 - 2 x.y` in the basis (1, |x|^2, x), with the unit in the core."""
    (n, dim), blocks = points.shape, row_blocks(*points.shape, on=points)
    centre = points.detach().mean(0)
    unit = max(float((points[s].detach() - centre).abs_().max()) for s in blocks) or 1.0
    basis = empty(points, n, dim + 2)
    for s in blocks:
        x = (points[s] - centre).div_(unit)
        norms = (x * x) @ torch.ones_like(centre)[:, None]
        basis[s] = torch.cat([torch.ones_like(norms), norms, x], 1)
    core = -2 * torch.eye(dim + 2).to(points)
    core[:2, :2] = 1 - torch.eye(2).to(points)
    return Factored(basis, basis, core * unit**2)


def _by_function(points: Tensor, index: Tensor, metric: str | Callable) -> Tensor:
    from scipy.spatial.distance import cdist

    x, some = points.detach().cpu().numpy(), index.cpu().numpy()
    found = metric(x[some], x) if callable(metric) else cdist(x[some], x, metric)
    if np.shape(found) != (len(some), len(x)):
        raise ValueError(
            f"metric must map arrays of k and n points to (k, n) distances, not to "
            f"shape {np.shape(found)}"
        )
    distances = torch.as_tensor(found).to(points)
    undefined = ~distances.isfinite()
    if undefined.any():
        raise ValueError(f"metric is undefined for row {int(undefined.sum(0).argmax())}")
    refuse(distances.mT < -1e-9, "metric", "a negative distance")
    return distances.clamp(min=0)


def neighbour_graph(points: Tensor, neighbors: int) -> Any:
    """The distances from each point to its nearest others, and back, as a sparse matrix."""
    from .geodesic import reduce_arcs

    x = points.detach()
    near = nearest(x, x, neighbors + 1, slack=0)  # it finds itself too
    heads, gaps = (t.cpu().numpy().ravel() for t in (near, gaps_to(x, x, near).sqrt_()))
    tails = np.repeat(np.arange(len(x)), near.shape[1])
    return reduce_arcs(len(x), tails, heads, gaps.astype(float), np.minimum, both_ways=True)


def _along_neighbours(points: Tensor, neighbors: int | None) -> Metric:
    from .geodesic import shortest_paths

    n = len(points)
    if neighbors is None:
        neighbors = min(max(n // 10, 5), 50)
    if not isinstance(neighbors, Integral) or neighbors < 1:
        raise ValueError(f"neighbors must be a positive whole number, not {neighbors!r}")
    count = min(neighbors, n - 1)
    lengths = neighbour_graph(points, count)
    name = f"{count}-nn geodesic"
    return shortest_paths(name, n, lengths.nnz, lambda: lengths, False, points.device)


def matrix_metric(matrix: Any, name: str) -> tuple[Metric, torch.device]:
    """The entries as they are: dense, or SciPy sparse with zeros where nothing is stored."""
    cost: Matrix
    if hasattr(matrix, "tocoo"):
        coo = matrix.tocoo()
        rows, cols = (torch.from_numpy(x.astype(np.int64)) for x in (coo.row, coo.col))
        cost = Sparse.of(rows, cols, torch.from_numpy(coo.data.astype(float)), coo.shape)
        if (bad := ~cost.values.isfinite()).any():
            row = int(cost.rows[bad][0])
            raise ValueError(f"{name} has an infinite or NaN value in row {row}")
    else:
        values = as_tensor(matrix, name, 2, allow_inf=True)
        cost = Dense(close_gaps(values))
    (n, m), device = cost.shape, cost.values.device
    if n != m or not n:
        raise ValueError(f"{name} must be square and not empty, but has shape {(n, m)}")
    probe = (
        torch.rand(n, generator=torch.Generator().manual_seed(0), device="cpu").to(cost.values)
        - 0.5
    )
    forth, back = cost.matvec(probe).detach(), cost.T.matvec(probe).detach()
    symmetric = bool((forth - back).abs().max() <= 1e-6 * forth.abs().max())
    return held_metric(cost, symmetric), device


def held_metric(cost: Matrix, symmetric: bool) -> Metric:
    n = cost.shape[0]

    def reader(side: Matrix) -> Callable[[Tensor], Tensor]:
        return lambda index: side.take_rows(index).dense()

    def first() -> int:
        return int(cost.marginals()[0].argmax())

    reverse = None if symmetric else reader(cost.T)
    return Metric("given", n, reader(cost), first, n, reverse, lambda: cost)

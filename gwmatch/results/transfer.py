"""Carry values and labels through a plan, without forming it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from .._limits import require_memory
from ..adapters.arrays import on_host
from ..adapters.features import as_codes
from ..adapters.frames import categorical_columns, is_missing
from ..linalg.matrices import BLOCK, Factored, Matrix, Sparse, row_blocks
from ..linalg.neighbours import gaps_to, nearest
from ..linalg.procrustes import Transform, procrustes
from .coupling import Coupling, like

NEIGHBOURS = 8
FITTED = 20_000  # points that are enough for a linear map


class Placed(NamedTuple):
    plan: Coupling  # from the new points
    beyond: Tensor  # how far each is from the mean of its neighbours


class Labels(NamedTuple):
    labels: Any  # each point's likeliest; see `carry` for a point without mass
    probabilities: Any  # (points, classes); a row of zeros where there is no mass
    classes: NDArray


def carry(plan: Coupling, values: Any, labels: bool) -> Any:
    """A point without mass gets NaN; of labels, -1 if they are integers and None if not numbers."""
    if labels or not (isinstance(values, Tensor) or _numeric(values)):
        if hasattr(values, "columns"):  # a DataFrame's columns may be of different kinds
            columns = [carry(plan, column, labels) for _, column in values.items()]
            return np.stack([column.astype(object) for column in columns], 1)
        votes, classes = _votes(plan, values)
        return _winners(votes, classes, values)
    if hasattr(values, "tocsc"):
        return _carry_sparse(plan, values)
    total = plan.times(values.to_dense() if isinstance(values, Tensor) else values)
    mass = plan.times(total.new_ones(plan.shape[1]))
    return like(total / mass.reshape(-1, *[1] * (total.ndim - 1)), values)


def _carry_sparse(plan: Coupling, values: Any) -> NDArray:
    """Averages fill the zeros in, so the result is dense; the input never is."""
    (n, m), width = plan.shape, values.shape[-1]
    if values.ndim == 1:
        return carry(plan, values.toarray(), False)
    require_memory(8 * n * width, f"a dense {n:,} x {width:,} result", "pass fewer columns")
    table, out = values.tocsc(), np.empty((n, width))
    for columns in row_blocks(width, m, 16 * BLOCK):
        out[:, columns] = carry(plan, table[:, columns].toarray(), False)
    return out


def weigh(plan: Coupling, values: Any) -> Labels:
    votes, classes = _votes(plan, values)
    shares = normalize(votes.dense(), 1, eps=torch.finfo(votes.dtype).tiny)
    return Labels(_winners(votes, classes, values), plan.export(shares), classes)


def as_like(points: Any, width: int) -> Tensor:
    if not isinstance(points, Tensor) or points.shape[1] != width:
        raise ValueError(f"points must be dense with {width} columns, not {tuple(points.shape)}")
    return points


def among(new: Tensor, old: Tensor, metric: str, plan: Coupling) -> Placed:
    """New points as means of their nearest old ones, by inverse distance."""
    new = as_like(new, old.shape[1])
    mass = plan.matrix.marginals()[0].to(old)
    known = (mass > 0).nonzero()[:, 0]
    x, y = new.detach().to(old), old[known]
    if metric in ("cosine", "correlation"):
        x, y = (normalize(t - t.mean(1, keepdim=True) * (metric != "cosine")) for t in (x, y))
    cols = nearest(x, y, NEIGHBOURS, slack=0)
    gaps = gaps_to(x, y, cols)
    shares = (gaps[:, :1] + 1e-300) / (gaps + 1e-300) / mass[known[cols]]
    rows = torch.arange(len(x), device=x.device).repeat_interleave(cols.shape[1])
    mix = Sparse.of(rows, known[cols].flatten(), shares.flatten(), (len(x), len(old)))
    means = mix @ (old * mass[:, None]) / mix.matvec(mass)[:, None]
    return Placed(Coupling(mix @ plan.matrix.to(mix.dtype, x.device), plan.tensors), x - means)


def slopes(plan: Coupling, x: Tensor, y: Tensor) -> Tensor:
    """Of partners on points, by ridge regression. Generalised cross-validation sets the ridge."""
    images = carry(plan, y, False)
    known = images.isfinite().all(1).nonzero()[:, 0]
    known = known[:: len(known) // FITTED + 1]
    x, images = (side[known] - side[known].mean(0) for side in (x.to(y), images))
    u, strength, vh = torch.linalg.svd(x, full_matrices=False)
    along = u.mT @ images
    ridges = strength[0] ** 2 * torch.logspace(-10, 2, 25).to(x)[:, None] + 1e-30
    kept = strength**2 / (strength**2 + ridges)
    explained = (2 * kept - kept**2) @ along.square().sum(1)
    errors = (images.square().sum() - explained).clamp(min=0) / (len(x) - 1 - kept.sum(1)).clamp(
        min=0
    ) ** 2
    ridge = ridges[errors.nan_to_num(torch.inf).argmin()]
    return vh.mT * (strength / (strength**2 + ridge)) @ along


def fitted(plan: Coupling, x: Tensor, y: Tensor, scale: bool, reflect: bool) -> Transform:
    centre = y.mean(0)
    mass, due = plan.times(y.new_ones(len(y))), plan.T.times(x.new_ones(len(x)))
    images = plan.times(y - centre) / mass.clamp(min=1e-300)[:, None]
    hidden = (due @ (y - centre).square().sum(1) - mass @ images.square().sum(1)) / mass.sum()
    arrays = (t.cpu().double().numpy() for t in (x, images + centre, mass))
    found = procrustes(
        next(arrays), next(arrays), next(arrays), max(float(hidden), 0), scale, reflect
    )
    return found._replace(scale=float(found.scale), residual=float(found.residual))


def fitted_to_motion(
    moved: NDArray, indices: NDArray, x: NDArray, y: NDArray, scale: bool, reflect: bool
) -> Transform:
    """To where the points have moved, which is finer than their partners."""
    rows = np.flatnonzero(indices >= 0)
    found = procrustes(x[rows].astype(float), moved[rows], np.ones(len(rows)), 0, scale, reflect)
    residual = np.sqrt(np.square(found(x[rows]) - y[indices[rows]]).sum(1).mean())
    return found._replace(scale=float(found.scale), residual=float(residual))


def _numeric(values: Any) -> bool:
    if hasattr(values, "tocoo"):
        return True
    if any(categorical_columns(values)):
        return False
    array = np.asarray(values)
    if array.dtype == object:
        return not any(isinstance(value, str) for value in array.flat)
    return array.dtype.kind not in "US"


def _as_labels(values: Any) -> NDArray:
    if isinstance(values, Tensor):
        return on_host(values)
    if isinstance(values, np.ndarray):
        return values
    array = np.asarray(values, object)  # NumPy would spell a NaN among words as "nan"
    return array if is_missing(array.ravel()).any() else np.asarray(values)


def _votes(plan: Coupling, values: Any) -> tuple[Matrix, NDArray]:
    """Each point's mass on each class, and the classes: sorted, if they can be.

    A missing label casts no vote.
    """
    array = _as_labels(values)
    if array.shape != plan.shape[1:]:
        raise ValueError(f"labels must have shape ({plan.shape[1]},), not {array.shape}")
    known = ~is_missing(array)
    if not known.any():
        raise ValueError("labels are all missing")
    codes = np.zeros(len(array), np.int64)
    try:
        classes, codes[known] = np.unique(array[known], return_inverse=True)
    except TypeError:  # mixed kinds, such as text and numbers
        codes[known] = as_codes(array[known].tolist(), "labels")
        classes = array[known][np.unique(codes[known], return_index=True)[1]]
    like = plan.matrix.marginals()[1]
    columns, votes = torch.from_numpy(codes).to(like.device), torch.from_numpy(known).to(like)
    return plan.matrix @ Sparse.one_per_row(columns, votes, len(classes)), classes


def _winners(votes: Matrix, classes: NDArray, given: Any) -> Any:
    mass = votes.marginals()[0]
    if isinstance(votes, Sparse):
        best = votes.row_argmax()
    elif isinstance(votes, Factored):
        blocks = row_blocks(*votes.shape, on=mass)
        best = torch.cat([(votes.folded[s] @ votes.right.mT).argmax(1) for s in blocks])
    else:
        best = votes.dense().argmax(1)
    winners, empty = classes[best.cpu().numpy()], (mass <= 0).cpu().numpy()
    if empty.any():
        kind = winners.dtype.kind
        winners = winners.astype(np.int64 if kind in "iub" else float if kind == "f" else object)
        winners[empty] = -1 if kind in "iub" else np.nan if kind == "f" else None
    return torch.as_tensor(winners, device=given.device) if isinstance(given, Tensor) else winners

"""Kernels in plain torch: they run on any device, and define what a faster twin must return.

A low-rank factor is `Q = weights * softmax(coldness * [basis, 1] @ logits)`, row by row.
No basis means the identity, so the logits then have a row per point, and the constant row.
"""

import torch
from torch import Tensor

from ..linalg.matrices import BLOCK, Dense, Sparse, row_blocks, wide

LOG_FLOOR = -30.0  # logits are cut this far below their maximum, which keeps products normal
LOG_CUT = -40.0  # and Sinkhorn's kernels here, where exp is still fast
LOG_DRIFT = 15.0  # scalings beyond this move into the potential, before that cut can matter
SWEEPS = 10  # between two looks at the error, where a look costs as much as a sweep


def cut(dtype: torch.dtype) -> float:
    """Scalings that have drifted both ways lift the cut to where float64 would show it."""
    return LOG_CUT * (2 if dtype == torch.float64 else 1)


def _shares(basis: Tensor | None, coldness: Tensor, logits: Tensor, rows: slice) -> Tensor:
    """The softmax of some rows, transposed because long rows vectorise best."""
    slopes, offsets = logits[..., :-1, :].mT, logits[..., -1, :, None]
    z = offsets + (slopes[..., rows] if basis is None else slopes @ basis[rows].mT)
    z = z.sub_(z.amax(-2, keepdim=True)).mul_(coldness[rows]).clamp_(min=LOG_FLOOR).exp_()
    return z.div_(z.sum(-2, keepdim=True))


def group_sums(
    basis: Tensor | None, weights: Tensor, coldness: Tensor, logits: Tensor
) -> tuple[Tensor, Tensor]:
    """`[basis, 1]^T Q` and the overlap `Q^T diag(coldness / weights) Q`, for a batch of logits."""
    batch, _, rank = logits.shape
    sums = torch.zeros_like(logits, dtype=wide(logits.device))
    overlap, logits = sums.new_zeros(batch, rank, rank), logits.to(weights.dtype)
    for rows in row_blocks(len(weights), batch * rank, on=weights):
        share = _shares(basis, coldness, logits, rows)
        q = share * weights[rows]
        if basis is None:
            sums[:, :-1][:, rows] = q.mT
        else:
            sums[:, :-1] += (q @ basis[rows]).mT
        sums[:, -1] += q.sum(-1)
        overlap += q @ share.mul_(coldness[rows]).mT
    return sums, overlap


def factor(
    basis: Tensor | None,
    weights: Tensor,
    coldness: Tensor,
    logits: Tensor,
    keep: Tensor,
    refill: Tensor,
) -> Tensor:
    """Q itself. Each group keeps a share of its mass, and `refill` deals out the rest."""
    q, logits = weights.new_empty(len(weights), len(keep)), logits.to(weights.dtype)
    for rows in row_blocks(*q.shape, on=q):
        block = (_shares(basis, coldness, logits, rows) * weights[rows]).mT
        q[rows] = torch.addr(block * keep, block @ (1 - keep), refill)
    return q


def cell_sums(cell: Tensor, count: int, weights: Tensor, x: Tensor) -> Tensor:
    """The weighted sum of the rows of x in each cell."""
    sums = x.new_zeros((count, x.shape[1]), dtype=wide(x.device))
    for rows in row_blocks(*x.shape, on=x):
        sums.index_add_(0, cell[rows], (weights[rows, None] * x[rows]).to(sums))
    return sums.to(x.dtype)


def gibbs(
    cost: Dense | Sparse, g: Tensor, epsilon: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The entries of `exp((g - cost - top) / epsilon)`, and `top`, which gives rows a peak of 1."""
    z = cost.by_col(g) - cost.values
    top = cost.like(z.detach()).row_max()
    return z.sub_(cost.by_row(top)).div_(epsilon).to(dtype).clamp_(min=cut(dtype)).exp_(), top


def stream(left: Tensor, right: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    """For the rows of `left @ right^T`: their log-sum-exps, and their softmaxes summed under a."""
    softmax, columns = torch.empty_like(a), a.new_zeros(len(right))
    for rows in row_blocks(len(left), len(right), max(4 * BLOCK, 16 * len(right)), on=a):
        z = left[rows] @ right.mT
        top = z.amax(1, keepdim=True)
        total = z.sub_(top).clamp_(min=LOG_CUT).exp_().sum(1)
        softmax[rows] = top[:, 0] + total.log()
        columns += (a[rows] / total) @ z
    return softmax, columns


def smallest(left: Tensor, right: Tensor, bias: Tensor, count: int) -> Tensor:
    """The columns of the least entries in each row of `left @ right^T + bias`, least first."""
    found = torch.empty(len(left), count, dtype=torch.int64, device=left.device)
    for rows in row_blocks(len(left), len(right), 4 * BLOCK, on=left):
        found[rows] = torch.addmm(bias, left[rows], right.mT).topk(count, largest=False).indices
    return found


def balance(kernel: Tensor, v: Tensor, a: Tensor, b: Tensor, count: int) -> Tensor:
    """The column scaling after some balanced sweeps through a dense kernel."""
    matrix = Dense(kernel)
    for _ in range(count):
        v = b / matrix.T.matvec(a / matrix.matvec(v))
    return v

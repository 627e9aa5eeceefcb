"""Each source point's likeliest partners, in memory linear in the number of points."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ..linalg.matrices import Matrix, Sparse, row_blocks
from ..linalg.neighbours import nearest

if TYPE_CHECKING:
    from ..space import Space

HUB = 1000  # a node with more neighbours than this says nothing of any one of them


class Candidates(NamedTuple):
    indices: Any  # (n, k) positions in the target, best first; -1 where there is none
    scores: Any  # (n, k), falling along each row


def _top(table: csr_array, k: int) -> Candidates:
    """Of the positive entries."""
    rows = np.repeat(np.arange(table.shape[0]), np.diff(table.indptr))
    order = np.lexsort((-table.data, rows))
    rank = np.arange(len(rows)) - table.indptr[rows]
    kept = (rank < k) & (table.data[order] > 0)
    indices, scores = np.full((table.shape[0], k), -1), np.zeros((table.shape[0], k))
    indices[rows[kept], rank[kept]] = table.indices[order[kept]]
    scores[rows[kept], rank[kept]] = table.data[order[kept]]
    return Candidates(indices, scores)


def _of_plan(plan: Matrix, k: int) -> Candidates:
    """By each row's shares of its mass."""
    plan = plan.to(torch.float32, torch.device("cpu"))
    mass = plan.marginals()[0].numpy()[:, None] + 1e-38
    if isinstance(plan, Sparse):
        indices, scores = _top(csr_array(plan.to_scipy()), k)
        return Candidates(indices, scores / mass)
    rows = torch.arange(plan.shape[0])
    parts = (plan.take_rows(rows[s]).dense().topk(k) for s in row_blocks(*plan.shape, 1 << 22))
    scores, indices = (torch.cat(part).numpy() for part in zip(*parts))
    return Candidates(np.where(scores > 0, indices, -1), scores.clip(0) / mass)


def _by_neighbours(source: Space, target: Space, indices: NDArray, k: int) -> NDArray:
    """Between graphs: the nodes whose neighbours are most nearly the partners of one's own."""
    assert source.graph is not None and target.graph is not None
    A, B = (
        csr_array((g.strengths + g.strengths.T) > 0, dtype="f4")
        for g in (source.graph, target.graph)
    )
    rows = np.flatnonzero((indices >= 0) & (np.diff(B.indptr)[indices] <= HUB))
    onto = csr_array((np.ones(len(rows), "f4"), (rows, indices[rows])), (len(source), len(target)))
    carried, own, other = A @ onto, A.sum(1), B.sum(1)
    parts = []
    for some in row_blocks(len(source), 1, 4096):
        shared = csr_array(carried[some] @ B)
        shared.data /= (
            own[some].repeat(np.diff(shared.indptr)) + other[shared.indices] - shared.data
        )
        parts.append(_top(shared, k).indices)
    return np.concatenate(parts)


def _around_partners(target: Space, indices: NDArray, k: int) -> NDArray:
    partners = torch.from_numpy(indices.clip(0)).to(target.weights.device)
    if target.points is not None:
        near = nearest(target.points.detach()[partners], target.points.detach(), k)
    else:
        blocks = row_blocks(len(partners), len(target), 1 << 22)
        near = torch.cat(
            [target.metric.rows(partners[s]).topk(k, largest=False).indices for s in blocks]
        )
    return np.where(indices[:, None] >= 0, near.cpu().numpy(), -1)


def ranked(source: Space, target: Space, plan: Matrix, indices: NDArray, k: int) -> Candidates:
    """The partner first, then the plan's other entries, and then lookalikes with a score of 0."""
    count = min(k, len(target))
    others, scores = _of_plan(plan, count)
    if source.graph is not None and target.graph is not None:
        alike = _by_neighbours(source, target, indices, count)
    else:
        alike = _around_partners(target, indices, count)
    listed = np.c_[indices, others, alike]
    scores = np.c_[scores[:, 0], scores, np.zeros(alike.shape)]
    order = np.argsort(listed, axis=1, stable=True)
    repeated = np.zeros(listed.shape, bool)
    np.put_along_axis(repeated, order[:, 1:], np.diff(np.take_along_axis(listed, order, 1)) == 0, 1)
    listed[repeated] = -1
    first = np.argsort(listed < 0, axis=1, stable=True)[:, :count]
    listed, scores = (np.take_along_axis(table, first, 1) for table in (listed, scores))
    room = (0, 0), (0, k - count)
    return Candidates(
        np.pad(listed, room, constant_values=-1), np.pad(scores * (listed >= 0), room)
    )

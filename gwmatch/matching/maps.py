"""From a plan to a partner for each point."""

from __future__ import annotations

from math import inf

import torch
from torch import Tensor

from ..gromov.refine import point_map, sparsify
from ..linalg.matrices import wide
from ..ot.core.marginals import Rule
from .job import Job, Outcome

LEFT_OUT = 0.1  # a point with less than this share of a typical point's mass is unmatched


def _matched(rule: Rule, marginal: Tensor, weights: Tensor) -> Tensor:
    """The fullest points, up to the share that a cap asks for; else all but the nearly empty."""
    density = marginal / weights
    if rule.cap < inf:
        order = density.argsort(descending=True, stable=True)
        within = weights[order].cumsum(0) - weights[order] / 2 <= 1 / rule.cap
        within[0] = True
        return torch.empty_like(within).index_copy_(0, order, within)
    return density > LEFT_OUT * (marginal @ density)


def partners(job: Job, outcome: Outcome, one_to_one: bool) -> Tensor:
    """Among the points that have weight; -1 for those that are left out."""
    a, b = job.weights
    p, q = (side.to(a) for side in outcome.marginals)
    matched = _matched(job.terms.rules[0], p, a)
    if outcome.closest is not None and not one_to_one:
        indices = torch.where(matched, outcome.closest, -1)
    else:
        entries = outcome.entries or sparsify(outcome.plan.to(wide(job.device)), p, q, job.rng)
        indices = point_map(entries.where(entries.by_row(matched)), a, b, one_to_one)
    tails, heads = job.anchors()
    for tail, head in zip(tails.tolist(), heads.tolist()):
        if one_to_one and indices[tail] != head:
            indices[indices == head] = int(indices[tail])
        indices[tail] = head
    return indices


def in_user_numbering(job: Job, found: Tensor) -> Tensor:
    rows = (found >= 0).nonzero()[:, 0]
    pairs = zip((rows, found[rows]), job.supports)
    rows, cols = (k if kept is None else kept[k] for k, kept in pairs)
    return torch.full((len(job.spaces[0]),), -1, device=job.device).index_copy_(0, rows, cols)


def on_supports(job: Job, indices: Tensor) -> Tensor:
    """From the user's numbering to the points that have weight."""
    rows, cols = job.supports
    found = indices if rows is None else indices[rows]
    if cols is None:
        return found
    return torch.where(found < 0, -1, torch.searchsorted(cols, found).clamp(max=len(cols) - 1))

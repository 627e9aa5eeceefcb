"""Lower bounds on the GW distance (Mémoli 2011).

Each compares distributions on a line. Averaging their quantiles over equal bins can only bring
them closer, so the bounds stay valid, and become Euclidean distances between short vectors.
"""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray

from ..adapters.features import joined
from ..gromov.starts import gaps
from ..linalg.neighbours import squared_gaps
from ..ot.core.exact import certified
from .items import Item

KINDS = "eccentricity", "distribution", "local"
BINS = 240  # which many small sizes divide
MOST_POINTS = 2048  # for the bounds that read a whole cost


def _profile(values: NDArray, weights: NDArray) -> NDArray:
    """The mean of each bin of quantiles, scaled so that distances bound those of Wasserstein."""
    if weights.min() == weights.max():  # then all rows share their cumulative masses
        ranked, mass = np.sort(values), weights.cumsum()
        total = (ranked * weights[0]).cumsum(-1)
        levels = np.linspace(0, mass[-1], BINS + 1)
        k = np.searchsorted(mass, levels).clip(max=len(mass) - 1)
        return np.diff(total[..., k] - (mass[k] - levels) * ranked[..., k]) * BINS**0.5
    if values.ndim > 1:
        return np.stack([_profile(row, weights) for row in values])
    order = values.argsort()
    mass, total = weights[order].cumsum(), (weights * values)[order].cumsum()
    ends = np.interp(np.linspace(0, mass[-1], BINS + 1), np.r_[0, mass], np.r_[0, total])
    return np.diff(ends) * BINS**0.5


def eccentricity(item: Item) -> NDArray:
    return _profile(item.eccentricity, item.weights)


def distribution(item: Item) -> NDArray:
    return _profile(item.cost.dense().numpy().ravel(), np.outer(item.weights, item.weights).ravel())


def _local(item: Item) -> torch.Tensor:
    return torch.from_numpy(_profile(item.cost.dense().numpy(), item.weights))


def bound(x: Item, y: Item, alpha: float, kind: str | None) -> float:
    """By default the largest that the sizes allow."""
    whole = max(len(x), len(y)) <= MOST_POINTS
    if kind is None:
        return max(bound(x, y, alpha, each) for each in KINDS[: 3 if whole else 1])
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}, not {kind!r}")
    if kind != "eccentricity" and not whole:
        raise ValueError(f"the bound {kind!r} takes up to {MOST_POINTS:,} points a side")
    if kind != "local":
        profile = eccentricity if kind == "eccentricity" else distribution
        return alpha**0.5 * float(np.linalg.norm(profile(x) - profile(y)))
    f, g = alpha**0.5 * _local(x), alpha**0.5 * _local(y)
    if alpha < 1:
        points = (1 - alpha) ** 0.5 * torch.from_numpy(
            joined([x.features, y.features]).exact_points()
        )
        f, g = torch.cat([f, points[: len(x)]], 1), torch.cat([g, points[len(x) :]], 1)
    cost = gaps(*(side[None] - f.mean(0) for side in (f, g)))[0]
    plan = certified(cost, torch.from_numpy(x.weights), torch.from_numpy(y.weights))[0]
    return float(plan.values @ squared_gaps(f, g, plan).values) ** 0.5

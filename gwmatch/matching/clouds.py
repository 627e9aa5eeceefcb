"""What coordinates say before matching: whether they fill three dimensions, and which are strays.

Strays lie far beyond nearly all other points. Their squared distances would decide a match alone.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ..linalg.matrices import gram
from ..space import Space
from .job import Job

THIN = 0.01  # the share of its variance that a scan may have outside three dimensions
WIDE = 256  # more coordinates than this are cheaper to sample than to factor exactly
STRAY = 3.0  # times the radius that holds nine points in ten
FEW_BLANKS = 10  # neighbours that a point at the origin would have close by, if it were real
SAMPLE = 10_000  # points that decide that radius


def excess(x: Tensor, bulk: Tensor) -> Tensor:
    """How far out each point of x is, where strays from the `bulk` are beyond 1."""
    some = bulk[:: len(bulk) // SAMPLE + 1]
    centre = some.median(0).values
    reach = STRAY * (some - centre).norm(dim=1).quantile(0.9)
    return (x - centre).norm(dim=1) / reach if reach > 0 else x.new_zeros(len(x))


def drawn_in(x: Tensor, bulk: Tensor) -> Tensor:
    """Strays keep their direction and their order, at the logarithm of their distance."""
    far = excess(x, bulk).clamp_(min=1)[:, None]
    if far.max() == 1:
        return x
    centre = x[far[:, 0] == 1].mean(0)
    return centre + (x - centre) * ((1 + far.log()) / far)


def without_strays(spaces: tuple[Space, Space], anchors: Any) -> tuple[Space, Space]:
    """The same clouds, with no weight on points that lie far beyond nearly all others."""
    cores = []
    for space, known in zip(spaces, anchors):
        if space.points is not None and space.metric.name in ("euclidean", "sqeuclidean"):
            x, weights = space.points.detach(), space.weights.detach()
            near = excess(x, x[weights > 0]) <= 1
            near[known] = True
            if not near.all():
                space = replace(space, weights=weights * near / (weights @ near.to(weights)))
        cores.append(space)
    return cores[0], cores[1]


def without_blanks(space: Space) -> Space:
    """Depth cameras store a missed pixel as zeros: many points there, and none anywhere near."""
    if space.kind != "points" or space.points is None or space.points.shape[1] != 3:
        return space
    x, weights = space.points.detach(), space.weights.detach()
    blank = ~x.any(1)
    if not 1 < blank.sum() < len(x) - FEW_BLANKS or not weights[~blank].any():
        return space
    seen = x[~blank]
    probes = seen[:: len(seen) // 32 + 1]
    gaps = torch.cdist(probes, seen)
    gaps[gaps == 0] = torch.inf  # repeated points, as among counts
    spacing = gaps.topk(FEW_BLANKS, largest=False).values[:, -1].median()
    if seen.norm(dim=1).min() < 2 * spacing:
        return space
    return replace(space, weights=weights * ~blank / weights[~blank].sum())


def coordinates(job: Job) -> list[Tensor] | None:
    """Of the points that have weight, if both costs are exact Euclidean distances or squares."""
    plain = (s.metric.name in ("euclidean", "sqeuclidean") and not s.cost_rank for s in job.spaces)
    sides = [space.points for space in job.spaces if space.points is not None]
    if not all(plain) or len(sides) < 2:
        return None
    return [job.on_support(side, x.detach()) for side, x in enumerate(sides)]


def solids(job: Job) -> list[NDArray] | None:
    """The same in three dimensions, if both sides fit."""
    sides = [x for x in map(_in_three_dimensions, coordinates(job) or ()) if x is not None]
    return sides if len(sides) == 2 else None


def _in_three_dimensions(points: Tensor) -> NDArray | None:
    """Centred; None if they do not fit."""
    x = points - points.mean(0)
    if x.shape[1] > 3:
        if x.shape[1] > WIDE:
            return None
        tame = drawn_in(x, x)
        values, vectors = torch.linalg.eigh(gram(tame - tame.mean(0), tame))
        if values[:-3].sum() > THIN * values.sum():
            return None
        x = x @ vectors[:, -3:].to(x)
    return torch.nn.functional.pad(x, (0, 3 - x.shape[1])).cpu().double().numpy()

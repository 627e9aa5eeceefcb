"""Clouds that are the same object in two poses. The best plans between cells become poses."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from ..hierarchy import Cells
from ..matrices import gram
from .rigid import Transform, closest_points, fit

MOST_AXES = 8  # neighbours are cheap to find, and mean something, up to here
FEW, MANY = 200, 3000  # points that screen the poses, and that polish the best
FINALISTS = 6
CLOSE = 0.02  # a residual below this share of the radius is rigid, however dense the points
ASTRAY = 0.15  # poses that differ by this share of the radius are different solutions


class Scan(NamedTuple):
    points: NDArray  # centred, in as few dimensions as they fill
    cells: Cells

    def sample(self, count: int) -> NDArray:
        """Evenly through the mass, whatever the order of the points."""
        order = self.cells.order
        if len(order) <= count:
            return self.points
        mass = self.cells.measure.weights[order].double().cumsum(0).cpu().numpy()
        ticks = (np.arange(count) + 0.5) / count * mass[-1]
        return self.points[order.cpu().numpy()[np.searchsorted(mass, ticks)]]

    def centres(self, count: int) -> NDArray:
        members = self.cells.members(count).to(torch.float64, torch.device("cpu"))
        return (members.T @ torch.from_numpy(self.points)).numpy()


def flattened(points: Tensor) -> Tensor:
    """Centred, and without the directions in which nothing varies if there are more than 3."""
    x = points - points.mean(0)
    if not 3 < x.shape[1] <= 256:
        return x
    values, vectors = torch.linalg.eigh(gram(x, x))
    return x @ vectors[:, -max(int((values > 1e-12 * values[-1]).sum()), 3) :].to(x)


def poses(
    x: Scan, y: Scan, plans: Tensor, share: float, whole: bool, anchors: list[NDArray]
) -> list[Transform]:
    """The best pose, and different ones about as good; none if the clouds are not rigid copies.

    `share` of x has partners. Between `whole` clouds the scale is free.
    """
    batch = plans.cpu().double().numpy() + 1e-300
    here, there = x.centres(batch.shape[1]), y.centres(batch.shape[2])
    masses = batch.sum(2)
    found = fit(here, batch @ there / masses[..., None], masses, 0.0, False, reflect=True)
    radius = np.sqrt(np.square(x.sample(MANY)).sum(1).mean())
    if whole:
        (mean_x, size_x), (mean_y, size_y) = map(_moments, (x, y))
        ratio = np.full(len(batch), size_y / size_x if size_x and size_y else 1.0)
        shift = mean_y - ratio[0] * found.rotation @ mean_x
        found, radius = found._replace(scale=ratio, translation=shift), radius * ratio[0]
    # A pose may be off by more than the spacing of dense points, so screen on sparser ones.
    trimmed, few = 1.0 if share == 1 else 0.9 * share, x.sample(FEW)
    found = closest_points(found, few, KDTree(y.sample(10 * MANY)), trimmed, whole, 25)
    found = _distinct(found, _badness(found, x, y, anchors, radius), few, radius, 1.5)
    tree = KDTree(y.points, balanced_tree=False)
    found = closest_points(found, x.sample(MANY), tree, trimmed, whole, 100)
    found = _distinct(found, _badness(found, x, y, anchors, radius), few, radius, 1.1)
    best = found.take(0)
    spacing = _spacing(tree, y.sample(MANY))
    rigid = best.residual <= max(1.3 * spacing, CLOSE * radius)
    if rigid and whole:  # the source must also cover the target
        moved = best(x.sample(10 * MANY))
        back, own = KDTree(moved), moved[:: len(moved) // MANY + 1]
        misses = np.sqrt(np.square(back.query(y.sample(MANY))[0]).mean())
        rigid = misses <= max(1.3 * _spacing(back, own), CLOSE * radius)
    # Where points are this sparse, any two clouds are as close as that.
    telling = spacing <= 0.3 * radius or best.residual <= 0.3 * spacing
    return [found.take(k) for k in range(len(found.scale))] if rigid and telling else []


def _moments(scan: Scan) -> tuple[NDArray, float]:
    weights = scan.cells.measure.weights.cpu().double().numpy()
    mean = weights @ scan.points / weights.sum()
    squares = np.einsum("i,ik,ik", weights, scan.points, scan.points) / weights.sum()
    return mean, max(squares - mean @ mean, 0.0) ** 0.5


def _spacing(tree: KDTree, own: NDArray) -> float:
    return float(np.sqrt(np.square(np.nan_to_num(tree.query(own, 2)[0][:, 1], posinf=0)).mean()))


def _badness(found: Transform, x: Scan, y: Scan, anchors: list[NDArray], radius: float) -> NDArray:
    """The residual, with rounding errors made equal, and more for anchors that are far off."""
    badness = found.residual + 1e-6 * radius
    if len(anchors[0]):
        gaps = np.linalg.norm(found(x.points[anchors[0]]) - y.points[anchors[1]], axis=2)
        badness += (gaps - 3 * badness[:, None] - CLOSE * radius).clip(0).mean(1)
    return badness


def _distinct(
    found: Transform, badness: NDArray, probes: NDArray, radius: float, margin: float
) -> Transform:
    """Those within the margin of the best. A reflection comes first only if clearly better."""
    square = found.rotation.shape[1] == found.rotation.shape[2]
    mirrored = np.linalg.det(found.rotation) < 0 if square else 0
    moved, kept = found(probes), list[int]()
    for k in np.argsort(badness * (1 + 0.05 * mirrored), kind="stable"):
        apart = (np.sqrt(np.square(moved[k] - moved[j]).sum(1).mean()) for j in kept)
        if badness[k] <= margin * badness.min() and all(gap > ASTRAY * radius for gap in apart):
            kept.append(k)
    return found.take(kept[:FINALISTS])

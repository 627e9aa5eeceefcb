"""Consistent maps among many items."""

from __future__ import annotations

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import NamedTuple, TextIO

import numpy as np
import torch
from numpy.typing import NDArray

from .._help import made_by_calls
from .._kernels.trees import nearest
from ..files.writing import check_output, replacing, spreadsheet_text
from ..gromov.measure import Measure
from ..gromov.problem import Problem
from ..linalg.matrices import Sparse
from ..linalg.procrustes import Transform, procrustes
from ..space import Space
from .beliefs import Belief
from .coupling import Coupling, on_cpu
from .matching import Matching
from .solution import Stage

REACH = 2.5  # in spacings: a point of a scan with no neighbour this close is outside the overlap


class Placed(NamedTuple):
    """One item, on the template."""

    slots: NDArray  # each point's partner there, or -1
    confidence: NDArray
    reliability: float
    places: NDArray | None  # in the template's coordinates, if the items lie in space
    rigid: bool = False


@made_by_calls
@dataclass(frozen=True, eq=False, repr=False)
class JointMatching:
    """The result of `match_many`. `joint[i, j]` is the `Matching` from item i to item j.

    Attributes:
        items: The inputs, as Spaces.
        template: The position of the one that all maps go through.

    Example:
        >>> cloud = np.random.default_rng(0).gamma(2, size=(50, 3))
        >>> joint = gw.match_many([cloud, cloud[::-1] + 1, 2 * cloud])
        >>> np.allclose(joint.shapes(), cloud)
        True
    """

    items: Sequence[Space]
    template: int
    _placed: Sequence[Placed]

    def __len__(self) -> int:
        return len(self.items)

    def __repr__(self) -> str:
        doubted = np.flatnonzero(self.reliability < 0.5).tolist()
        doubts = f", doubtful: {str(doubted[:10])[1:-1]}" * bool(doubted)
        return f"JointMatching({len(self):,} items, template {self.template}{doubts})"

    @property
    def reliability(self) -> NDArray:
        """For each item, the chance that it lies on the template the right way."""
        return np.array([placed.reliability for placed in self._placed])

    def _indices(self, i: int, j: int) -> NDArray:
        here, there = self._placed[i], self._placed[j]
        if i == j:
            return np.arange(len(here.slots))
        if here.places is None or there.places is None:
            owner = np.full(len(self.items[self.template]) + 1, -1)
            owner[there.slots] = np.arange(len(there.slots))
            return np.where(here.slots < 0, -1, owner[here.slots])
        gaps, near = (part[:, 0] for part in nearest(here.places, there.places, 1))
        if not (here.rigid or there.rigid):
            return np.where(here.slots < 0, -1, near)
        spacing = np.median(
            nearest(there.places[:: len(there.places) // 500 + 1], there.places, 2)[0][:, 1]
        )
        return np.where(gaps <= max(REACH * spacing, gaps.min()), near, -1)

    def __getitem__(self, pair: tuple[int, int]) -> Matching:
        i, j = (range(len(self))[k] for k in pair)
        x, y, here, there = self.items[i], self.items[j], self._placed[i], self._placed[j]
        indices = self._indices(i, j)
        found, weights = torch.from_numpy(indices), x.weights.detach().cpu()
        plan = Sparse.one_per_row(found.clamp(min=0), weights, len(y)).where(found >= 0)
        sure = (here.confidence * there.confidence[indices]) ** (i != j) * (indices >= 0)
        trust = (here.reliability * there.reliability) ** (i != j)

        def loss() -> float:
            A, B = (side.cost.to(plan.dtype, plan.values.device) for side in (x, y))
            a, b = plan.marginals()
            sides = Measure(A, a, x.metric.cols is None), Measure(B, b, y.metric.cols is None)
            return float(Problem(*sides).loss(plan))

        moved = None
        if here.places is not None and there.places is not None and (here.rigid or there.rigid):
            moved = _pose(there.places, points_of(y))(here.places)
        return Matching(
            *(
                Coupling(plan),
                loss,
                0.0,
                (Stage("judge", "through the template", 0.0, "converged", (0.0,)),),
            ),
            *(x, y, indices, Belief(lambda: sure.astype(np.float32), lambda: trust)),
            strategy="joint",
            reason=f"through item {self.template}",
            _moved=moved,
        )

    @cached_property
    def indices(self) -> NDArray:
        """(items, the template's points): each one's partner in every item, or -1."""
        return np.stack([self._indices(self.template, k) for k in range(len(self))])

    def shapes(self) -> NDArray:
        """(items, the template's points, d): each item in the template's numbering and pose.

        A point without a partner is NaN. For a shape model, run PCA on the flattened rows.
        """
        sides = zip(self.poses, self.items, self.indices)
        return np.stack(
            [np.where(k[:, None] < 0, np.nan, pose(points_of(x))[k]) for pose, x, k in sides]
        )

    @cached_property
    def poses(self) -> list[Transform]:
        """The motion that lays each item on the template. Only scans and slices may be scaled."""
        if any(placed.places is None for placed in self._placed):
            raise ValueError("poses need meshes, scans or slices that were placed in space")
        return [
            _pose(points_of(item), np.asarray(placed.places), placed.rigid)
            for item, placed in zip(self.items, self._placed)
        ]

    def merged(self) -> NDArray:
        """The points of all items in turn, each in its pose."""
        return np.concatenate([pose(points_of(x)) for pose, x in zip(self.poses, self.items)])

    def save(self, path: str | PathLike | TextIO, names: Sequence[str] | None = None) -> None:
        """Write `indices` as labels to a CSV at `path`, in columns headed by `names`."""
        if isinstance(path, str | PathLike):
            check_output(path, [".csv"], [item.path for item in self.items])
            with replacing(path) as new, new.open("w", newline="", encoding="utf-8") as stream:
                return self.save(stream, names)
        columns = (
            ["" if k < 0 else spreadsheet_text(item.labels[k]) for k in found.tolist()]
            for item, found in zip(self.items, self.indices)
        )
        writer = csv.writer(path, lineterminator="\n")
        writer.writerow(map(spreadsheet_text, names or range(len(self))))
        writer.writerows(zip(*columns))


def points_of(space: Space) -> NDArray:
    assert space.points is not None
    return on_cpu(space.points).astype(float)


def _pose(x: NDArray, images: NDArray, free: bool = True) -> Transform:
    return procrustes(x, images, np.ones(len(x)), 0, free, free)

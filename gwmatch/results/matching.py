"""A plan together with the point map that it supports."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._help import made_by_calls
from .._interrupts import whole_imports
from ..adapters.frames import by_label
from ..adapters.points import as_coordinates
from ..linalg.procrustes import Transform
from ..space import Space
from . import export, transfer
from .beliefs import Belief, advice, are_rivals_heard, backing_of, tempered
from .clustering import Clustering
from .coupling import Coupling, like, on_cpu
from .solution import Solution

if TYPE_CHECKING:
    from .landing import Barycentric
    from .ranking import Candidates

MOST_CANDIDATES = 1000
QUICK_LOSS = 100_000  # points up to which printing a result works out its loss


@made_by_calls
@dataclass(frozen=True, eq=False, repr=False)
class Matching(Solution):
    """The result of `match`: each source point's partner, and how far to believe it.

    Start with `mapping`, `confidence` and `plot`. `pull` and `push` carry values across. It has all
    that a `Solution` has, and shows itself in a notebook.

    Attributes:
        indices: For each source point, its partner's position in the target's own order, or -1.
        source, target: The inputs, as Spaces.
        strategy: What they were taken for, such as "graphs", "meshes", "scans" or "embeddings".
        reason: Why, and what the judge made of them.

    Example:
        >>> m = gw.match(nx.path_graph("abc"), nx.path_graph("xyz"), anchors={"a": "z"})
        >>> m.mapping
        {'a': 'z', 'b': 'y', 'c': 'x'}
        >>> m.pull([1.0, 2.0, 3.0]).round(3).tolist()
        [3.0, 2.0, 1.0]
    """

    source: Space
    target: Space
    indices: Any
    _belief: Belief
    strategy: str | None = None
    reason: str | None = None
    _others: tuple[Callable[[], Matching | None], ...] = ()  # None is the same map again
    _closest: Coupling | None = None  # nearest neighbours, between clouds found to be rigid
    _moved: NDArray | None = None  # the source's points on the target, if a strategy moved them
    _chances: Coupling | None = None  # of the likelier pairs, if the plan is only the map

    def __repr__(self) -> str:
        matched, seconds = int((self.indices >= 0).sum()), sum(s.seconds for s in self.stages)
        edges = (
            "" if self.conserved_edges is None else f"{self.conserved_edges:,} edges conserved, "
        )
        trust = "" if self.reliability is None else f"reliability {self.reliability:.2f}, "
        quick = "loss" in vars(self) or max(len(self.source), len(self.target)) <= QUICK_LOSS
        loss = f"loss {self.loss:.4g}, " if quick else ""
        summary = (
            f"Matching({matched:,} of {len(self.source):,} to {len(self.target):,} points, {edges}"
            f"{trust}mean confidence {float(self.confidence.mean()):.2f}, {loss}"
            f"{self.status}, {'ambiguous, ' * self.ambiguous}{seconds:.2f} s)"
        )
        return "\n".join(filter(None, (summary, self.advice)))

    def _repr_html_(self) -> str:
        from .pictures.figures import in_notebook

        return in_notebook(self, self.plot())

    @cached_property
    @whole_imports()
    def confidence(self) -> Any:
        """For each source point, the chance that its partner is right.

        That is the very node or row, between graphs, matrices and embeddings; within 5% of the
        root of the area on a mesh, or of the diameter on a scan or slice; and among the 5% of
        cells nearest the true one, between modalities. It is worked out when first read.
        """
        return self._belief.confidence()

    @cached_property
    @whole_imports()
    def reliability(self) -> float | None:
        """The chance that the arrangement as a whole is right, and no rival or accident.

        It is None only for a result that was saved without one.
        """
        return self._belief.reliability()

    @property
    def advice(self) -> str | None:
        """If the match is doubtful: why, and what would settle it."""
        sure = on_cpu(self.confidence)[on_cpu(self.indices) >= 0]
        return advice(self.reliability, float(sure.mean()), self.ambiguous)

    @property
    def ambiguous(self) -> bool:
        """Whether a clearly different solution is about as good."""
        return any(make() is not None for make in self._others)

    @property
    def overlap(self) -> float:
        """The share of the source's weight that has a partner."""
        return float(on_cpu(self.source.weights) @ (on_cpu(self.indices) >= 0))

    @cached_property
    def alternatives(self) -> tuple[Matching, ...]:
        """Those other solutions, best first. They are finished when first asked for."""
        return tuple(other for make in self._others if (other := make()) is not None)

    @cached_property
    def mapping(self) -> dict[Hashable, Hashable]:
        """From source labels to target labels, for matched points."""
        pairs = zip(self.source.labels, self.indices.tolist())
        return {label: self.target.labels[j] for label, j in pairs if j >= 0}

    @cached_property
    def conserved_edges(self) -> int | None:
        """Between graphs, how many of the source's edges the map sends to edges of the target."""
        if self.source.graph is None or self.target.graph is None:
            return None
        return self.source.graph.conserved(self.target.graph, on_cpu(self.indices))

    @whole_imports()
    def candidates(self, k: int = 5) -> Candidates:
        """Each source point's likeliest partners, its own first.

        Args:
            k: How many, up to 1,000.

        Returns:
            A named tuple of `indices` and `scores`, both (n, k). A score is a share of the point's
            mass in the plan, or its chance between networks that differ. Lookalikes fill the rest
            with a score of 0, and then -1 does.
        """
        from .ranking import ranked

        if not (isinstance(k, Integral) and 1 <= k <= MOST_CANDIDATES):
            raise ValueError(f"k must be a whole number from 1 to {MOST_CANDIDATES}, not {k!r}")
        plan = (self._chances or self.coupling).matrix
        found = ranked(self.source, self.target, plan, on_cpu(self.indices), k)
        indices, scores = (torch.from_numpy(x).to(self.source.weights.device) for x in found)
        return found._replace(
            indices=self.coupling.export(indices), scores=self.coupling.export(scores.float())
        )

    def pull(self, values: Any, *, labels: bool = False) -> Any:
        """Carry values from the target to the source, as averages under the plan.

        Args:
            values: A row for each target point, dense or sparse. pandas objects go by their index.
            labels: Vote instead of averaging. Text and categories are always voted on.

        Returns:
            A row for each source point. One without mass gets NaN; of labels, -1 or None.
        """
        return transfer.carry(self.coupling, by_label(values, self.target.labels, "values"), labels)

    def push(self, values: Any, *, labels: bool = False) -> Any:
        """Carry `values` from the source to the target. They and `labels` are as in `pull`."""
        values = by_label(values, self.source.labels, "values")
        return transfer.carry(self.coupling.T, values, labels)

    def transfer_labels(self, labels: Any, *, to: str = "source") -> transfer.Labels:
        """One side's labels on the other, with probabilities that allow for a wrong match.

        Args:
            labels: One for each point of the side that they come from. A missing one casts no vote.
            to: The side that gets them: "source" or "target".

        Returns:
            A named tuple of the likeliest `labels`, the (points, classes) `probabilities`, and the
            `classes`.
        """
        plan, origin, _ = self._towards(to)
        known = by_label(labels, origin.labels, "labels")
        found = transfer.weigh(plan.T, known)
        if self.reliability is None:
            return found
        own = torch.as_tensor(found.probabilities)
        rivals = [
            (torch.as_tensor(transfer.weigh(x._towards(to)[0].T, known)[1]), x.reliability or 0.0)
            for x in (self.alternatives if are_rivals_heard(self.coupling.matrix) else ())
        ]
        backing = backing_of(own, self.reliability, rivals)
        return found._replace(probabilities=plan.export(tempered(own, backing)))

    def project(self, to: str = "target") -> Any:
        """The other side's points in the coordinates of the side `to`, at their partners' mean."""
        plan, _, space = self._towards(to)
        return plan.export(transfer.carry(plan, _coordinates(space, to), False))

    def place(self, points: Any, values: Any = None, *, to: str = "target") -> Any:
        """Project new points like their 8 nearest matched neighbours, without solving again.

        Under Euclidean costs, a linear map carries over what sets a point apart from them.
        Neighbours are by angle under the cosine and correlation metrics.

        Args:
            points: New rows, in the coordinates of the side that they come from.
            values: Values on the side that they go to, to give in place of its coordinates.
            to: That side: "target" or "source".

        Returns:
            A row for each new point.
        """
        plan, origin, space = self._towards(to)
        new, old = as_coordinates(points, "points"), _coordinates(origin, "the other side")
        near = transfer.among(new, old, origin.metric.name, plan)
        if values is None:
            there = _coordinates(space, to)
            placed = transfer.carry(near.plan, there, False)
            if origin.metric.name in ("euclidean", "sqeuclidean"):
                placed = placed + near.beyond.to(there) @ transfer.slopes(plan, old, there)
            return like(placed, points)
        return transfer.carry(near.plan, by_label(values, space.labels, "values"), False)

    def transform(self, *, scale: bool = False, reflect: bool = False) -> Transform:
        """The rigid motion that best takes the source's coordinates to their partners'.

        Args:
            scale: Fit a change of size too.
            reflect: Allow a mirror image.

        Returns:
            A named tuple that can be called on points. It takes x to
            `scale * rotation @ x + translation`. Its `residual` is the root mean square distance
            between partners.
        """
        x, y = _coordinates(self.source, "source"), _coordinates(self.target, "target")
        if self._closest is None and self._moved is not None and self.strategy != "meshes":
            return transfer.fitted_to_motion(
                self._moved, on_cpu(self.indices), on_cpu(x), on_cpu(y), scale, reflect
            )
        return transfer.fitted(self._closest or self.coupling, x, y, scale, reflect)

    @cached_property
    def _places(self) -> Barycentric:
        from .landing import landed

        return landed(self.source, self.target, on_cpu(self.indices), self._rough_motion())

    def _rough_motion(self) -> NDArray:
        return on_cpu(self.project()).astype(float) if self._moved is None else self._moved

    @whole_imports()
    def barycentric(self) -> Barycentric:
        """Between meshes, each source vertex's place inside a triangle of the target.

        `faces` numbers `target.surface.faces`, which are the target's own if all are triangles.
        `weights` are the shares of their three corners. An unmatched vertex has -1 and zeros.
        """
        faces, weights = (self.coupling.export(torch.tensor(x)) for x in self._places)
        return self._places._replace(faces=faces, weights=weights)

    @whole_imports()
    def warp(self, points: Any = None) -> Any:
        """The source's points, or new `points` near them, moved smoothly onto the target.

        A mesh's vertices land on the target's surface, with hardly any triangle folded over.
        Unmatched points move along with their neighbours.
        """
        from .warping import carried

        old = on_cpu(_coordinates(self.source, "source")).astype(float)
        there = on_cpu(_coordinates(self.target, "target")).astype(float)
        matched = on_cpu(self.indices) >= 0
        if self.source.surface is not None and self.target.surface is not None:
            faces, weights = self._places
            moved = np.einsum("ic,ick->ik", weights, there[self.target.surface.faces[faces]])
            matched = faces >= 0
        else:
            moved = self._rough_motion().copy()
            matched = np.isfinite(moved).all(1)
        if points is not None:
            new = on_cpu(transfer.as_like(as_coordinates(points, "points"), old.shape[1]))
            return like(torch.from_numpy(carried(old[matched], moved[matched], new)), points)
        if not matched.all():
            moved[~matched] = carried(old[matched], moved[matched], old[~matched])
        return self.coupling.export(torch.from_numpy(moved).to(self.source.weights.device))

    @whole_imports()
    def pull_uvs(self) -> NDArray:
        """The target's UVs for each corner of the source's triangles, none torn across a seam."""
        from .landing import carried_uvs

        return carried_uvs(self.source, self.target, self._places)

    def annotate(
        self,
        data: Any,
        labels: str | Sequence[str] | None = None,
        *,
        key: str = "gw",
        target: Any = None,
    ) -> None:
        """Write `obs["gw_partner"]`, `obs["gw_confidence"]` and `obsm["X_gw"]` into an AnnData.

        Args:
            data: The source's AnnData.
            labels: One or more of the target's `obs` columns to transfer. For "type", that adds
                `obs["gw_type"]` and `obs["gw_type_probability"]`.
            key: Stands for "gw" in those names.
            target: The target's AnnData. Both then get `obsm["X_gw"]` in one space, for scanpy's
                `use_rep`.
        """
        for name, given, space in (("source", data, self.source), ("target", target, self.target)):
            wanted = name == "source" or given is not None
            if wanted and list(getattr(given, "obs_names", ())) != list(space.labels):
                keyword = "data" if name == "source" else name
                raise ValueError(f"{keyword} must be the {name}'s AnnData: its obs_names differ")
        columns: dict[str, Any] = {"partner": list(map(self.mapping.get, self.source.labels))}
        columns["confidence"] = on_cpu(self.confidence)
        for name in [labels] if isinstance(labels, str) else () if labels is None else labels:
            known = self.target.values(name, "target")
            winners, probabilities, _ = self.transfer_labels(known)
            surest = torch.as_tensor(probabilities).amax(1).cpu().numpy()
            if hasattr(known, "cat"):
                from pandas import Series

                winners = Series(winners, data.obs_names, object).where(surest > 0)
                winners = winners.astype(known.dtype)
            columns[name] = winners
            columns[f"{name}_probability"] = surest
        if target is not None:
            reduced = self.target.components
            joint = _coordinates(reduced[0] if reduced else self.target, "target")
            data.obsm[f"X_{key}"], target.obsm[f"X_{key}"] = (
                on_cpu(self.pull(joint)),
                on_cpu(joint).copy(),
            )
        elif self.target.points is not None:
            data.obsm[f"X_{key}"] = self.project()
        for name, column in columns.items():
            data.obs[f"{key}_{name}"] = column

    def cluster(self, k: int, *, seed: int = 0) -> tuple[Clustering, Clustering]:
        """Cut both sides into the same `k` groups, from starts that `seed` draws.

        Returns:
            A `Clustering` for each side. A point without a partner is in no group.
        """
        from ..api.clustering import jointly

        return jointly(self, k, seed)

    def _towards(self, side: str) -> tuple[Coupling, Space, Space]:
        """The plan from the other side to that one, and the two spaces in that order."""
        if side not in ("source", "target"):
            raise ValueError(f"to must be 'source' or 'target', not {side!r}")
        if side == "target":
            return self.coupling, self.source, self.target
        return self.coupling.T, self.target, self.source

    @whole_imports()
    def to_networkx(self) -> Any:
        """One graph, with nodes `("source", label)` and `("target", label)`.

        It has both inputs' edges, parallel ones merged, and edges of `kind="match"` with `mass` and
        `confidence`.
        """
        return export.to_networkx(self.source, self.target, self._pairs())

    def to_pyg(self) -> Any:
        """A HeteroData with node types "source" and "target", and edge types "edge", "match"."""
        return export.to_pyg(self.source, self.target, self._pairs())

    def _pairs(self) -> export.Pairs:
        sides = self.indices, self.confidence
        indices, confidence = (x if isinstance(x, Tensor) else torch.from_numpy(x) for x in sides)
        rows = (indices >= 0).nonzero()[:, 0]
        plan = self.coupling.matrix
        mass = plan.to(plan.dtype, rows.device).at(rows, indices[rows])
        return export.Pairs(rows, indices[rows], mass, confidence[rows])

    @whole_imports()
    def plot(
        self, path: str | PathLike | None = None, kind: str = "match", color: Any = None
    ) -> Any:
        """A picture of the match.

        Args:
            path: A PNG, SVG or PDF file to save it as. An HTML file gets a page in which the shapes
                turn, and anchors can be picked.
            kind: "match", "plan" or "convergence".
            color: For a match: "partner", "confidence" or "side"; or labels, as an attribute's name
                or a pair of columns. The default is "confidence" between graphs, "side" between
                cells or embeddings, and otherwise "partner".

        Returns:
            A matplotlib figure. It shows itself in a notebook, and `show()` opens a window.
        """
        from .pictures import charts, figures, shapes

        if kind == "match":
            return shapes.draw_match(self, color, path)
        if kind == "plan":
            return figures.saved(charts.draw_plan(self.coupling.matrix, self.source), path)
        return super().plot(path, kind)

    def save(self, path: str | PathLike | TextIO) -> None:
        """Write CSV, GraphML, a coloured PLY, a textured OBJ or an NPZ, by the ending of `path`."""
        from .saving import save_matching

        save_matching(self, path)


def _coordinates(space: Space, name: str) -> Tensor:
    if space.points is None:
        raise ValueError(f"{name} has no dense coordinates; pull or push values instead")
    return space.points.detach()

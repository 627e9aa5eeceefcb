"""A space cut into groups."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from typing import Any, TextIO

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .._help import made_by_calls
from .._interrupts import whole_imports
from ..space import Space
from . import export


@made_by_calls
@dataclass(frozen=True, eq=False, repr=False)
class Clustering:
    """The result of `cluster`: a space cut into groups.

    Attributes:
        space: The input.
        labels: Each point's group, the one with most weight first; -1 for a point without weight.
        memberships: (points, groups) soft shares. For costs, the temperature is half the loss.
        loss: The mean cost between two points of a group; for a graph, the negative log-likelihood
            gained for each edge.
        converged: Whether the descent came to rest.

    Example:
        >>> gw.cluster([[0.0], [0.1], [0.2], [5.0]], 2).labels.tolist()
        [0, 0, 0, 1]
    """

    space: Space
    labels: Any
    memberships: Any
    loss: float
    converged: bool

    def __repr__(self) -> str:
        sizes = ", ".join(f"{size:,}" for size in self.sizes[:8]) + ", ..." * (len(self.sizes) > 8)
        return f"Clustering({len(self.space):,} points in groups of {sizes}; loss {self.loss:.4g})"

    def _repr_html_(self) -> str:
        from .pictures.figures import in_notebook

        return in_notebook(self, self.plot())

    @property
    def _labels(self) -> NDArray:
        return torch.as_tensor(self.labels).cpu().numpy()

    @property
    def sizes(self) -> NDArray:
        """The number of points in each group."""
        return np.bincount(self._labels[self._labels >= 0], minlength=self.memberships.shape[1])

    def _quotient(self) -> tuple[NDArray, NDArray, bool]:
        """The arcs between groups, and their summed weights; for a cloud, the mean costs."""
        kept, k = np.flatnonzero(self._labels >= 0), len(self.sizes)
        member = csr_array((np.ones(len(kept)), (kept, self._labels[kept])), (len(self.space), k))
        if self.space.graph is None and self.space.surface is None:
            means = (
                torch.from_numpy(member.toarray()).to(self.space.weights)
                * self.space.weights[:, None]
            )
            means = means.detach() / means.detach().sum(0).clamp(min=1e-300)
            costs = (means.mT @ (self.space.cost.to(means.dtype) @ means)).detach().cpu().numpy()
            return (
                np.indices((k, k)).reshape(2, -1),
                costs.ravel(),
                self.space.metric.cols is not None,
            )
        ends, weights, directed = export.own_edges(self.space)
        weights = np.ones(ends.shape[1]) if weights is None else weights
        if not directed:  # an edge within a group is listed from both of its ends
            inner = (self._labels[ends[0]] == self._labels[ends[1]]) & (ends[0] != ends[1])
            weights = weights / (1 + inner)
        sums = (member.T @ csr_array((weights, ends), (len(self.space),) * 2) @ member).tocoo()
        return np.stack([sums.row, sums.col]).astype(np.int64), sums.data, directed

    @whole_imports()
    def to_networkx(self, quotient: bool = False) -> Any:
        """The input as a graph, with each node's `cluster` and `membership`.

        With `quotient`, a node for each group with its `size`, and edges that hold the summed
        weights, or for a cloud the mean costs.
        """
        if quotient:
            return export.as_networkx(
                range(len(self.sizes)), *self._quotient(), {"size": self.sizes}
            )
        columns = {"cluster": self._labels, "membership": self._strength}
        return export.as_networkx(self.space.labels, *export.own_edges(self.space), columns)

    def to_pyg(self, quotient: bool = False) -> Any:
        """The same as a torch-geometric Data, with `memberships`; or with `count` if `quotient`."""
        if quotient:
            return export.as_pyg(len(self.sizes), *self._quotient()[:2], {"count": self.sizes})
        columns = {"cluster": self.labels, "memberships": self.memberships}
        columns |= {} if self.space.points is None else {"pos": self.space.points.detach().float()}
        return export.as_pyg(len(self.space), *export.own_edges(self.space)[:2], columns)

    @property
    def _strength(self) -> NDArray:
        return torch.as_tensor(self.memberships).amax(1).float().cpu().numpy()

    @whole_imports()
    def plot(self, path: str | PathLike | None = None) -> Any:
        """A matplotlib figure with a colour for each group, saved if given a `path`."""
        from .pictures.shapes import draw_groups

        return draw_groups(self.space, self._labels, path)

    def save(self, path: str | PathLike | TextIO) -> None:
        """Write CSV, GraphML, a coloured PLY or an NPZ, by the ending of `path`."""
        from .saving import save_clustering

        save_clustering(self, path)


def from_memberships(
    space: Space, memberships: torch.Tensor, loss: float, converged: bool, dtype: torch.dtype
) -> Clustering:
    """A row of zeros is a point in no group."""
    labels = torch.where(memberships.any(1), memberships.argmax(1), -1)
    fields = labels, memberships.to(dtype)
    x, y = (t if space.tensor_dtype else t.cpu().numpy() for t in fields)
    return Clustering(space, x, y, loss, converged)

"""What a picture of a match shows, whether as a figure or as a page."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..coupling import on_cpu
from ..export import own_edges
from .colours import carried, of_confidence, pattern
from .layouts import layout, turned_like

if TYPE_CHECKING:
    from ...space import Space

NO_EDGES = np.zeros((0, 2), np.int64)


class Match(Protocol):
    """As much of a Matching as is drawn."""

    @property
    def source(self) -> Space: ...
    @property
    def target(self) -> Space: ...
    @property
    def indices(self) -> Any: ...
    @property
    def confidence(self) -> Any: ...
    @property
    def reliability(self) -> float | None: ...
    @property
    def alternatives(self) -> Sequence[Match]: ...
    def pull(self, values: Any) -> Any: ...


class Panel(NamedTuple):
    title: str
    space: Space
    positions: NDArray
    colours: NDArray
    edges: NDArray = NO_EDGES  # (edges, 2), of a graph
    broken: NDArray = NO_EDGES  # its other edges, which the map does not conserve


def alone(role: str, space: Space, x: NDArray, colours: NDArray) -> Panel:
    title = f"{role if space.path is None else space.path.name}: {len(space):,} points"
    return Panel(title, space, x, colours, own_edges(space)[0].T if space.graph else NO_EDGES)


def inverse(indices: NDArray, size: int) -> NDArray:
    """For each target point, one of the source points that go to it, or -1."""
    back = np.full(size + 1, -1)
    back[indices] = np.arange(len(indices))
    return back[:-1]


def by_confidence(m: Match) -> list[NDArray]:
    """Both sides' colours. A target point has the confidence of a point that goes to it."""
    indices = on_cpu(m.indices)
    colours = of_confidence(on_cpu(m.confidence), indices >= 0)
    return [colours, carried(colours, inverse(indices, len(m.target)))]


def both_sides(m: Match) -> list[Panel]:
    """Partners have one colour."""
    source, target, indices = m.source, m.target, on_cpu(m.indices)
    there, matched = layout(target), indices >= 0
    if source.graph is not None:
        here = _at_partners(there, indices)
    elif source.points is not None and matched.sum() > 3:
        here = turned_like(layout(source), there[indices], matched)
    else:
        here = layout(source)
    colours = pattern(target, there)
    panels = [
        alone("source", source, here, carried(colours, indices)),
        alone("target", target, there, colours),
    ]
    if source.graph is None or target.graph is None:
        return panels
    maps = (
        (source.graph, target.graph, indices),
        (target.graph, source.graph, inverse(indices, len(target))),
    )
    for k, (own, other, image) in enumerate(maps):
        ends, kept = own.fates(other, image)
        title = f"{panels[k].title}\n{kept.sum():,} of {len(kept):,} edges conserved"
        panels[k] = panels[k]._replace(title=title, edges=ends[kept], broken=ends[~kept])
    return panels


def _at_partners(there: NDArray, indices: NDArray) -> NDArray:
    """A graph has no shape of its own. Nodes without a partner go in a row underneath."""
    here, lone, (low, high) = there[indices], indices < 0, (there.min(0), there.max(0))
    here[lone] = low - [0, 0.08 * (high[1] - low[1]), 0]
    here[lone, 0] = np.linspace(low[0], high[0], lone.sum())
    return here


def verdict(m: Match) -> str:
    """The line under a picture. Any map looks tidy, so it says how far to believe this one."""
    sure = on_cpu(m.confidence)[on_cpu(m.indices) >= 0]
    trust = "" if m.reliability is None else f"reliability {m.reliability:.2f}, "
    doubt = "Doubtful: " * (m.reliability is not None and m.reliability < 0.5)
    return f"{doubt}{trust}mean confidence {sure.mean():.2f}" + " of the matched" * (
        len(sure) < len(m.source)
    )

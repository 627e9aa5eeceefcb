"""Where points are drawn, and in what colours."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ..gromov.measure import Measure

if TYPE_CHECKING:
    from ..space import Space

SAMPLE = 30_000  # points that decide a frame
SPRING_NODES = 500  # smaller graphs get a force-directed layout
UNMATCHED = 0.8  # grey


def layout(space: Space) -> NDArray:
    """Three coordinates, widest first."""
    if space.points is not None:
        x = space.points.detach().cpu().numpy()
        x = x - x.mean(0)
        frame = np.linalg.svd(x[:: x.size // (3 * SAMPLE) + 1], full_matrices=False)[2][:3]
        if frame.shape == (3, 3):
            frame[2] *= np.linalg.det(frame)  # a picture must not swap left and right
        x = x @ frame.T
    elif space.graph is not None and len(space) <= SPRING_NODES:
        import networkx as nx

        graph = nx.from_scipy_sparse_array(space.graph.strengths)
        x = np.array(list(nx.spring_layout(graph, seed=0, iterations=100).values()))
    else:
        weights = space.weights.detach()
        x = Measure(space.cost.to(weights.dtype), weights).axes.detach().cpu().numpy()[:, :3]
        if space.graph is not None:  # a few stray nodes would squeeze the rest into a dot
            x = np.arcsinh(
                (x - np.median(x, 0))
                / (np.ptp(np.quantile(x, [0.1, 0.9], 0), axis=0) + 1e-9 * abs(x).max() + 1e-300)
            )
            x = x.clip(*np.quantile(x, [0.001, 0.999], 0))
    return np.pad(x, ((0, 0), (0, 3 - x.shape[1])))


def of_match(
    target: Space, indices: NDArray, there: NDArray | None = None
) -> tuple[NDArray, NDArray]:
    """The source takes its partners' colours: the target's own, or else colours by position."""
    own = [target.attributes.get(channel, 0) for channel in ("red", "green", "blue")]
    if (
        all(np.ndim(channel) == 1 for channel in own)
        and np.ptp(table := np.array(own, float).T, axis=0).any()
    ):
        colours = (table / (255 if table.max() > 1 else 1)).clip(0, 1)
    else:
        there = layout(target) if there is None else there
        ranks = there[:, :2].argsort(0).argsort(0) / len(there)
        colours = 0.1 + 0.8 * np.c_[ranks, 1 - ranks.mean(1) ** 0.5]
    return np.where(indices[:, None] >= 0, colours[indices], UNMATCHED), colours


def of_groups(labels: NDArray) -> NDArray:
    from matplotlib import colormaps

    palette = np.array(colormaps["tab10" if labels.max() < 10 else "tab20"].colors)  # type: ignore[attr-defined]
    return np.where(labels[:, None] >= 0, palette[labels % len(palette)], UNMATCHED)

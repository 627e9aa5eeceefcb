"""Pictures of a matching: the target is coloured by position, and the source takes its colours."""

from __future__ import annotations

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ..measure import Measure
from ..space import Space
from .export import own_edges

MOST = 30_000  # points or edges drawn on a side
SPRING_NODES = 500  # smaller graphs get a force-directed layout
UNMATCHED = 0.8  # grey


def draw(source: Space, target: Space, indices: NDArray) -> Figure:
    there = _layout(target)
    ranks = there.argsort(0).argsort(0) / len(there)
    colours = 0.1 + 0.8 * np.c_[ranks[:, 0], ranks[:, 1], 1 - ranks[:, :2].mean(1) ** 0.5]
    matched = (indices >= 0)[:, None]
    # A graph has no shape of its own, so draw each node where its partner is.
    here = np.where(matched, there[indices], there.min(0)) if source.graph else _layout(source)
    if source.points is not None and matched.sum() > 3:  # show both from the same side
        u, _, vh = np.linalg.svd(
            (here - here[matched[:, 0]].mean(0)).T @ (there[indices] * matched)
        )
        here = here @ (u * [1, 1, np.linalg.det(u @ vh)]) @ vh
    figure = Figure(figsize=(10, 5), dpi=110, layout="constrained")
    left, right = figure.subplots(1, 2)
    _panel(left, "source", source, here, np.where(matched, colours[indices], UNMATCHED))
    _panel(right, "target", target, there, colours)
    return figure


def draw_groups(space: Space, labels: NDArray) -> Figure:
    palette = np.array(colormaps["tab10" if labels.max() < 10 else "tab20"].colors)  # type: ignore[attr-defined]
    colours = np.where(labels[:, None] >= 0, palette[labels % len(palette)], UNMATCHED)
    figure = Figure(figsize=(6, 5), dpi=110, layout="constrained")
    _panel(figure.subplots(), f"{labels.max() + 1} groups", space, _layout(space), colours)
    return figure


def _layout(space: Space) -> NDArray:
    """Three coordinates, widest first."""
    if space.points is not None:
        x = space.points.detach().cpu().numpy()
        x = x - x.mean(0)
        frame = np.linalg.svd(x[:: len(x) // MOST + 1], full_matrices=False)[2][:3]
        if frame.shape == (3, 3):
            frame[2] *= np.linalg.det(frame)  # a picture must not swap left and right
        x = x @ frame.T
    elif space.graph is not None and len(space) <= SPRING_NODES:
        import networkx as nx

        graph = nx.from_scipy_sparse_array(space.graph.strengths)
        x = np.array(list(nx.spring_layout(graph, seed=0, iterations=100).values()))
    else:
        x = Measure(space.cost, space.weights).axes.detach().cpu().numpy()[:, :3]
    return np.pad(x, ((0, 0), (0, 3 - x.shape[1])))


def _panel(axes: Axes, title: str, space: Space, x: NDArray, colours: NDArray) -> None:
    rng = np.random.default_rng(0)
    if (surface := space.surface) is not None:
        shell, seeds, _ = surface.coarse
        faces = surface.vertex[seeds[shell.faces]]
        faces = faces[x[faces, 2].sum(1).argsort()]
        normals = np.cross(x[faces[:, 1]] - x[faces[:, 0]], x[faces[:, 2]] - x[faces[:, 0]])
        light = abs(normals[:, 2:]) / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
        shade = colours[faces].mean(1) * (0.55 + 0.45 * light)
        axes.add_collection(PolyCollection(list(x[faces, :2]), color=shade, linewidths=0.3))
    else:
        if space.graph is not None:
            ends = rng.permutation(own_edges(space)[0].T)[:MOST]
            axes.add_collection(LineCollection(list(x[ends, :2]), color="0.75", lw=0.3, zorder=0))
        shown = rng.permutation(len(x))[:MOST]
        shown = shown[x[shown, 2].argsort()]
        size = np.clip(20_000 / len(shown), 2, 30)
        axes.scatter(x[shown, 0], x[shown, 1], s=size, c=colours[shown], linewidths=0)
    axes.autoscale()
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_title(f"{title}: {len(space):,} points")
    axes.set_axis_off()

"""Pictures of matchings, clusterings, plans, convergence and distances."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from .. import _kernels
from .._kernels.guard import guarded
from ..adapters.arrays import as_tensor
from ..files.writing import check_output, replacing
from ..linalg.matrices import Matrix, Sparse
from .colours import layout, of_groups, of_match
from .export import own_edges
from .page import Panel, page

if TYPE_CHECKING:
    from ..space import Space
    from .solution import Stage

MOST = 30_000  # points or edges drawn on a side
PIXELS = 200  # along a side of a plan
NAMED = 60  # items up to which a heat map names them

Output = str | PathLike | None


def _figure(width: float) -> Figure:
    return Figure(figsize=(width, 5), dpi=110, layout="constrained")


def saved(figure: Figure, path: Output, inputs: Sequence[Space] = ()) -> Figure:
    if path is not None:
        endings = [f".{form}" for form in figure.canvas.get_supported_filetypes()]
        check_output(path, endings, [space.path for space in inputs])
        with replacing(path) as new:
            figure.savefig(new, format=Path(path).suffix[1:].lower())
    return figure


def _shapes(panels: list[Panel], path: Output) -> Figure:
    figure, inputs = _figure(5 * len(panels)), [panel.space for panel in panels]
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels):
        _panel(axes, *panel)
    if path is None or Path(path).suffix.lower() != ".html":
        return saved(figure, path, inputs)
    check_output(path, [".html"], [space.path for space in inputs])
    with replacing(path) as new:
        new.write_text(page(panels), "utf-8", "backslashreplace")
    return figure


def _title(role: str, space: Space) -> str:
    return f"{role if space.path is None else space.path.name}: {len(space):,} points"


def draw_match(source: Space, target: Space, indices: NDArray, path: Output) -> Figure:
    there, matched = layout(target), (indices >= 0)[:, None]
    # A graph has no shape of its own, so draw each node where its partner is.
    here = np.where(matched, there[indices], there.min(0)) if source.graph else layout(source)
    if source.points is not None and matched.sum() > 3:  # show both from the same side
        u, _, vh = np.linalg.svd(
            (here - here[matched[:, 0]].mean(0)).T @ (there[indices] * matched)
        )
        here = here @ (u * [1, 1, np.linalg.det(u @ vh)]) @ vh
    sides = zip(
        ("source", "target"), (source, target), (here, there), of_match(target, indices, there)
    )
    return _shapes([Panel(_title(role, space), space, *rest) for role, space, *rest in sides], path)


def draw_groups(space: Space, labels: NDArray, path: Output) -> Figure:
    title = _title(f"{labels.max() + 1} groups", space)
    return _shapes([Panel(title, space, layout(space), of_groups(labels))], path)


def draw_space(space: Space, path: Output) -> Figure:
    x = space.to_points()
    colours = of_match(space, np.arange(len(space)), x)[1]
    return _shapes([Panel(_title("mean", space), space, x, colours)], path)


@guarded()
def draw_plan(plan: Matrix, source: Space | None) -> Figure:
    """Nearby sources are put together, and targets follow them, so a sharp plan is a diagonal."""
    plan, (n, m) = plan.to(torch.float64, torch.device("cpu")), plan.shape
    order = torch.arange(n)
    if source is not None:
        order = _kernels.split_cells(
            torch.from_numpy(layout(source)), torch.ones(n), min(n, 4 * PIXELS)
        )[2]
    ranks = order.argsort()
    mass = plan.marginals()[1].detach()
    places = torch.where(mass > 0, plan.T.matvec(ranks.double()).detach() / mass, torch.inf)
    rows, cols = (
        Sparse.one_per_row(
            k * min(len(k), PIXELS) // len(k), torch.ones(len(k)).double(), min(len(k), PIXELS)
        )
        for k in (ranks, places.argsort(stable=True).argsort())
    )
    figure = _figure(6)
    axes, table = figure.subplots(), (rows.T @ plan @ cols).dense().detach().clamp(min=0).numpy()
    image = axes.imshow(table, "magma_r", PowerNorm(0.5), aspect="auto", extent=(0, m, n, 0))
    axes.set(title="The plan", xlabel="target points, by mean partner", ylabel="source points")
    figure.colorbar(image, label="mass")
    return figure


def draw_convergence(stages: Sequence[Stage]) -> Figure:
    runs = [stage for stage in stages if stage.history]
    figure = _figure(4.5 * len(runs))
    for axes, stage in zip(figure.subplots(1, len(runs), squeeze=False)[0], runs):
        axes.plot(stage.history, ".-")
        axes.set_title(f"{stage.method.partition('(')[0]}: {stage.status}, {stage.seconds:.2f} s")
        axes.set(xlabel="step", ylabel="loss on this stage's own costs")
        axes.set_yscale("log" if 0 < 10 * min(stage.history) < max(stage.history) else "linear")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def plot_distances(matrix: Any, names: Sequence[Any] | None = None, path: Output = None) -> Figure:
    """A heat map of `pairwise_distances`, with similar items together; saved if given a path."""
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import squareform

    table = as_tensor(matrix, "matrix", 2).detach().cpu().numpy()
    n, names = len(table), list(range(len(table)) if names is None else names)
    if table.shape != (n, n) or len(names) != n:
        raise ValueError(f"matrix must be square, with a name for each row, not {table.shape}")
    order = (
        leaves_list(linkage(squareform(table, checks=False), "average")) if n > 2 else np.arange(n)
    )
    order, figure = order[:: n // 2000 + 1], _figure(6.5)
    axes = figure.subplots()
    figure.colorbar(axes.imshow(table[np.ix_(order, order)]), label="GW distance")
    shown = [str(names[k])[-30:] for k in order] if n <= NAMED else []
    style: dict[str, Any] = {"fontsize": min(9, 270 / n), "parse_math": False}
    axes.set_xticks(range(len(shown)), shown, rotation=90, **style)
    axes.set_yticks(range(len(shown)), shown, **style)
    axes.set_title(f"{n:,} items, clustered")
    return saved(figure, path)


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
            ends = rng.permutation(own_edges(space)[0].T)[: MOST // 3]
            lines = LineCollection(list(x[ends, :2]), color="0.6", lw=0.3, zorder=0)
            lines.set_alpha(min(1, 2000 / (len(ends) + 1)))
            axes.add_collection(lines)
        shown = rng.permutation(len(x))[:MOST]
        shown = shown[x[shown, 2].argsort()]
        size = np.clip(20_000 / len(shown), 2, 30)
        axes.scatter(x[shown, 0], x[shown, 1], s=size, c=colours[shown], linewidths=0)
    for drawn in axes.collections:  # or an SVG would take megabytes
        drawn.set_rasterized(len(space) > 2000)
    axes.autoscale()
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_title(title, parse_math=False)
    axes.set_axis_off()

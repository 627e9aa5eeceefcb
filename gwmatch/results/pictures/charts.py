"""Pictures of plans, convergence and distances."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator

from ... import _kernels
from ..._kernels.guard import guarded
from ...adapters.arrays import as_tensor
from ...linalg.matrices import Matrix, Sparse
from .figures import Output, Picture, blank, saved
from .layouts import layout

if TYPE_CHECKING:
    from ...space import Space
    from ..solution import Stage

PIXELS = 200  # along a side of a plan
NAMED = 60  # items up to which a heat map names them


@guarded()
def draw_plan(plan: Matrix, source: Space | None) -> Picture:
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
    figure = blank(6)
    axes, table = figure.subplots(), (rows.T @ plan @ cols).dense().detach().clamp(min=0).numpy()
    image = axes.imshow(table, "magma_r", PowerNorm(0.5), aspect="auto", extent=(0, m, n, 0))
    axes.set(title="The plan", xlabel="target points, by mean partner", ylabel="source points")
    figure.colorbar(image, label="mass")
    return figure


def draw_convergence(stages: Sequence[Stage]) -> Picture:
    runs = [stage for stage in stages if stage.history]
    figure = blank(4.5 * len(runs))
    for axes, stage in zip(figure.subplots(1, len(runs), squeeze=False)[0], runs):
        axes.plot(stage.history, ".-")
        axes.set_title(f"{stage.method.partition('(')[0]}: {stage.status}, {stage.seconds:.2f} s")
        axes.set(xlabel="step", ylabel="loss on this stage's own costs")
        axes.set_yscale("log" if 0 < 10 * min(stage.history) < max(stage.history) else "linear")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def plot_distances(matrix: Any, names: Sequence[Any] | None = None, path: Output = None) -> Picture:
    """A heat map of distances, with similar items together.

    Args:
        matrix: A square result of `pairwise_distances`.
        names: One for each row. They are shown for up to 60 items.
        path: A PNG, SVG or PDF file to save it as.

    Returns:
        A matplotlib figure.

    Example:
        >>> matrix = gw.pairwise_distances([nx.path_graph(n) for n in (4, 5, 9)])
        >>> figure = gw.plot_distances(matrix, ["four", "five", "nine"], "heat.png")
    """
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import squareform

    table = as_tensor(matrix, "matrix", 2).detach().cpu().numpy()
    n, names = len(table), list(range(len(table)) if names is None else names)
    if table.shape != (n, n) or len(names) != n:
        raise ValueError(f"matrix must be square, with a name for each row, not {table.shape}")
    order = (
        leaves_list(linkage(squareform(table, checks=False), "average")) if n > 2 else np.arange(n)
    )
    order, figure = order[:: n // 2000 + 1], blank(6.5)
    axes = figure.subplots()
    figure.colorbar(axes.imshow(table[np.ix_(order, order)]), label="GW distance")
    shown = [str(names[k])[-30:] for k in order] if n <= NAMED else []
    style: dict[str, Any] = {"fontsize": min(9, 270 / n), "parse_math": False}
    axes.set_xticks(range(len(shown)), shown, rotation=90, **style)
    axes.set_yticks(range(len(shown)), shown, **style)
    axes.set_title(f"{n:,} items, clustered")
    return saved(figure, path)

"""Pictures of points: matches, groups and means."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from ...adapters.frames import by_label
from ...files.writing import check_output, replacing
from ..coupling import on_cpu
from .colours import CONFIDENCE, of_groups, pattern
from .figures import Output, Picture, blank, saved
from .layouts import layout
from .page import page, page_of_match
from .panels import Match, Panel, alone, both_sides, by_confidence, verdict

if TYPE_CHECKING:
    from ...space import Space

MOST = 30_000  # points drawn on a side, and three times the edges
KEPT, BROKEN = "0.65", "#e5352b"
MOST_NAMED = 20  # classes in a legend
SCHEMES = "partner", "confidence", "side"


def draw_match(m: Match, colour: Any, path: Output) -> Picture:
    sides = m.source, m.target
    graphs = all(side.graph is not None for side in sides)
    wide = all(side.points is not None for side in sides) and _width(m.source, m.target) > 3
    if colour is None:
        colour = "confidence" if graphs else "side" if wide else "partner"
    scheme = colour if isinstance(colour, str) and colour in SCHEMES else "label"
    if scheme == "label":
        colours, legend = _by_labels(m, colour)
    elif scheme == "side":
        colours = [of_groups(np.full(len(side), k)) for k, side in enumerate(sides)]
        legend = dict(zip(("source", "target"), of_groups(np.arange(2))))
    else:
        colours, legend = by_confidence(m) if scheme == "confidence" else [], {}
    if m.target.points is not None and (scheme == "side" or (wide and scheme == "label")):
        figure = _together(m, colours, marked=scheme == "label")
    else:
        panels = both_sides(m)
        figure = _side_by_side([x._replace(colours=c) for x, c in zip(panels, colours)] or panels)
    handles = [
        Line2D([], [], color=(*c,), marker="o", ls="", label=name) for name, c in legend.items()
    ]
    if graphs:
        kinds = {"conserved edge": KEPT, "broken edge": BROKEN}
        handles += [Line2D([], [], color=c, label=name) for name, c in kinds.items()]
    if handles:
        for text in figure.legend(handles=handles, loc="outside right upper", frameon=False).texts:
            text.set_parse_math(False)
    if scheme == "confidence":
        scale = ScalarMappable(Normalize(0, 1), CONFIDENCE)
        figure.colorbar(scale, ax=figure.axes, label="confidence", shrink=0.6)
    figure.supxlabel(verdict(m), fontsize="medium")
    return _delivered(figure, path, sides, lambda: page_of_match(m, graphs))


def draw_groups(space: Space, labels: NDArray, path: Output) -> Picture:
    panel = alone(f"{labels.max() + 1} groups", space, layout(space), of_groups(labels))
    return _delivered(_side_by_side([panel]), path, (space,), lambda: page(panel))


def draw_space(space: Space, path: Output) -> Picture:
    x = space.to_points()
    panel = alone("mean", space, x, pattern(space, x))
    return _delivered(_side_by_side([panel]), path, (space,), lambda: page(panel))


def _delivered(figure: Picture, path: Output, inputs: tuple, html: Callable[[], str]) -> Picture:
    if path is None or Path(path).suffix.lower() != ".html":
        return saved(figure, path, inputs)
    check_output(path, [".html"], [space.path for space in inputs])
    with replacing(path) as new:
        new.write_text(html(), "utf-8", "backslashreplace")
    return figure


def _width(*sides: Space) -> int:
    """The dimensions that the wider side fills. A scan fills three, in any number of columns."""
    widths = []
    for side in sides:
        x = on_cpu(side.points)[:: len(side) // 1000 + 1].astype(float)
        spread = np.linalg.svdvals(x - x.mean(0)) ** 2
        widths.append(x.shape[1] if spread[3:].sum() > 0.01 * spread.sum() else 3)
    return max(widths)


def _by_labels(m: Match, given: Any) -> tuple[list[NDArray], dict[str, NDArray]]:
    """From an attribute's name, or a pair of columns. A side without labels is grey."""
    sides = m.source, m.target
    if isinstance(given, str):
        name, given = given, [_attribute(side, given) for side in sides]
        if all(column is None for column in given):
            raise ValueError(f"color must be one of {SCHEMES} or an attribute, not {name!r}")
    if not (isinstance(given, tuple | list) and len(given) == 2):
        raise ValueError("color must be a name, or a pair of the source's and the target's labels")
    columns = []
    for side, column in zip(sides, given):
        column = [""] * len(side) if column is None else by_label(column, side.labels, "color")
        columns.append(np.array(column.tolist() if hasattr(column, "tolist") else column, str))
        if columns[-1].shape != (len(side),):
            raise ValueError(f"color must have one label for each of {len(side):,} points")
    names, codes = np.unique(np.concatenate([[""], *columns]), return_inverse=True)
    colours = np.split(of_groups(codes[1:] - 1), [len(m.source)])
    legend = dict(zip(names[1:], of_groups(np.arange(len(names) - 1)))) if len(names) > 1 else {}
    return colours, legend if len(legend) <= MOST_NAMED else {}


def _attribute(space: Space, name: str) -> Any:
    try:
        return space.values(name, "")
    except ValueError:
        return None


def _components(space: Space, count: int) -> NDArray:
    """The leading ones, which outliers do not decide."""
    x = on_cpu((space.components[0] if space.components else space).points).astype(float)
    x = x - x.mean(0)
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    some = (x / np.maximum(lengths / (np.quantile(lengths, 0.9) or 1), 1))[:: len(x) // 3000 + 1]
    return x @ np.linalg.svd(some, full_matrices=False)[2][:count].T


def _joint(m: Match) -> tuple[NDArray, NDArray]:
    """The source at the mean of its partners, on the target's first two components.

    A one-to-one map would cover the target whether right or wrong. Its source is moved by a linear
    map instead, which shrinks it to a blot unless the two really agree.
    """
    there = np.pad(_components(m.target, 2), ((0, 0), (0, 1)))[:, :2]
    here, indices = m.pull(there), on_cpu(m.indices)
    matched = indices >= 0
    hard = np.mean(np.isclose(here, there[indices], atol=0.01 * there.std())[matched]) > 0.5
    if hard and m.source.points is not None:
        own = _components(m.source, min(len(m.source) // 10 + 2, 64))
        own = np.c_[own, np.ones(len(own))]
        here = own @ np.linalg.lstsq(own[matched], there[indices[matched]])[0]
    return here, there


def _together(m: Match, colours: list[NDArray], marked: bool) -> Picture:
    here, there = _joint(m)
    figure, rng = blank(7.5), np.random.default_rng(0)
    axes = figure.subplots()
    size = np.clip(20_000 / min(len(there), MOST), 2, 30)
    layers = (there, colours[1], 1.6 * size, 0.45), (here, colours[0], 0.5 * size, 1.0)
    for x, paint, area, alpha in layers:
        shown = rng.permutation(len(x))[:MOST]
        style: dict[str, Any] = {"alpha": alpha, "linewidths": 0, "rasterized": len(x) > 2000}
        axes.scatter(x[shown, 0], x[shown, 1], s=area, c=paint[shown], **style)
    low, high = np.quantile(there, [0.005, 0.995], 0)
    margin = 0.15 * (high - low) + 1e-9
    axes.set(xlim=(low[0] - margin[0], high[0] + margin[0]))
    axes.set(ylim=(low[1] - margin[1], high[1] + margin[1]))
    note = ": small dots on large, pale ones" * marked
    axes.set(title=f"The source on the target{note}", xticks=[], yticks=[])
    axes.set(xlabel="the target's first principal component", ylabel="its second")
    return figure


def _side_by_side(panels: list[Panel]) -> Picture:
    figure = blank(5.5 * len(panels))
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels):
        (_points if panel.space.surface is None else _surface)(axes, panel)
        for drawn in axes.collections:  # or an SVG would take megabytes
            drawn.set_rasterized(len(panel.space) > 2000)
        axes.autoscale()
        axes.set_aspect("equal", adjustable="datalim")
        axes.set_title(panel.title, parse_math=False)
        axes.set_axis_off()
    return figure


def _surface(axes: Axes, panel: Panel) -> None:
    x, surface = panel.positions, panel.space.surface
    assert surface is not None
    shell, seeds, _ = surface.coarse
    faces = surface.vertex[seeds[shell.faces]]
    faces = faces[x[faces, 2].sum(1).argsort()]
    normals = np.cross(x[faces[:, 1]] - x[faces[:, 0]], x[faces[:, 2]] - x[faces[:, 0]])
    light = abs(normals[:, 2:]) / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
    shade = panel.colours[faces].mean(1) * (0.55 + 0.45 * light)
    axes.add_collection(PolyCollection(list(x[faces, :2]), color=shade, linewidths=0.3))


def _points(axes: Axes, panel: Panel) -> None:
    x, rng = panel.positions, np.random.default_rng(0)
    if len(ends := np.concatenate([panel.edges, panel.broken])):
        # One sample in one order, so that each colour has its true share of the ink.
        some = rng.permutation(len(ends))[: MOST // 3]
        paints = np.where(some < len(panel.edges), KEPT, BROKEN).tolist()
        lines = LineCollection(list(x[ends[some], :2]), color=paints, lw=0.5, zorder=0)
        lines.set_alpha(min(0.9, 1500 / len(some)))
        axes.add_collection(lines)
    shown = rng.permutation(len(x))[:MOST]
    shown = shown[x[shown, 2].argsort(stable=True)]
    size = np.clip((8_000 if len(ends) else 20_000) / len(shown), 2, 30)
    axes.scatter(x[shown, 0], x[shown, 1], s=size, c=panel.colours[shown], linewidths=0)

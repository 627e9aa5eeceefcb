"""A page that needs no other file, in which shapes turn together and anchors are picked."""

from __future__ import annotations

import html
import json
from base64 import b64encode
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...files.writing import spreadsheet_text
from ..coupling import on_cpu
from .colours import carried
from .panels import NO_EDGES, Match, Panel, both_sides, by_confidence, inverse, verdict

MOST_POINTS, MOST_EDGES = 300_000, 30_000  # beyond these, a sample or a coarse mesh is shown


class Shown(NamedTuple):
    points: NDArray  # positions in the space
    slots: NDArray  # for each point, the one among those that stands for it; and -1 at the end
    faces: NDArray


def _shown(panel: Panel, wanted: NDArray) -> Shown:
    """A sample begins with the points that are `wanted`."""
    n, surface = len(panel.space), panel.space.surface
    faces = surface.faces if surface is not None and surface.fine.layers == 1 else NO_EDGES
    if n <= MOST_POINTS:
        return Shown(np.arange(n), np.r_[np.arange(n), -1], faces)
    if surface is not None and len(faces):
        shell, seeds, _ = surface.coarse
        return Shown(surface.vertex[seeds], np.r_[surface.cell, -1], shell.faces)
    order = np.random.default_rng(0).random(n)
    order[wanted[wanted >= 0]] -= 1
    points = order.argsort()[:MOST_POINTS]
    return Shown(points, np.r_[inverse(points, n), -1], NO_EDGES)


def _encoded(values: NDArray, dtype: str) -> str:
    return b64encode(np.ascontiguousarray(values, dtype).tobytes()).decode()


def _paint(colours: NDArray, shown: Shown) -> str:
    return _encoded((255 * colours[shown.points]).round(), "u1")


def _shape(panel: Panel, shown: Shown) -> dict[str, Any]:
    x, labels = panel.positions, panel.space.labels
    x = x[shown.points] - (x.min(0) + x.max(0)) / 2
    share = MOST_EDGES / max(len(panel.edges) + len(panel.broken), MOST_EDGES)
    shape: dict[str, Any] = {
        "positions": _encoded(x / (np.linalg.norm(x, axis=1).max() or 1), "<f4"),
        "faces": _encoded(shown.faces, "<u4"),
        "labels": [str(spreadsheet_text(labels[k])) for k in shown.points.tolist()],
    }
    for name in ("edges", "broken"):
        ends = np.random.default_rng(0).permutation(shown.slots[getattr(panel, name)])
        ends = ends[: round(share * len(ends))]
        shape[name] = _encoded(ends[(ends >= 0).all(1)], "<u4")
    return shape


def page(panel: Panel) -> str:
    shown = _shown(panel, np.zeros(0, int))
    view = {"name": "", "colours": [_paint(panel.colours, shown)], "note": ""}
    return _filled([panel], [shown], [view])


def page_of_match(m: Match, confidence_first: bool) -> str:
    panels = both_sides(m)
    here = _shown(panels[0], np.zeros(0, int))
    there = _shown(panels[1], on_cpu(m.indices)[here.points])

    def view(name: str, each: Match, colours: list[NDArray] | None = None) -> dict[str, Any]:
        indices = on_cpu(each.indices)
        forth = there.slots[indices[here.points]]
        colours = colours or [carried(panels[1].colours, indices), panels[1].colours]
        return {
            "name": name,
            "note": verdict(each),
            "colours": list(map(_paint, colours, (here, there))),
            "partners": [_encoded(k, "<i4") for k in (forth, inverse(forth, len(there.points)))],
            "confidence": _encoded((100 * on_cpu(each.confidence)[here.points]).round(), "u1"),
        }

    views = [view("Partners", m), view("Confidence", m, by_confidence(m))]
    views = views[:: -1 if confidence_first else 1]
    views += [view(f"Alternative {k}", other) for k, other in enumerate(m.alternatives, 1)]
    return _filled(panels, [here, there], views)


def _filled(panels: list[Panel], shown: list[Shown], views: list[dict[str, Any]]) -> str:
    """Titles and labels are users' text. They are escaped, and only ever set as text."""
    folder, data = files(__package__), {"shapes": list(map(_shape, panels, shown)), "views": views}
    top, middle, end = folder.joinpath("page.html").read_text("utf-8").split("<!-- gap -->")
    figure = (
        '<figure><div><canvas role="img" aria-label="{0}"></canvas><canvas class="marks"></canvas>'
        "</div><figcaption>{0}</figcaption></figure>"
    )
    figures = "".join(figure.format(html.escape(panel.title)) for panel in panels)
    scripts = (folder.joinpath(name).read_text("utf-8") for name in ("painter.js", "page.js"))
    known = json.dumps(data).replace("<", "\\u003c")
    return f"{top}{figures}{middle}<script>const data = {known};\n{''.join(scripts)}</script>{end}"

"""A page that needs no other file, in which shapes turn together."""

from __future__ import annotations

import html
import json
from base64 import b64encode
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .export import own_edges

if TYPE_CHECKING:
    from ..space import Space

MOST_POINTS, MOST_EDGES = 300_000, 30_000  # beyond these, a sample or a coarse mesh is shown


class Panel(NamedTuple):
    title: str
    space: Space
    positions: NDArray
    colours: NDArray


def _encoded(values: NDArray, dtype: str) -> str:
    return b64encode(np.ascontiguousarray(values, dtype).tobytes()).decode()


def _shape(panel: Panel) -> dict[str, str]:
    _, space, x, colours = panel
    shown: slice | NDArray
    shown, faces, edges = slice(None), np.zeros(0), np.zeros(0)
    if (surface := space.surface) is not None and surface.fine.layers == 1:
        faces = surface.faces
        if len(x) > MOST_POINTS:
            shell, seeds, _ = surface.coarse
            shown, faces = surface.vertex[seeds], shell.faces
    elif len(x) > MOST_POINTS:
        shown = np.random.default_rng(0).permutation(len(x))[:MOST_POINTS]
    elif space.graph is not None:
        edges = np.random.default_rng(0).permutation(own_edges(space)[0].T)[:MOST_EDGES]
    x = x[shown] - (x.min(0) + x.max(0)) / 2
    return {
        "positions": _encoded(x / (np.linalg.norm(x, axis=1).max() or 1), "<f4"),
        "colours": _encoded((255 * colours[shown]).round(), "u1"),
        "faces": _encoded(faces, "<u4"),
        "edges": _encoded(edges, "<u4"),
    }


def page(panels: list[Panel]) -> str:
    """Only the titles are users' text, and they are escaped."""
    figure = (
        '<figure><canvas role="img" aria-label="{0}"></canvas><figcaption>{0}</figcaption></figure>'
    )
    return Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        figures="".join(figure.format(html.escape(panel.title)) for panel in panels),
        shapes=json.dumps(list(map(_shape, panels))),
    )

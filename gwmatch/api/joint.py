"""`match_many`: consistent maps among a list of inputs."""

from __future__ import annotations

from functools import partial
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np

from .._interrupts import whole_imports
from ..collection.consensus import place_all
from ..collection.links import Links
from ..results.joint import JointMatching
from .collections import check_executor, feature_tables, listed
from .inputs import EdgeOptions, as_many
from .matching import match


@whole_imports()
def match_many(
    items: Any,
    template: Any = None,
    *,
    features: Any = None,
    alpha: float | None = None,
    executor: Any = None,
    checkpoint: str | PathLike | None = None,
    progress: bool | None = None,
    weighted: bool = True,
    length: str | None = None,
    strength: str | None = None,
    seed: int = 0,
    device: Any = None,
) -> JointMatching:
    """Maps among meshes, graphs, scans or slices that agree around cycles, in linear time.

    Each item is matched to the template and to a few others, and those routes vote.

    Args:
        items: Two or more inputs of one kind, as in `pairwise_distances`.
        template: A position among the items, or one more input, which is then the last item. The
            default is the first of the largest.
        features, executor, checkpoint, progress: As in `pairwise_distances`.
        alpha, weighted, length, strength, seed, device: As in `match`.

    Returns:
        A `JointMatching`.

    Example:
        >>> graphs = [gw.datasets.graph_pair(60, dropped).target for dropped in (0, 0.02, 0.04)]
        >>> joint = gw.match_many(graphs)
        >>> np.array_equal(joint[1, 2].indices[joint[0, 1].indices], joint[0, 2].indices)
        True
    """
    check_executor(executor)
    named = listed(items, "items")
    if template is not None and not isinstance(template, Integral):
        named, template = [*named, ("template", template)], len(named)
    if len(named) < 2:
        raise ValueError("items must hold two or more inputs")
    if template is not None and not -len(named) <= template < len(named):
        raise ValueError(f"template must be a position among {len(named)} items, not {template}")
    spaces = as_many(named, EdgeOptions(weighted=weighted, length=length, strength=strength))
    if len({space.kind for space in spaces}) > 1:
        raise ValueError(f"items must be of one kind, not {sorted({x.kind for x in spaces})}")
    home = int(np.argmax(list(map(len, spaces))) if template is None else template) % len(spaces)
    names = [name for name, _ in named]
    tables = None if features is None else feature_tables(features, names, spaces)
    matcher = partial(match, alpha=alpha, progress=False, seed=seed, device=device)
    links = Links(matcher, spaces, tables, executor, progress)
    with links.bar:
        if checkpoint is not None:
            links.resume(checkpoint, f"{alpha=}, {seed=}")
        return JointMatching(spaces, home, place_all(links, home))

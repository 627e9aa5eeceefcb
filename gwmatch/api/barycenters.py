"""`barycenter`: the space that is nearest to several others."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any

import torch

from .._interrupts import whole_imports
from ..adapters.arrays import as_weights
from ..adapters.features import as_table
from ..collection.means import mean_space
from ..gromov.solvers.base import require_positive
from ..space import Space
from .collections import collect, feature_tables, listed
from .inputs import EdgeOptions, as_many

MOST_POINTS = 4096  # the result is a dense matrix


@whole_imports()
def barycenter(
    items: Any,
    size: int = 100,
    *,
    weights: Any = None,
    features: Any = None,
    alpha: float = 0.5,
    normalize: bool = False,
    weighted: bool = True,
    length: str | None = None,
    strength: str | None = None,
    seed: int = 0,
    device: Any = None,
    dtype: Any = None,
) -> Space:
    """The space with the least mean squared `distance` to the items.

    It alternates between solving all distances and averaging along their plans (Peyré, Cuturi,
    Solomon 2016), from up to four starts, and reaches a local optimum.

    Args:
        items: As in `pairwise_distances`.
        size: The number of its points, at most 4,096.
        weights: One number for each item.
        features: As in `pairwise_distances`. Numbers are averaged and text is voted on.
        alpha, normalize: As in `distance`.
        weighted, length, strength: As in `Space.from_graph`.
        seed, device, dtype: As in `match`.

    Returns:
        A `Space` of evenly weighted points; see its `to_points` and `to_networkx`. Features are in
        its `attributes`, under their name or as "features".

    Example:
        >>> mean = gw.barycenter([nx.cycle_graph(n) for n in (10, 20, 30)], size=20)
        >>> mean.to_points(2).shape
        (20, 2)
    """
    require_positive("size", size, Integral)
    if size > MOST_POINTS:
        raise ValueError(f"size must be at most {MOST_POINTS:,}, not {size:,}")
    named = listed(items, "items")
    shares = as_weights(weights, len(named), torch.device("cpu")).detach().numpy()
    spaces = as_many(named, EdgeOptions(weighted=weighted, length=length, strength=strength))
    # Features are averaged even where they do not steer.
    alpha = min(alpha, 1 - 1e-12) if alpha == 1 and features is not None else alpha
    given = collect(named, spaces, features, alpha, normalize, None, seed, device, dtype)
    cost, mean = mean_space(given, shares, size)
    space = Space.from_matrix(cost if spaces[0].tensor_dtype else cost.numpy())
    if features is None:
        return space
    tables = feature_tables(features, [name for name, _ in named], spaces)
    name = features if isinstance(features, str) else "features"
    return replace(space, attributes={name: as_table(mean, tables)})

"""What a call asks besides structure: features, costs, known pairs, and how much to match."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..adapters.assays import Assay, on_shared_variables
from ..adapters.features import Features, as_anchors, as_features, check_alpha
from ..adapters.frames import by_label
from ..adapters.pairwise import as_cost, as_similarity
from ..gromov.solvers.base import require_positive
from ..linalg.matrices import Dense, Matrix
from ..ot.core.marginals import BALANCED, EXACT, FREE, Rule, Rules
from ..space import Space

EVIDENCE = 4.0  # log odds for a pair that has a row's best score, or features e times as close


class Terms(NamedTuple):
    features: Features | None = None
    alpha: float = 0.5
    anchors: tuple[NDArray, NDArray] = (np.zeros(0, np.int64), np.zeros(0, np.int64))
    rules: Rules = BALANCED  # for the plan scaled to a mass of 1
    mass: float = 1.0
    cost: Matrix | None = None  # between pairs, less the offset
    offset: float = 0.0  # its least entry, if that is negative
    similarity: Matrix | None = None  # 0 where it says nothing, and about 1 for a row's best
    weighed: bool = True  # whether the caller chose `alpha`

    @property
    def weight(self) -> float:
        """Of features, costs and similarities, where structure has 1."""
        return (1 - self.alpha) / max(self.alpha, 1e-3)

    @property
    def descriptive(self) -> bool:
        """Whether something besides structure says how alike two points are."""
        return any(term is not None for term in (self.features, self.cost, self.similarity))

    @property
    def informative(self) -> bool:
        return self.descriptive or bool(len(self.anchors[0]))

    @property
    def partial(self) -> bool:
        """Whether a side is only a part of the other, so that their units must agree."""
        return any(rule.price == 0 for rule in self.rules)

    @property
    def unbalanced(self) -> bool:
        return self.rules != BALANCED and not self.partial

    def pooled(self, spaces: Sequence[Space], reduced: Sequence[Space]) -> Terms:
        """For spaces in which some points have merged. Each keeps the features of one of them."""
        if list(map(len, spaces)) == list(map(len, reduced)):
            return self
        tails, heads = (space.pooling.cpu().numpy() for space in spaces)
        rows, cols = (np.zeros(len(space), np.int64) for space in reduced)
        rows[tails], cols[heads] = np.arange(len(tails)), np.arange(len(heads))
        both = np.r_[rows, len(tails) + cols]
        ends = torch.from_numpy(rows), torch.from_numpy(cols)
        return self._replace(
            features=self.features and Features(*(part[both] for part in self.features)),
            anchors=(tails[self.anchors[0]], heads[self.anchors[1]]),
            cost=self.cost and self.cost.to(torch.float64, torch.device("cpu")).take(*ends),
            similarity=self.similarity and self.similarity.take(*ends),
        )


NO_TERMS = Terms()


def read_terms(
    x: Space,
    y: Space,
    features: Any,
    alpha: float | None,
    *,
    cost: Any = None,
    similarity: Any = None,
    anchors: Any = None,
    mass: float | None = None,
    relax: str | None = None,
    unbalanced: float | None = None,
) -> Terms:
    weighed = alpha is not None
    check_alpha(alpha := 0.5 if alpha is None else alpha)
    if isinstance(features, str):
        features = x.values(features, "source"), y.values(features, "target")
        if isinstance(features[0], Assay) and isinstance(features[1], Assay):
            features = on_shared_variables(*features)
    if features is not None:
        if not (isinstance(features, tuple | list) and len(features) == 2):
            raise ValueError("features must be an attribute's name, or a pair of arrays")
        f = by_label(features[0], x.labels, "the source's features")
        g = by_label(features[1], y.labels, "the target's features")
        features = as_features((f, g), (len(x), len(y)))
    pairs = as_anchors(anchors, x.labels, y.labels)
    for space, ends, name in zip((x, y), pairs, ("source", "target")):
        if len(ends) and len(idle := ends[space.weights.detach()[ends].cpu().numpy() == 0]):
            label = space.labels[idle[0]]
            raise ValueError(f"anchors names {label!r}, which has no weight in {name}")
    rules = _rules(x, y, mass, relax, unbalanced)
    terms = Terms(features, alpha, pairs, rules, float(mass or 1), weighed=weighed)
    if cost is not None:
        table = as_cost(cost, x.labels, y.labels)
        offset = min(float(table.detach().min()), 0.0)
        terms = terms._replace(cost=Dense(table - offset), offset=offset)
    if isinstance(similarity, str | PathLike):
        from ..files.hints import read_scores

        similarity = read_scores(similarity, x, y)
    if similarity is not None:
        terms = terms._replace(similarity=as_similarity(similarity, x.labels, y.labels))
    return terms


def size_ratio(x: Space, y: Space) -> float:
    """The target's size over the source's: in area between surfaces, and otherwise in points."""
    if x.surface is not None and y.surface is not None:
        return (y.surface.unit / x.surface.unit) ** 2
    return int(y.weights.count_nonzero()) / int(x.weights.count_nonzero())


def _rules(
    x: Space, y: Space, mass: float | None, relax: str | None, unbalanced: float | None
) -> Rules:
    if sum(option is not None for option in (mass, relax, unbalanced)) > 1:
        raise ValueError("give only one of mass, relax and unbalanced")
    if unbalanced is not None:
        require_positive("unbalanced", unbalanced)
        return Rule(2 * unbalanced), Rule(2 * unbalanced)
    if relax is not None:
        if relax not in ("source", "target"):
            raise ValueError(f"relax must be 'source' or 'target', not {relax!r}")
        return (EXACT, FREE) if relax == "target" else (FREE, EXACT)
    if mass is None:
        return BALANCED
    require_positive("mass", mass)
    ratio = size_ratio(x, y)
    if mass > min(ratio, 1) * (1 + 1e-9):
        reason = ", the target's size over the source's" if ratio < 1 else ""
        raise ValueError(f"mass must be at most {min(ratio, 1):.6g}{reason}, not {mass!r}")
    return Rule(0.0, 1 / mass), Rule(0.0, ratio / mass)

"""What a call asks besides structure: features, known pairs, and how much must be matched."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..adapters.features import Features, as_anchors, as_features, check_alpha
from ..adapters.frames import by_label
from ..gromov.solvers.base import require_positive
from ..ot.core.marginals import BALANCED, EXACT, FREE, Rule, Rules
from ..space import Space


class Terms(NamedTuple):
    features: Features | None = None
    alpha: float = 0.5
    anchors: tuple[NDArray, NDArray] = (np.zeros(0, np.int64), np.zeros(0, np.int64))
    rules: Rules = BALANCED  # for the plan scaled to a mass of 1
    mass: float = 1.0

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
        features = self.features
        if features is not None:
            rows = np.zeros(sum(map(len, reduced)), np.int64)
            rows[np.r_[tails, len(reduced[0]) + heads]] = np.arange(len(features.numbers))
            features = Features(features.numbers[rows], features.categories[rows])
        anchors = tails[self.anchors[0]], heads[self.anchors[1]]
        return self._replace(features=features, anchors=anchors)


NO_TERMS = Terms()


def read_terms(
    x: Space,
    y: Space,
    features: Any,
    alpha: float,
    anchors: Any,
    mass: float | None,
    relax: str | None,
    unbalanced: float | None,
) -> Terms:
    check_alpha(alpha)
    if isinstance(features, str):
        features = x.values(features, "source"), y.values(features, "target")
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
    return Terms(features, alpha, pairs, rules, float(mass or 1))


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

"""What the user knows besides structure: features of the nodes, edge labels and known pairs."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from hashlib import blake2b
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .arrays import on_host
from .frames import categorical_columns, is_missing

CODE_WIDTH = 32  # more categories than this get random codes, not a column each
MOST_CODES = 2**28  # points times categories, where each needs a column


class Features(NamedTuple):
    """Of one input's points, or of the source's followed by the target's."""

    numbers: NDArray  # (n + m, d)
    categories: NDArray  # (n + m, c) codes

    def cost(self, rows: NDArray, cols: NDArray) -> NDArray:
        """Squared distance, plus 1 for each category that differs."""
        gaps = np.square(self.numbers[rows] - self.numbers[cols]).sum(1)
        return gaps + (self.categories[rows] != self.categories[cols]).sum(1)

    def exact_points(self) -> NDArray:
        """As one cloud whose squared distances are the cost."""
        counts = self.categories.max(0, initial=0) + 1
        if len(self.numbers) * counts.sum() > MOST_CODES:
            raise ValueError(f"features have {counts.sum():,} categories, too many for this size")
        columns = [codes[:, None] == np.arange(n) for codes, n in zip(self.categories.T, counts)]
        return np.hstack([self.numbers, *(0.5**0.5 * column for column in columns)])

    def points(self) -> NDArray:
        """As one cloud, in which a different category is as far off as a typical number."""
        columns, unit = [self.numbers], self.numbers.var(0).sum() ** 0.5 or 1.0
        for codes in self.categories.T:
            count = codes.max() + 1
            if count <= CODE_WIDTH:
                book = np.eye(count)
            else:
                book = np.random.default_rng(0).normal(size=(count, CODE_WIDTH)) / CODE_WIDTH**0.5
            columns.append(unit * book[codes])
        return np.hstack(columns)


def as_features(sides: Sequence[Any], sizes: Sequence[int]) -> Features:
    """Of a source and a target together."""
    x, y = map(own_features, sides, sizes, ("source", "target"))
    if (widths := [sum(part.shape[1] for part in side) for side in (x, y)])[0] != widths[1]:
        raise ValueError(f"features have {widths[0]} columns in source and {widths[1]} in target")
    if x.numbers.shape[1] != y.numbers.shape[1]:  # text on one side makes a column text on both
        both = np.concatenate([_table(*side).astype(object) for side in zip(sides, sizes, "st")])
        return joined([own_features(both, len(both), "source or target")])
    return joined([x, y])


def joined(sides: Sequence[Features]) -> Features:
    """One after the other, with the categories numbered from 0."""
    numbers, categories = map(np.concatenate, zip(*sides))
    for column in categories.T:
        column[:] = as_codes(column.tolist(), "features")
    return Features(numbers, categories)


def own_features(values: Any, size: int, name: str) -> Features:
    """From a value or a row of values for each point. Text is a category, held as its hash."""
    table = _table(values, size, name)
    numeric = np.array([_is_numeric(column) for column in table.T])
    numbers = table[:, numeric].astype(float)
    missing = [~np.isfinite(numbers).all(1), *map(is_missing, table.T[~numeric])]
    if (bad := np.any(missing, 0)).any():
        row = bad.argmax()
        raise ValueError(f"features of {name} have a missing, NaN or infinite value in row {row}")
    categories = np.empty((size, (~numeric).sum()), np.int64)
    for k, column in enumerate(table.T[~numeric]):
        codes = as_codes(column.tolist(), "features")
        kinds = column[np.unique(codes, return_index=True)[1]].tolist()
        hashes = (blake2b(str(kind).encode(), digest_size=8).digest() for kind in kinds)
        categories[:, k] = np.frombuffer(b"".join(hashes), "<i8")[codes]
    return Features(numbers, categories)


def as_table(features: Features, origins: Sequence[Any]) -> NDArray:
    """The other way, in the columns and the words of the tables that the features came from."""
    tables = [_table(values, np.shape(values)[0], "an item").astype(object) for values in origins]
    both = np.concatenate(tables)
    numeric = np.array([_is_numeric(column) for column in both.T])
    table = np.empty((len(features.numbers), len(numeric)), float if numeric.all() else object)
    table[:, numeric] = features.numbers
    hashes = own_features(both, len(both), "an item").categories
    for k, place in enumerate(np.flatnonzero(~numeric)):
        words = dict(zip(hashes[:, k], both[:, place]))
        table[:, place] = [words[code] for code in features.categories[:, k]]
    return table[:, 0] if np.ndim(origins[0]) == 1 else table


def _table(values: Any, size: int, name: str) -> NDArray:
    """The categories of pandas become text, whatever they are made of."""
    values = on_host(values) if isinstance(values, Tensor) else values
    values = values.toarray() if hasattr(values, "toarray") else values
    table = np.asarray(values, None if isinstance(values, np.ndarray) else object)
    if table.ndim not in (1, 2) or len(table) != size or not table.size:
        raise ValueError(f"features of {name} must have {size} rows, not shape {table.shape}")
    table = table.reshape(size, -1)
    if (categorical := np.flatnonzero(categorical_columns(values))).size:
        table = table.copy()
    for k in categorical:
        table[:, k] = np.where(is_missing(table[:, k]), table[:, k], table[:, k].astype(str))
    return table


def check_alpha(alpha: Any) -> None:
    if not (isinstance(alpha, Real) and 0 <= float(alpha) <= 1):
        raise ValueError(f"alpha must be a number from 0 to 1, not {alpha!r}")


def _is_numeric(column: NDArray) -> bool:
    if column.dtype != object:
        return column.dtype.kind in "iufb"
    return all(value is None or isinstance(value, Real) for value in column)


def as_codes(values: Sequence[Hashable], name: str) -> NDArray:
    index: dict[Hashable, int] = {}
    try:
        return np.array([index.setdefault(value, len(index)) for value in values], np.int64)
    except TypeError:
        raise ValueError(f"{name} must be numbers, text, or rows of one length") from None


def as_anchors(
    anchors: Any, source: Sequence[Hashable], target: Sequence[Hashable]
) -> tuple[NDArray, NDArray]:
    """The known pairs' positions on each side."""
    anchors = {} if anchors is None else anchors
    if not isinstance(anchors, Mapping):
        raise ValueError("anchors must be a dict from source labels to target labels")
    ends = []
    for labels, named, name in ((source, anchors, "source"), (target, anchors.values(), "target")):
        position = {label: k for k, label in enumerate(labels if anchors else ())}
        if missing := [label for label in named if label not in position]:
            raise ValueError(f"anchors names {missing[0]!r}, which is not in {name}")
        ends.append(np.array([position[label] for label in named], np.int64))
    if len(set(ends[1])) < len(ends[1]):
        raise ValueError("anchors sends two source points to one target point")
    return ends[0], ends[1]

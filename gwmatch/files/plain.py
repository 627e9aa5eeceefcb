"""Long tables of plain numbers: the general parser reads the top, and NumPy the rest."""

from __future__ import annotations

import io
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..adapters.graph import Edges
from . import columns, tables

TOP = 2000  # lines, which is more than any of the general parser's guesses looks at
RESPELLED = re.compile(r"[\s,;|](?:[-+]?0\d|\+|-0\b(?!\.))")  # ids that a number would not keep


class Plain(NamedTuple):
    top: tables.Table
    values: NDArray  # of all its rows
    text: str

    def points(self, ids: str | bool | None) -> columns.Points | None:
        some = columns.to_points(self.top, ids)
        values = self.values[len(self.top.rows) - len(some.values) :]
        whole = np.array_equal(some.values, values[: len(some.values)])  # no column was set aside
        return some._replace(values=values) if whole else None

    def edges(self, directed: bool) -> Edges | None:
        some, ends = columns.to_edges(self.top, directed), self.values[:, :2]
        weights, count = None if some.values is None else self.values[:, -1], len(some.tails)
        named = np.array(some.labels)[np.c_[some.tails, some.heads]]
        if not (named.dtype.kind == "i" and np.array_equal(named, ends[:count])):
            return None
        if weights is not None and not np.array_equal(some.values, weights[:count]):  # type: ignore[arg-type]
            return None
        if abs(ends).max() >= 2**53 or (ends % 1).any() or RESPELLED.search(self.text):
            return None
        labels, first, place = np.unique(ends.astype(np.int64), True, True)
        order = first.argsort()
        tails, heads = order.argsort()[place].reshape(-1, 2).T.copy()
        return Edges(labels[order].tolist(), tails, heads, weights, directed)


def parse(text: str) -> Plain | None:
    """None unless every line of a long table holds the same count of numbers."""
    lines = text.split("\n", TOP)
    if len(lines) <= TOP:
        return None
    try:
        top = tables.parse("\n".join(lines[:TOP]))
        first = top.lines[0] - 1
        separator = next((mark for mark in ";|," if mark in lines[first]), None)
        values = np.loadtxt(
            io.StringIO(text), delimiter=separator, comments=None, skiprows=first, ndmin=2
        )
    except ValueError:
        return None
    return Plain(top, values, text) if np.isfinite(values).all() else None

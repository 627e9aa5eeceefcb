"""What a table's columns hold: edges; or coordinates, with ids and attributes beside them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..adapters.graph import Edges
from .headers import AXES, CLASSES, ENDS, HEADS, IDS, KEYS, TAILS, UNNAMED
from .rows import is_number
from .tables import MISSING, WHOLE, Table, as_labels, measured, numbers

SAMPLE = 1000  # rows that show what a column holds
TOTALS = "total", "sum", "mean", "average"


class Points(NamedTuple):
    values: NDArray
    labels: Sequence[Hashable] | None
    attributes: dict[str, NDArray]  # text, so that they count as categories


def to_points(table: Table, ids: str | bool | None) -> Points:
    """`ids` names the column of ids; True is the first, False is none, and None looks for it."""
    table = _with_numbered_header(table)
    width = len(table.rows[0])
    names = table.header or [f"column {k + 1}" for k in range(width)]
    text = [k for k in range(width) if _is_text(table, k)] if width > 1 else []
    named = [
        k
        for k, name in enumerate(table.header or [])
        if width > 1 and (IDS.fullmatch(name) or CLASSES.fullmatch(name))
        if not measured(table.rows, slice(k, k + 1)) or name.lower() in KEYS
    ]
    if ids is None:
        key = _find_ids(table, sorted({*text, *named}))
    else:
        key = None if ids is False else _chosen(names, ids)
    aside = [k for k in (text if ids is False else sorted({*text, *named})) if k != key]
    kept = [k for k in range(width) if k != key and k not in aside]
    if not kept:
        raise ValueError("it has no column of numbers")
    for k in (key, *text):
        if k is not None and (last := table.rows[-1][k]).lower() in TOTALS:
            raise table.fail(-1, f"is a {last!r} row, not a point; remove it")
    labels = None if key is None else _distinct(table.column(key))
    attributes = {names[k]: _categories(table.column(k)) for k in aside}
    return Points(numbers(table.take(kept), slice(None)), labels, attributes)


def _with_numbered_header(table: Table) -> Table:
    """pandas numbers the columns that have no names."""
    top = table.rows[0]
    counted = [str(k) for k in range(len(top))]
    numbered = top == counted or (top[1:] == counted[:-1] and IDS.fullmatch(top[0]))
    if table.header is not None or len(top) < 2 or not numbered:
        return table
    if all(WHOLE.fullmatch(cell) for row in table.rows[:SAMPLE] for cell in row):
        raise table.fail(0, "could be a header or a point; give the columns names")
    return Table(table.rows[1:], table.lines[1:], top)


def _is_text(table: Table, k: int) -> bool:
    cells = (row[k] for row in table.rows[:SAMPLE])
    given = [cell for cell in cells if not MISSING.fullmatch(cell)]
    return 2 * sum(map(is_number, given)) < len(given)


def _chosen(names: list[str], ids: str | bool) -> int:
    if ids is not True and ids not in names:
        raise ValueError(f"it has no column {ids!r} to take ids from; it has {names}")
    return 0 if ids is True else names.index(ids)


def _find_ids(table: Table, aside: list[int]) -> int | None:
    """`aside` are the columns that hold no coordinates, to judge by their names or their words."""
    names, n = table.header or [], len(table.rows)
    rest = [k for k in range(len(table.rows[0])) if k not in aside]
    for k in aside:
        if names and names[k].lower() in KEYS:
            return k
        if (k == 0 or (names and IDS.fullmatch(names[k]))) and len({*table.column(k)}) == n:
            return k
    axes = [k for k in rest if names and AXES.fullmatch(names[k])]
    if len(rest) < 2 or n < 4 or rest[0] in axes or rest[0] > 0:
        return None
    if measured(table.rows, slice(1)):
        return None
    first = numbers(table, slice(1))[:, 0]
    if not np.isfinite(first).all() or (first % 1).any() or len(np.unique(first)) < n:
        return None
    if len(axes) == len(rest) - 1 > 1:
        return 0
    counts = np.ptp(first) == n - 1
    series = names and len({re.sub(r"\d", "", names[k]) for k in rest}) == 1
    if not series and (counts or all(measured(table.rows, slice(k, k + 1)) for k in rest[1:])):
        raise ValueError(
            "its first column could be ids or a coordinate; say which with --ids or --no-ids "
            "(ids=True or False in gw.read)"
        )
    return None


def _distinct(cells: list[str]) -> Sequence[Hashable]:
    if repeated := [label for label, count in Counter(cells).items() if count > 1]:
        raise ValueError(
            f"the id {repeated[0]!r} is on several lines; remove that column if it holds no ids"
        )
    return as_labels(cells)


def _categories(cells: list[str]) -> NDArray:
    return np.array([cell or None for cell in cells], object)


def _ends_first(table: Table) -> Table:
    """Move the columns headed like source and target to the front, if there are both."""
    names = table.header or []
    ends = [[k for k, name in enumerate(names) if end.fullmatch(name)] for end in (TAILS, HEADS)]
    if not all(ends):
        return table
    front = [found[0] for found in ends]
    return table.take(front + [k for k in range(len(names)) if k not in front])


def to_edges(table: Table, directed: bool) -> Edges:
    """Nodes are numbered in order of appearance; a third column holds weights."""
    if table.header and table.header[0].lower() in UNNAMED and len(table.header) > 2:
        table = table.take(range(1, len(table.header)))
    table = _ends_first(table)
    width, names = len(table.rows[0]), [cell.lower() for cell in table.header or []]
    # Under a header, columns of ids or of words hold no weights.
    spare = [
        k
        for k in range(2, width)
        if not names
        or (not IDS.fullmatch(names[k]) and any(is_number(row[k]) for row in table.rows))
    ]
    spare = [names.index("weight")] if "weight" in names else spare
    if width < 2 or len(spare) > 1:
        raise ValueError(f"an edge list has 2 or 3 columns, or one named weight, not {width}")
    index: dict[str, int] = {}
    ends = np.array([index.setdefault(cell, len(index)) for row in table.rows for cell in row[:2]])
    if "" in index:
        raise table.fail(int((ends == index[""]).argmax()) // 2, "lacks a node")
    values = numbers(table, slice(spare[0], spare[0] + 1))[:, 0] if spare else None
    return Edges(as_labels(list(index)), ends[::2], ends[1::2], values, directed)


def guess_kind(table: Table) -> str:
    """Either "edges" or "points". A table that could be both is refused."""
    table = _ends_first(table)
    rows, names = table.rows[:SAMPLE], table.header or []
    if len(rows[0]) < 2 or measured(rows, slice(2)):
        return "points"
    if names and all(map(ENDS.fullmatch, names[:2])):
        series = len(names) > 2 and names[2].rstrip("3") == names[0].rstrip("1")
        return "points" if series and is_number(rows[0][0]) else "edges"
    if sum(bool(AXES.fullmatch(name)) for name in names) > 1:
        return "points"
    if _is_text(table, 1):
        measures = sum(not _is_text(table, k) for k in range(2, len(rows[0])))
        return "points" if measures > 1 and "weight" not in map(str.lower, names) else "edges"
    whole = all(cell.isdigit() for row in rows for cell in row[:2])
    keyed = any(name.lower() in ("x", *KEYS) for name in names)
    if whole and len(rows[0]) <= 3 and not keyed:
        raise ValueError("it could be edges or points; say which with --as (kind= in gw.read)")
    return "points"

"""Tables with a layout of their own field: molecules in XYZ, and neurons in SWC."""

from __future__ import annotations

import re

import numpy as np
from numpy.typing import NDArray

from ..adapters.graph import Edges
from . import tables
from .columns import Points
from .headers import AXES
from .rows import cells_of, is_number

ELEMENT = re.compile(r"[A-Za-z]\w{0,3}|[1-9]\d?|1[01]\d")  # a symbol, or an atomic number


def parse_molecule(text: str) -> Points | None:
    """A count, a line of any text, and an element and a position for each atom; or else None."""
    count, title, body = [*text.lstrip("\n").split("\n", 2), "", ""][:3]
    first = body.partition("\n")[0].split()
    if not (count.strip().isdecimal() and len(first) >= 4 and ELEMENT.fullmatch(first[0])):
        return None
    words = title.split()
    if len(words) == len(first) and (AXES.fullmatch(words[0]) or all(map(is_number, words))):
        return None  # a cloud under a count: its second line is a header or a point
    n, rows = int(count), [line.split() for line in body.rstrip().split("\n")]
    if len(rows) > n and rows[n] == [str(n)]:
        raise ValueError("it holds several frames; save the one to match by itself")
    if len(rows) != n:
        raise ValueError(f"its first line promises {n:,} atoms, but it has {len(rows):,}")
    table = tables.Table(rows, list(range(3, n + 3)), None)
    for k, row in enumerate(rows):
        if len(row) < 4:
            raise table.fail(k, "is not an element and three coordinates")
    elements = np.array(table.column(0), object)
    return Points(tables.numbers(table, slice(1, 4)), None, {"element": elements})


def parse_neuron(text: str) -> tuple[Edges, NDArray, dict[str, NDArray]]:
    """A tree whose edges have lengths, its nodes' positions, and their types and radii."""
    rows, lines = cells_of(text)
    start = 0 if is_number(rows[0][0]) else 1
    table = tables.Table(rows[start:], lines[start:], None)
    for k, row in enumerate(table.rows):
        if len(row) < 7:
            raise table.fail(k, "is not an SWC node: id, type, x, y, z, radius and parent")
    values = tables.numbers(table, slice(7)).reshape(-1, 7)
    if not np.isfinite(values).all() or (values[:, [0, 1, 6]] % 1).any():
        raise ValueError("its ids and types must be whole numbers, and its positions finite")
    ids, types, parents = ([*map(int, values[:, k])] for k in (0, 1, 6))
    position = {node: k for k, node in enumerate(ids)}
    for k, (node, parent) in enumerate(zip(ids, parents)):
        if position[node] != k:
            raise table.fail(k, f"has the id {node}, and so has a later one")
        if parent not in position and parent > 0:
            raise table.fail(k, f"names the parent {parent}, which is not in the file")
    tails = np.array([k for k, parent in enumerate(parents) if parent in position], np.int64)
    heads = np.array([position[parents[k]] for k in tails], np.int64)
    x = values[:, 2:5].copy()
    lengths = np.linalg.norm(x[tails] - x[heads], axis=1)
    attributes = {"type": np.array([*map(str, types)], object), "radius": values[:, 5], "pos": x}
    return Edges(ids, tails, heads, lengths, False), x, attributes

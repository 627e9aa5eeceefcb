"""Tables about the points of inputs that are already open: features, known pairs and scores."""

from __future__ import annotations

import io
from collections.abc import Hashable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from ..space import Space
from . import columns, decoding
from .headers import ENDS, HEADS, IDS, TAILS, UNNAMED
from .rows import cells_of, is_number
from .tables import TITLE_LINES, Table, numbers, parse
from .writing import spreadsheet_text


def _by_text(labels: Sequence[Hashable]) -> dict[str, Hashable]:
    """Also as a result's CSV spells them."""
    return {str(spell(x)): x for spell in (spreadsheet_text, str) for x in labels}


def read_features(path: str | PathLike, space: Space) -> Any:
    """A row of numbers and words for each point: by id if there are ids, and otherwise in order."""
    with decoding.naming(path := Path(path)):
        data = decoding.content(path)
        if decoding.ending(path) == ".npy":
            return decoding.array(io.BytesIO(data), len(data))
        table = _in_order(*cells_of(decoding.text(data)), space.labels)
        values = (
            numbers(table, slice(k, k + 1))[:, 0].tolist()
            if 2 * sum(map(is_number, column)) > len(column)
            else column
            for k, column in enumerate(zip(*table.rows))
        )
        return list(map(list, zip(*values)))


def _in_order(rows: list[list[str]], lines: list[int], labels: Sequence[Hashable]) -> Table:
    known, n, width = _by_text(labels), len(labels), max(map(len, rows[-len(labels) :]))
    full = next((k for k, row in enumerate(rows[:TITLE_LINES]) if len(row) == width), 0)
    words = [not is_number(top) for top, last in zip(rows[full], rows[-1]) if is_number(last)]
    numbered = rows[full] == ["", *map(str, range(width - 1))]  # by pandas
    headed = numbered or (all(words) if words else len(rows) - full > n)
    names = [cell.lower() for cell in rows[full]] if headed else ["?"] * width
    table = Table(rows[full + headed :], lines[full + headed :], None)
    for k, row in enumerate(table.rows):
        if len(row) != width:
            raise table.fail(k, f"has {len(row)} values where others have {width}")
    kept = [k for k in range(width) if names[k] not in UNNAMED]
    named = [k for k in kept if IDS.fullmatch(names[k])]
    for k in (*named, 0) if width > 1 else ():
        ids = [row[k] for row in table.rows]
        places = {known[cell]: place for place, cell in enumerate(ids) if cell in known}
        if len(places) == n:
            if twice := [p for p, cell in enumerate(ids) if places.get(known.get(cell), p) != p]:
                raise table.fail(twice[0], f"has the id {ids[twice[0]]!r}, and so has a later one")
            order = [places[label] for label in labels]
            found = [[table.rows[p][c] for c in kept if c != k] for p in order]
            return Table(found, [table.lines[p] for p in order], None)
        if names[k] in ("id", "name") or len(places) > 0.9 * n:
            raise ValueError(f"its ids lack {next(x for x in labels if x not in places)!r}")
    if len(table.rows) != n:
        raise ValueError(f"it has {len(rows)} rows for {n} points, and no id for each")
    return table._replace(rows=[[row[k] for k in kept] for row in table.rows])


def read_scores(path: str | PathLike, source: Space, target: Space) -> list[tuple]:
    """Rows of a source label, a target label and a score. Points that neither has are skipped."""
    with decoding.naming(path := Path(path)):
        edges = columns.to_edges(parse(decoding.text(decoding.content(path))), directed=True)
        if edges.values is None:
            raise ValueError("it needs three columns: source, target and score")
        names = list(map(str, edges.labels))
        tails, heads = (list(map(_by_text(side.labels).get, names)) for side in (source, target))
        rows = zip(edges.tails.tolist(), edges.heads.tolist(), edges.values.tolist())
        named = ((tails[u], heads[v], score) for u, v, score in rows)
        if not (known := [row for row in named if None not in row]):
            raise ValueError("it has no pair of a source and a target label")
    return known


def read_anchors(path: str | PathLike, source: Space, target: Space) -> dict[Hashable, Hashable]:
    """Pairs of labels, as `match` writes them. A row without a target is skipped."""
    anchors: dict[Hashable, Hashable] = {}
    tails, heads = _by_text(source.labels), _by_text(target.labels)
    places = [0, 1]
    with decoding.naming(path := Path(path)):
        for count, (row, line) in enumerate(zip(*cells_of(decoding.text(decoding.content(path))))):
            tail, head = (row[k] if k < len(row) else "" for k in places)
            if not anchors and count < TITLE_LINES and not (tail in tails and head in heads):
                ends = [k for end in (TAILS, HEADS) for k, x in enumerate(row) if end.fullmatch(x)]
                if len(ends) == 2 or (not row[0] and len(row) > 2):
                    places = ends if len(ends) == 2 else [1, 2]
                    continue
                if all(map(ENDS.fullmatch, (tail, head))) or not (
                    tail in tails or head in heads or is_number(tail)
                ):
                    continue
            for cell, known, side in (
                ((tail, tails, "source"), (head, heads, "target")) if head else ()
            ):
                if cell not in known:
                    raise ValueError(f"line {line} names {cell!r}, which is not in the {side}")
            if head and anchors.setdefault(tails[tail], heads[head]) != heads[head]:
                raise ValueError(f"line {line} gives {tail!r} a second partner")
        if not anchors:
            raise ValueError("it has no pair of a source and a target label")
    return anchors

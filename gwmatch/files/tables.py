"""Text tables as people save them: points, edge lists and distance matrices."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..adapters.graph import Edges

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.I)
WHOLE = re.compile(r"0|-?[1-9]\d{0,17}")  # only spellings that survive a trip through int
ENDS = re.compile(r"(source|target|from|to|src|dst|head|tail|node|gene|protein|id)[ _]?(node)?"
                  r"[ _]?(id)?[ _]?[12ab]?|[uvij]", re.I)  # fmt: skip
TAILS, HEADS = re.compile("source|from|src", re.I), re.compile("target|to|dst", re.I)
IDS = re.compile(r"|id|index|name|label|unnamed: 0|.*[ _]id", re.I)
MISSING = re.compile(r"|na|n/a|#n/a|null|none|\?|-", re.I)
UNNAMED = "", "unnamed: 0"  # the column in which pandas saves its index
COMMENTS = "#", "%", "//"
TITLE_LINES = 10


class Table(NamedTuple):
    rows: list[list[str]]
    lines: list[int]  # each row's line in the file
    header: list[str] | None

    def fail(self, row: int, problem: str) -> ValueError:
        return ValueError(f"line {self.lines[row]} {problem}")


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def _split(lines: list[str], separator: str) -> list[list[str]]:
    if separator == " ":
        lines = [line.strip().replace("\t", " ") for line in lines]
    rows = []
    for line in lines:
        quoted = '"' in line
        row = (
            next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if quoted
            else line.split(None if separator == " " else separator)
        )
        row = row if separator == " " else [cell.strip() for cell in row]
        while row and not row[-1]:
            row.pop()
        rows.append(row)
    return rows


def _separator(sample: list[str]) -> str:
    """The first that nearly every line has. Commas come late, as they may be decimal."""
    for separator in "\t;|":
        if sum(separator in line.strip() for line in sample) > len(sample) / 2:
            return separator
    by_comma, by_space = ([cell for row in _split(sample, s) for cell in row] for s in ", ")
    numbers = [sum(map(is_number, cells)) / (len(cells) or 1) for cells in (by_comma, by_space)]
    commas = sum("," in line for line in sample) > len(sample) / 2
    return "," if commas and numbers[0] >= numbers[1] else " "


def cells_of(text: str) -> tuple[list[list[str]], list[int]]:
    """The rows that are neither blank nor comments, and their lines."""
    every = [pair for pair in enumerate(text.split("\n"), 1) if pair[1].strip().strip(' \t,;|"')]
    numbered = [pair for pair in every if not pair[1].lstrip().startswith(COMMENTS)]
    if not numbered:
        raise ValueError("it is empty")
    for number, line in numbered:
        if line.count('"') % 2:
            raise ValueError(f"line {number} has a quote that is not closed")
    try:
        separator = _separator([line for _, line in numbered[:25] + numbered[-25:]])
        rows = _split([line for _, line in numbered], separator)
        tags = {row[1] for row in rows if len(row) > 1 and row[1].startswith(COMMENTS)}
        if tags:  # such names are data, so lines of the same shape that begin with one are too
            whole = _split([line for _, line in every], separator)
            kept = [
                (pair, row)
                for pair, row in zip(every, whole)
                if not row[0].startswith(COMMENTS)
                or (len(row) == len(rows[-1]) and re.match(r"\W+?[^\s#%/]", row[0]))
            ]
            numbered, rows = (list(column) for column in zip(*kept))
    except (csv.Error, IndexError) as error:
        raise ValueError(f"it is not a table ({error})") from None
    if not any(rows):
        raise ValueError("it is empty")
    return [row for row in rows if row], [pair[0] for pair, row in zip(numbered, rows) if row]


def without_dicts(text: str) -> str:
    """networkx ends each edge with a dict of its attributes. Only the weight is kept."""
    weight = re.compile(r"'weight': (?:np\.\w+\()?([^,})]+)")
    if not re.search(r"\{('.*)?\}\s*$", text[-1000:]):
        return text
    default = "1" if weight.search(text) else ""
    return re.sub(r"(?m)\{.*\}$", lambda x: [*weight.findall(x[0]), default][0], text)


def parse(text: str) -> Table:
    """Rows of one width, without blank lines, comments, titles and the header."""
    rows, numbers = cells_of(text)
    widths = Counter(len(row) for row in rows[::-1])
    width = widths.most_common(1)[0][0]
    body = [row for row in rows[-50:] if len(row) == width]
    numeric = [sum(is_number(row[k]) for row in body[-25:]) / len(body[-25:]) for k in range(width)]
    numeric_columns = [k for k, share in enumerate(numeric) if share >= 0.5]

    def is_data(row: list[str]) -> bool:
        if (
            len(row) > 2
            and IDS.fullmatch(row[0])
            and row[1:] == [other[0] for other in rows[-width + 1 :]]
        ):
            return False  # the names of a square matrix
        if len(row) == width > 1 and all(map(MISSING.fullmatch, row[1:])) and numeric_columns:
            return True
        words = [cell for cell in row[:2] if cell and not is_number(cell)]
        if len(row) > 1 and any(
            word in other[:2] for word in words for other in rows if other != row
        ):
            return True  # however much it looks like a header, it names a node
        if len(row) > 1 and ENDS.fullmatch(row[0]) and ENDS.fullmatch(row[1]):
            return False
        if not numeric_columns:
            return len(row) == width
        found = sum(is_number(row[k]) for k in numeric_columns if k < len(row))
        return len(row) >= min(width, 2) and found >= len(numeric_columns) / 2

    first = next((k for k, row in enumerate(rows[:TITLE_LINES]) if is_data(row)), None)
    if first is None:
        raise ValueError("it has no rows of data")
    for k, row in enumerate(rows[:first]):
        if len(row) == width > 1 and all(map(ENDS.fullmatch, row[:2])):
            first = k + 1  # whatever follows this header is data
    # What lies between a header and the first whole row is a broken row, not a title.
    for k, row in enumerate(rows[: max(first - 1, 0)]):
        if len(row) == width > len(above := rows[first - 1]) and (
            any(map(is_number, above)) or (len(above) == 1 and IDS.fullmatch(row[0]))
        ):
            first = k + 1
    header = rows[first - 1] if first and len(rows[first - 1]) in (width - 1, width) else None
    header = header and [""] * (width - len(header)) + header  # R names no id column
    if header is None and numbers[first] > 1:  # SNAP names its columns in a comment
        above = text.split("\n", numbers[first])[numbers[first] - 2].lstrip("#% ").split()
        header = above if len(above) == width > 1 and all(map(ENDS.fullmatch, above[:2])) else None
    table = Table(rows[first:], numbers[first:], header)
    if len(widths) > 1:
        for k, row in enumerate(table.rows):
            if len(row) != width:
                raise table.fail(k, f"has {len(row)} values where most lines have {width}")
    if header and header[0].lower() in UNNAMED and len(header) > 2:
        ids = (
            IDS.fullmatch(x) and len({row[k] for row in table.rows}) == len(table.rows)
            for k, x in enumerate(header)
            if k
        )
        if any(ids) or (
            all(map(ENDS.fullmatch, header[1:3])) and not _measured(table.rows, slice(1, 3))
        ):
            return _without_first(table)
    return table


def _without_first(table: Table) -> Table:
    return Table([row[1:] for row in table.rows], table.lines, table.header and table.header[1:])


def _measured(rows: list[list[str]], columns: slice) -> bool:
    """Whether those columns hold numbers with fractions, which name no nodes."""
    cells = [cell for row in rows[:1000] for cell in row[columns]]
    return all(map(is_number, cells)) and any(re.search(r"[.,]\d*[1-9]", cell) for cell in cells)


def numbers(table: Table, columns: slice) -> NDArray:
    cells = [row[columns] for row in table.rows]
    try:
        values = np.array(cells, float)
    except ValueError:
        for k, row in enumerate(cells):
            for cell in row:
                if not is_number(cell):
                    raise table.fail(k, f"has {cell!r} where a number should be") from None
        _refuse_thousands(table, cells)
        values = np.array([[cell.replace(",", ".") for cell in row] for row in cells], float)
    if np.isnan(values).any():
        raise table.fail(int(np.isnan(values).any(1).argmax()), "has NaN")
    return values


def _refuse_thousands(table: Table, cells: list[list[str]]) -> None:
    commas = [(k, cell) for k, row in enumerate(cells) for cell in row if "," in cell]
    if all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for _, cell in commas):
        k, cell = commas[0]
        raise table.fail(k, f"has {cell!r}, a decimal or a thousands comma; save it without")


def as_labels(cells: list[str]) -> Sequence[Hashable]:
    return [int(cell) for cell in cells] if all(map(WHOLE.fullmatch, cells)) else cells


def _to_front(table: Table, *wanted: re.Pattern) -> Table:
    """Move the columns with these headers to the front, if there is one for each."""
    names = table.header or []
    front = [next((k for k, name in enumerate(names) if w.fullmatch(name)), -1) for w in wanted]
    if -1 in front or front == [*range(len(front))]:
        return table
    order = front + [k for k in range(len(names)) if k not in front]
    header, *rows = ([row[k] for k in order] for row in (names, *table.rows))
    return Table(rows, table.lines, header)


def to_array(table: Table) -> tuple[NDArray, Sequence[Hashable] | None]:
    """The numbers, and the ids if the first column holds them."""
    table = _to_front(table, IDS)
    rows, header = table.rows, table.header
    width = len(rows[0])
    numbered = rows[0] == _count(width) or (
        rows[0][1:] == _count(width - 1) and IDS.fullmatch(rows[0][0])
    )
    if header is None and width > 1 and numbered:
        if all(WHOLE.fullmatch(cell) for row in rows[:50] for cell in row):
            raise table.fail(0, "could be a header or a point; give the columns names")
        table = Table(rows[1:], table.lines[1:], rows[0])  # pandas numbers its columns
        rows, header = table.rows, table.header
    first = [row[0] for row in rows]
    counts = len(rows) > 3 and first in (_count(len(rows)), _count(len(rows) + 1)[1:])
    named = header is not None and IDS.fullmatch(header[0]) is not None
    if width > 1 and (named or sum(map(is_number, first)) < len(first) / 2):
        if first[-1].lower() in ("total", "sum", "mean", "average"):
            raise table.fail(-1, f"is a {first[-1]!r} row, not a point; remove it")
        if repeated := [label for label, count in Counter(first).items() if count > 1]:
            raise ValueError(
                f"the id {repeated[0]!r} is on several lines; remove that column if it holds no ids"
            )
        return numbers(table, slice(1, None)), as_labels(first)
    if width > 1 and counts and header is None:
        raise ValueError("its first column could be ids or a coordinate; add a header (id, x, y)")
    return numbers(table, slice(None)), None


def _count(n: int) -> list[str]:
    return [str(k) for k in range(n)]


def to_edges(table: Table, directed: bool) -> Edges:
    """Nodes are numbered in order of appearance; a third column holds weights."""
    if table.header and table.header[0].lower() in UNNAMED and len(table.header) > 2:
        table = _without_first(table)
    table = _to_front(table, TAILS, HEADS)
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
    """ "edges" or "points"; a table that could be either is refused."""
    table = _to_front(_to_front(table, IDS), TAILS, HEADS)
    rows, header = table.rows[:1000], table.header
    if len(rows[0]) < 2:
        return "points"
    if _measured(rows, slice(2)):
        return "points"
    if header and ENDS.fullmatch(header[0]) and ENDS.fullmatch(header[1]):
        series = len(header) > 2 and header[2].rstrip("3") == header[0].rstrip("1")
        return "points" if series and is_number(rows[0][0]) else "edges"
    if sum(is_number(row[1]) for row in rows) < len(rows) / 2:
        return "edges"
    whole = all(cell.isdigit() for row in rows for cell in row[:2])
    if whole and len(rows[0]) <= 3 and not (header and header[0].lower() in ("x", "id", "")):
        raise ValueError("it could be edges or points; say which with --as (kind= in gw.read)")
    return "points"

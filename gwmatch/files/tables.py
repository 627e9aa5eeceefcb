"""Text tables as people save them: a header, and rows of one width."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .headers import ENDS, IDS, UNNAMED, names_columns
from .rows import cells_of, is_number

WHOLE = re.compile(r"0|-?[1-9]\d{0,17}")  # only spellings that survive a trip through int
MISSING = re.compile(r"|na|n/a|#n/a|null|none|\?|-", re.I)
TITLE_LINES = 10


class Table(NamedTuple):
    rows: list[list[str]]
    lines: list[int]  # each row's line in the file
    header: list[str] | None

    def fail(self, row: int, problem: str) -> ValueError:
        return ValueError(f"line {self.lines[row]} {problem}")

    def column(self, k: int) -> list[str]:
        return [row[k] for row in self.rows]

    def take(self, columns: Sequence[int]) -> Table:
        if list(columns) == list(range(len(self.rows[0]))):
            return self
        rows = [[row[k] for k in columns] for row in self.rows]
        return Table(rows, self.lines, self.header and [self.header[k] for k in columns])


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
    # A row of units may lie between the names and the data.
    header = next((x for x in rows[:first][::-1] if len(x) == width and names_columns(x)), header)
    header = header and [""] * (width - len(header)) + header  # R names no id column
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
            all(map(ENDS.fullmatch, header[1:3])) and not measured(table.rows, slice(1, 3))
        ):
            return table.take(range(1, width))
    return table


def measured(rows: list[list[str]], columns: slice) -> bool:
    """Whether those columns hold numbers with fractions, which name no nodes."""
    cells = [cell for row in rows[:1000] for cell in row[columns]]
    if not all(map(is_number, cells)):
        return False
    return any(float(cell.replace(",", ".")) % 1 > 0 for cell in cells)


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

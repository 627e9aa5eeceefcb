"""From text to rows of cells: the separator, and which lines are comments."""

from __future__ import annotations

import csv
import re
from collections import Counter

from .headers import names_columns, names_points

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.I)
MARKS = "#", "%", "//"  # that begin a comment
REMARK = re.compile(r"\s*[#%/]+(\s|$)")  # with a space after its mark, a line is never data
SAMPLE = 25  # lines at each end that show a table's layout

Row = list[str]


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


def cells_of(text: str) -> tuple[list[Row], list[int]]:
    """The rows that are neither blank nor comments, and their lines."""
    lines = {k: line for k, line in enumerate(text.split("\n"), 1) if line.strip(' \t,;|"').strip()}
    marked = {k: line for k, line in lines.items() if line.lstrip().startswith(MARKS)}
    plain = {k: line for k, line in lines.items() if k not in marked}
    doubtful = {k: x for k, x in marked.items() if not (REMARK.match(x) or x.count('"') % 2)}
    for number, line in plain.items():
        if line.count('"') % 2:
            raise ValueError(f"line {number} has a quote that is not closed")
    sample = list((plain or doubtful).values())
    try:
        separator = _separator(sample[:SAMPLE] + sample[-SAMPLE:])
        rows, tagged = (_rows(some, separator) for some in (plain, doubtful))
        first = next(iter(rows), 0)
        named = first - 1 in marked and REMARK.sub("", marked[first - 1], 1).lstrip(" #%/")
        above = _split([named], separator)[0] if named else []
    except csv.Error as error:
        raise ValueError(f"it is not a table ({error})") from None
    header = {first - 1: above} if _is_header(above, rows.get(first, [])) else {}
    data = _data_among({k: row for k, row in tagged.items() if k not in header}, rows)
    rows = dict(sorted((header | rows | data).items()))
    if not rows:
        raise ValueError("it is empty")
    return list(rows.values()), list(rows)


def _rows(lines: dict[int, str], separator: str) -> dict[int, Row]:
    return {k: row for k, row in zip(lines, _split(list(lines.values()), separator)) if row}


def _is_header(comment: Row, below: Row) -> bool:
    """SNAP, NumPy and CloudCompare name their columns in a comment just above the data."""
    if len(comment) != len(below) or len(below) < 2 or any(map(is_number, comment)):
        return False
    return names_columns(comment) and not names_columns(below)


def _data_among(tagged: dict[int, Row], rows: dict[int, Row]) -> dict[int, Row]:
    """Of the lines that begin like `#word`, those whose word is a label such as a hashtag."""
    if not tagged:
        return {}
    last = list((rows or tagged).values())[-SAMPLE:]
    width = Counter(map(len, reversed(last))).most_common(1)[0][0]
    whole = {k: row for k, row in rows.items() if len(row) == width}
    alike = {k: row for k, row in tagged.items() if len(row) == width > 1}
    top = next(iter(whole), 0)
    numeric = [k for k in range(1, width) if is_number(last[-1][k % len(last[-1])])]
    fitting = {k: row for k, row in alike.items() if all(is_number(row[j]) for j in numeric)}
    if not whole:
        return fitting
    headed = names_columns(whole[top]) or not any(map(is_number, whole[top]))
    labelled = not is_number(last[-1][0]) or (headed and names_points(whole[top][0]))
    if not labelled:
        return {}
    nodes = {cell for row in whole.values() for cell in row[:2]}
    if names_columns(whole[top]) or (headed and numeric):
        # A row with a bad value is data too, so that it is reported. Prose has no value at all.
        valued = (k for k, row in alike.items() if row[1] in nodes or any(map(is_number, row)))
        return {k: alike[k] for k in (*fitting, *valued) if k > top}
    for number, row in fitting.items():
        if not (numeric or nodes.intersection(row[:2])):
            raise ValueError(
                f"line {number} could be a comment or an edge; put a space after its first sign, "
                "or begin the list with the header source,target"
            )
    return fitting

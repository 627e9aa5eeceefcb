"""What the usual names of columns say about them."""

from __future__ import annotations

import re

ENDS = re.compile(
    r"(source|target|from|to|src|dst|head|tail|node|gene|protein|id)[ _]?(node)?"
    r"[ _]?(id)?[ _]?[12ab]?|[uvij]",
    re.I,
)
TAILS = re.compile("source|from|src", re.I)
HEADS = re.compile("target|to|dst", re.I)
UNNAMED = "", "unnamed: 0"  # the column in which pandas saves its index
KEYS = "id", "index", *UNNAMED  # these must differ from row to row
_THINGS = "point|pt|node|vertex|cell|spot|sample|particle|atom|item|object|landmark|obs|row"
# With a value repeated, such a column is an attribute.
IDS = re.compile(
    rf"(?i:|#|id|idx|index|name|label|key|barcode|n[or]\.?|num|number|unnamed: 0|.*[ _.-]id"
    rf"|(?!row$)({_THINGS})[ _.-]?(id|idx|index|name|n[or]|num|number|#)?)|.*[a-z](ID|Id)"
)
CLASSES = re.compile(r"(.*[ _.-])?(class|cluster|type|group|category|label|batch|element)", re.I)
AXES = re.compile(r"(.*[ _.-])?[xyz]([ _.(\[].*)?", re.I)


def names_points(name: str) -> bool:
    return bool(IDS.fullmatch(name) or ENDS.fullmatch(name))


def names_columns(row: list[str]) -> bool:
    """Whether a row is plainly a header."""
    if len(row) > 1 and all(map(ENDS.fullmatch, row[:2])):
        return True
    known = [name for name in row if name and any(x.fullmatch(name) for x in (IDS, CLASSES, AXES))]
    return 2 * len(known) >= max(len(row), 3)

"""PLY, read here because no library takes mixed polygons and strips in their own numbering."""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .decoding import claimed

TYPES = {
    name: code
    for code, names in {
        **{"b": "char int8", "B": "uchar uint8", "h": "short int16", "H": "ushort uint16"},
        **{"i": "int int32", "I": "uint uint32", "q": "int64", "Q": "uint64"},
        **{"f": "float float32", "d": "double float64"},
    }.items()
    for name in names.split()
}
ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


class Property(NamedTuple):
    name: str
    code: str
    length: str | None  # the type of a list's length


class Element(NamedTuple):
    name: str
    size: int
    properties: list[Property]


def _tables(data: bytes) -> dict[str, dict]:
    if not (end := re.search(rb"(?m)^end_header[ \t]*\r?\n", data)):
        raise ValueError("it is not a valid PLY file: its header has no end")
    form, elements = _header(data[: end.start()].decode("latin-1"))
    tables: dict[str, dict] = {}
    body, offset = memoryview(data)[end.end() :], 0
    if form == "ascii":  # as binary in which every number is a double
        try:
            body = np.array(data[end.end() :].split(), float).data.cast("B")
        except (ValueError, TypeError):
            raise ValueError("it is not a valid PLY file: its body is not all numbers") from None
    while elements and elements[-1].name not in ("vertex", "face", "tristrips"):
        elements.pop()
    for name, size, properties in elements:
        if form == "ascii":
            properties = [Property(x.name, "d", x.length and "d") for x in properties]
        tables[name], offset = _table(body, offset, Element(name, size, properties), ORDERS[form])
    return tables


def corner_uvs(data: bytes) -> NDArray | None:
    """For each corner of each triangle, if the faces list them."""
    listed = _tables(data).get("face", {}).get("texcoord")
    if not isinstance(listed, Lists):
        return None
    return _fans(listed.values.reshape(-1, 2), listed.lengths // 2)


def parse(data: bytes) -> tuple[NDArray, NDArray, dict[str, NDArray]]:
    """Vertices, triangles, and the vertices' other columns."""
    tables = _tables(data)
    columns = {k: v for k, v in tables.get("vertex", {}).items() if isinstance(v, np.ndarray)}
    if not {"x", "y"} <= set(columns):
        raise ValueError("it has no vertices with x and y")
    x = np.stack([columns.pop(axis) for axis in "xyz" if axis in columns], 1)
    faces = [np.zeros((0, 3), np.int64)]
    for name, split in (("face", _fans), ("tristrips", _strips)):
        table = tables.get(name, {})
        if isinstance(corners := table.get("vertex_indices", table.get("vertex_index")), Lists):
            faces.append(split(corners.values.clip(-1, 2**62).astype(np.int64), corners.lengths))
    return x, np.concatenate(faces), columns


class Lists:
    def __init__(self, values: NDArray, lengths: NDArray) -> None:
        self.values, self.lengths = np.nan_to_num(values.astype(float), nan=-1), lengths


def _header(text: str) -> tuple[str, list[Element]]:
    form, elements = None, []
    for number, line in enumerate(text.splitlines(), 1):
        match line.split():
            case ["format", name, *_] if name in ORDERS:
                form = name
            case ["element", name, size] if size.isdecimal():
                elements.append(Element(name, int(size), []))
            case ["property", "list", length, kind, name] if elements and {length, kind} <= {
                *TYPES
            }:
                elements[-1].properties.append(Property(name, TYPES[kind], TYPES[length]))
            case ["property", kind, name] if elements and kind in TYPES:
                elements[-1].properties.append(Property(name, TYPES[kind], None))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"it is not a valid PLY file: see line {number}")
    if form is None:
        raise ValueError("it is not a valid PLY file: it names no format")
    return form, [element for element in elements if element.properties and element.size]


def _table(body: memoryview, offset: int, element: Element, order: str) -> tuple[dict, int]:
    """Each property's column, and where the element ends."""
    name, size, properties = element
    least = sum(struct.calcsize(order + (x.length or x.code)) for x in properties)
    claimed(size, f"{name} rows", (len(body) - offset) // least)

    def row(at: int) -> tuple[list[tuple], int]:
        cells = []
        for _, code, length in properties:
            count = 1
            if length:
                count, at = (
                    int(struct.unpack_from(order + length, body, at)[0]),
                    at + struct.calcsize(order + length),
                )
            layout = struct.Struct(f"{order}{count}{code}")
            cells.append(layout.unpack_from(body, at))
            at += layout.size
        return cells, at

    try:
        # Usually every row is laid out like the first, and all can be read at once.
        fields: list[tuple] = []
        (first, end), lengths = row(offset), {}
        for k, ((_, code, length), cell) in enumerate(zip(properties, first)):
            if length:
                fields, lengths[f"n{k}"] = [*fields, (f"n{k}", order + length, ())], len(cell)
            fields.append((f"v{k}", order + code, (len(cell),)))
        if (end := offset + size * (end - offset)) <= len(body):
            rows = np.frombuffer(body, np.dtype(fields), size, offset)
            if all((rows[field] == count).all() for field, count in lengths.items()):
                columns = [
                    (rows[f"v{k}"].ravel(), np.full(size, len(cell)))
                    for k, cell in enumerate(first)
                ]
                return _named(properties, columns), end
        listed = []
        for _ in range(size):
            cells, offset = row(offset)
            listed.append(cells)
    except (struct.error, ValueError, OverflowError):
        raise ValueError(f"its {name} rows are damaged or cut short") from None
    columns = [
        (np.array([x for cell in cells for x in cell]), np.array(list(map(len, cells))))
        for cells in zip(*listed)
    ]
    return _named(properties, columns), offset


def _named(properties: list[Property], columns: list[tuple[NDArray, NDArray]]) -> dict:
    with np.errstate(invalid="ignore"):  # signalling NaNs are refused later, by name
        return {
            x.name: Lists(*cells) if x.length else cells[0].astype(float)
            for x, cells in zip(properties, columns)
        }


def _middles(lengths: NDArray) -> tuple[NDArray, NDArray]:
    """The corners that are neither first nor last in their list, and where that list begins."""
    begins = np.repeat(lengths.cumsum() - lengths, lengths)
    rank = np.arange(len(begins)) - begins
    middles = np.flatnonzero((rank > 0) & (rank < np.repeat(lengths, lengths) - 1))
    return middles, begins[middles]


def _fans(corners: NDArray, lengths: NDArray) -> NDArray:
    middles, begins = _middles(lengths)
    return corners[np.c_[begins, middles, middles + 1]]


def _strips(corners: NDArray, lengths: NDArray) -> NDArray:
    """A negative corner ends a strip, and every other triangle of a strip is wound backwards."""
    middles, begins = _middles(lengths)
    after = np.maximum.accumulate((corners < 0) * np.arange(1, len(corners) + 1))
    way = 2 * ((middles - np.maximum(begins, after[middles])) % 2) - 1
    faces = corners[np.c_[middles - way, middles, middles + way]]
    return faces[(faces >= 0).all(1) & (faces != np.roll(faces, 1, 1)).all(1)]


def encode(columns: dict[str, NDArray], faces: NDArray | None) -> bytes:
    """Binary, with each column in its own type."""
    names = {np.dtype(code): name for name, code in reversed(TYPES.items())}
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(columns['x'])}"]
    lines += [f"property {names[column.dtype]} {name}" for name, column in columns.items()]
    layout = [(name, column.dtype.newbyteorder("<")) for name, column in columns.items()]
    body = np.rec.fromarrays(list(columns.values()), dtype=layout).tobytes()
    if faces is not None:
        lines += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        rows = np.empty(len(faces), [("length", "u1"), ("corners", "<i4", 3)])
        rows["length"], rows["corners"] = 3, faces
        body += rows.tobytes()
    return "\n".join([*lines, "end_header\n"]).encode() + body

"""Mesh files, in their own vertex numbering."""

from __future__ import annotations

import re
from contextlib import suppress
from io import BytesIO
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ..adapters.mesh import weld
from .decoding import claimed, parsed_as

# A backslash carries on a vertex or a face. In a comment or a name it ends a Windows path.
CONTINUED = re.compile(r"(?m)^[^\S\n]*[vf]\b(?:[^#\n]*\\\n)+")


def joined_lines(text: str) -> str:
    if "\\\n" not in text:
        return text
    return CONTINUED.sub(lambda lines: lines[0].replace("\\\n", " "), text)


def encode_obj(points: NDArray, faces: NDArray, uvs: NDArray | None, library: str | None) -> str:
    """`uvs` are for each corner, and `library` names a file with the material "texture"."""
    lines = [f"mtllib {library}", "usemtl texture"] if library else []
    lines += (f"v {x!r} {y!r} {z!r}" for x, y, z in points.tolist())
    if uvs is None:
        lines += (f"f {i} {j} {k}" for i, j, k in (faces + 1).tolist())
    else:
        listed, numbers = np.unique(uvs.reshape(-1, 2).round(7), axis=0, return_inverse=True)
        lines += (f"vt {u!r} {v!r}" for u, v in listed.tolist())
        corners = np.stack([faces, numbers.reshape(-1, 3)], 2).reshape(-1, 6) + 1
        lines += ("f {}/{} {}/{} {}/{}".format(*row) for row in corners.tolist())
    return "\n".join([*lines, ""])


def parse_obj(text: str) -> tuple[NDArray, NDArray]:
    """Read here because trimesh splits and drops OBJ vertices. Polygons become fans."""
    text = joined_lines(text)
    with suppress(ValueError):  # NumPy reads the usual file, of triangles numbered from the top
        points, corners = (
            re.findall(rf"\n[^\S\n]*{key}([^\S\n].*|#|\n|$)", "\n" + text) for key in "vf"
        )
        if points and corners:
            lines = re.sub(r"/[^\s#]*", "", "\n".join(corners)).split("\n")
            table, x = (
                np.loadtxt(lines, np.int64, ndmin=2),
                np.loadtxt(points, usecols=(0, 1, 2), ndmin=2),
            )
            if table.shape == (len(corners), 3) and len(x) == len(points) and table.min() > 0:
                return x, table - 1
    vertices: list[tuple[float, ...]] = []
    faces: list[tuple[int, int, int]] = []
    for number, line in enumerate(text.split("\n"), 1):
        key, *fields = line.partition("#")[0].split() or [""]
        try:
            if key == "v":
                vertices.append((float(fields[0]), float(fields[1]), float(fields[2])))
            elif key == "f":
                listed = (int(field.partition("/")[0]) for field in fields)
                first, *ring = (k - 1 if k >= 0 else len(vertices) + k for k in listed)
                faces += ((first, u, v) for u, v in pairwise(ring))
        except (ValueError, IndexError):
            raise ValueError(f"line {number} is not a valid {key!r} line") from None
    return np.array(vertices).reshape(-1, 3), np.array(faces).reshape(-1, 3)


def parse_off(text: str) -> tuple[NDArray, NDArray]:
    """Colours and normals are skipped. Polygons become fans."""
    text = re.sub(r"^\s*[A-Z]*OFF", "", re.sub("#.*", "", text))
    lines = [fields for line in text.split("\n") if (fields := line.split())]
    try:
        n, count = map(int, lines[0][:2])
    except (ValueError, IndexError):
        raise ValueError("it is not a valid OFF file: it does not begin with its counts") from None
    claimed(count, "faces", len(lines) - 1 - claimed(n, "vertices", len(lines) - 1))
    try:
        vertices = np.array([fields[:3] for fields in lines[1 : 1 + n]], float).reshape(n, 3)
        faces = [
            (fields[1], fields[k], fields[k + 1])
            for fields in lines[1 + n : 1 + n + count]
            for k in range(2, int(fields[0]))
        ]
        return vertices, np.array(faces, np.int64).reshape(-1, 3)
    except (ValueError, IndexError):
        raise ValueError("it is not a valid OFF file: a vertex or a face is incomplete") from None


def parse_stl(data: bytes) -> tuple[NDArray, NDArray]:
    """STL has no numbering: corners at one place are a vertex, in order of first appearance."""
    count = int.from_bytes(data[80:84], "little")
    if len(data) != 84 + 50 * count and re.match(rb"(?is)\W*solid.*?\n\s*facet", data[:4096]):
        found = re.findall(rb"(?im)^[ \t]*vertex\s+(\S+)\s+(\S+)\s+(\S+)", data)
        with parsed_as("STL"):
            if b"endsolid" not in data[-4096:].lower():
                raise ValueError("it is cut short")
            corners: NDArray = np.array(found, float).reshape(-1, 3, 3)
    else:
        layout = [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")]
        claimed(count, "triangles", max(len(data) - 84, 0) // 50)
        corners = np.frombuffer(data[84:], layout, count)["corners"]
    with np.errstate(invalid="ignore"):
        points = corners.reshape(-1, 3).astype(float)
    if not (len(points) and abs(points).max() < 1e150):
        raise ValueError("it has no triangles, or a corner that is not a finite number")
    _, first, place = np.unique(weld(points)[1], return_index=True, return_inverse=True)
    return points[np.sort(first)], first.argsort().argsort()[place].reshape(-1, 3)


def parse_glb(data: bytes) -> tuple[NDArray, NDArray]:
    """Every instance of every part, in place. No other file is opened."""
    import trimesh

    with parsed_as("GLB"):
        scene = trimesh.load_scene(BytesIO(data), "glb", process=False, skip_materials=True)
        parts = [part for part in scene.dump() if hasattr(part, "vertices")]
        offsets = np.cumsum([0, *(len(part.vertices) for part in parts)])
        faces = [getattr(x, "faces", np.zeros((0, 3), int)) + k for x, k in zip(parts, offsets)]
        return np.concatenate([part.vertices for part in parts]), np.concatenate(faces)

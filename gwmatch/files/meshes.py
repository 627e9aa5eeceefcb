"""Mesh files, in their own vertex numbering."""

from __future__ import annotations

from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def parse_obj(text: str) -> tuple[NDArray, NDArray]:
    """Read here because trimesh splits and drops OBJ vertices. Polygons become fans."""
    vertices: list[tuple[float, ...]] = []
    faces: list[tuple[int, int, int]] = []
    for number, line in enumerate(text.replace("\\\n", " ").split("\n"), 1):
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


def read_with_trimesh(path: Path) -> tuple[NDArray, NDArray]:
    import trimesh

    try:
        loaded = trimesh.load(path, process=False, fix_texture=False, skip_materials=True)
    except Exception as error:  # its parsers raise whatever they happen to run into
        raise ValueError(f"it is not a valid {path.suffix[1:].upper()} file ({error})") from None
    vertices, faces = (getattr(loaded, part, np.zeros((0, 3))) for part in ("vertices", "faces"))
    return np.asarray(vertices), np.asarray(faces)

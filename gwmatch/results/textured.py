"""Meshes as OBJ files, with their UVs, and with their texture in two files beside them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ..adapters.textures import Texture
from ..files.meshes import encode_obj
from ..files.writing import check_output, replacing
from .coupling import on_cpu
from .landing import Barycentric, carried_uvs, landed, mesh_of

if TYPE_CHECKING:
    from ..space import Space
    from .matching import Matching


def check_obj(space: Space) -> None:
    if space.surface is None or space.surface.fine.layers > 1:
        raise ValueError(f"an OBJ file needs a mesh with faces, which {space} is not")


def write_space(space: Space, new: Path, path: Path, points: NDArray | None = None) -> None:
    """To `new`, which will be renamed `path`."""
    _write(space, space.texture() if space.texture else None, new, path, points)


def write_matching(result: Matching, new: Path, path: Path) -> None:
    x, y, name = result.source, result.target, path.name.lower()
    if name.endswith(".warped.obj"):
        return write_space(x, new, path, on_cpu(result.warp()))
    x, y = (y, x) if name.endswith(".target.obj") else (x, y)
    if (texture := y.texture() if y.texture else None) is None:
        return write_space(x, new, path)
    places = _back(result) if x is not result.source else result._places
    _write(x, texture._replace(uvs=carried_uvs(x, y, places)), new, path)


def _back(result: Matching) -> Barycentric:
    indices = result.push(np.arange(len(result.source)), labels=True)
    return landed(result.target, result.source, indices, on_cpu(result.project("source")))


def _write(
    space: Space, texture: Texture | None, new: Path, path: Path, points: NDArray | None = None
) -> None:
    check_obj(space)
    surface, own = mesh_of(space, "input")
    library = None
    if texture and texture.image is not None:
        stem = re.sub(r"[\s#\\]", "_", path.name)  # which would end a name inside these formats
        library = f"{stem}.mtl"
        material = f"newmtl texture\nKd 1 1 1\nmap_Kd {stem}.png\n".encode()
        for name, content in ((f"{stem}.png", texture.image.tobytes()), (library, material)):
            check_output(path.with_name(name), (".png", ".mtl"))
            with replacing(path.with_name(name)) as beside:
                beside.write_bytes(content)
    uvs = texture.uvs if texture else None
    text = encode_obj(own if points is None else points, surface.faces, uvs, library)
    new.write_text(text, "utf-8")

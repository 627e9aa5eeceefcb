"""The UVs in a mesh file, and the image that it names. Only its own folder is searched."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from io import BytesIO
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..adapters.textures import LazyTexture, Texture, as_png, of_trimesh
from . import decoding, meshes, ply

PLY_COLUMNS = ("s", "t"), ("u", "v"), ("texture_u", "texture_v")


def _beside(path: Path, name: str) -> Path | None:
    folder = path.resolve().parent
    found = (folder / name.strip().replace("\\", "/")).resolve()
    return found if found.is_relative_to(folder) and found.is_file() else None


def _image(path: Path, names: list[str]) -> NDArray | None:
    """None unless there is just one, as UVs do not say which of several they mean."""
    from PIL import Image

    if len(set(names)) != 1 or (found := _beside(path, names[0])) is None:
        return None
    with decoding.naming(found), decoding.parsed_as("image"), Image.open(found) as picture:
        return as_png(picture)


def _of_obj(data: bytes, path: Path) -> Texture | None:
    text = meshes.joined_lines(decoding.text(data, "replace"))
    listed: list[tuple[float, float]] = []
    corners: list[tuple[int, int, int]] = []
    with decoding.parsed_as("OBJ"):
        for key, rest in re.findall(r"(?m)^[^\S\n]*(vt|f)[^\S\n]([^#\n]*)", text):
            if key == "vt":
                u, v = [*rest.split(), 0][:2]
                listed.append((float(u), float(v)))
            else:
                numbers = (int(f"{field}/".split("/")[1] or 0) for field in rest.split())
                first, *ring = (k if k >= 0 else len(listed) + 1 + k for k in numbers)
                corners += ((first, u, v) for u, v in pairwise(ring))
        if not np.any(corners):
            return None
        uvs = np.array([(0, 0), *listed])[np.array(corners)]
    libraries = filter(None, (_beside(path, x) for x in re.findall(r"(?m)^\s*mtllib\s(.*)", text)))
    materials = "\n".join(decoding.text(x.read_bytes(), "replace") for x in libraries)
    names = re.findall(
        r"(?m)^\s*map_Kd\s+(?:-\w+(?:\s+(?:[-\d.]+|on|off)(?=\s))+\s+)*(.*)", materials
    )
    return Texture(uvs, _image(path, names))


def _of_ply(data: bytes, path: Path) -> Texture | None:
    uvs = ply.corner_uvs(data)
    if uvs is None:
        _, faces, columns = ply.parse(data)
        found = [[columns[k] for k in pair] for pair in PLY_COLUMNS if set(pair) <= set(columns)]
        if not found:
            return None
        uvs = np.stack(found[0], 1).astype(float)[faces]
    header = data[: data.index(b"end_header")].decode(errors="replace")
    return Texture(uvs, _image(path, re.findall(r"(?im)^comment TextureFile (.*)", header)))


def _of_glb(data: bytes, path: Path) -> Texture | None:
    import trimesh

    with decoding.parsed_as("GLB"):
        lazy = of_trimesh(trimesh.load_scene(BytesIO(data), "glb", process=False).to_mesh())
        return lazy() if lazy else None


# With what a file must contain to have any UVs.
READERS: dict[str, tuple[Callable[[bytes, Path], Texture | None], bytes]] = {
    ".obj": (_of_obj, rb"v\0*t\0*\s"),
    ".ply": (_of_ply, rb"property .*\s(texcoord|s|u|texture_u)\s"),
    ".glb": (_of_glb, rb"TEXCOORD_0"),
}


def lazily(data: bytes, path: Path) -> LazyTexture | None:
    reader, sign = READERS.get(decoding.ending(path), (None, b""))
    return partial(reader, data, path.absolute()) if reader and re.search(sign, data) else None

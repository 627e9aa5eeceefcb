"""A mesh's texture, which is looked at only when it is wanted."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Texture(NamedTuple):
    uvs: NDArray  # (faces, 3, 2): for each corner of each triangle
    image: NDArray | None  # the bytes of a PNG file


LazyTexture = Callable[[], Texture | None]


def as_png(picture: Any) -> NDArray:
    stream = BytesIO()
    picture = picture if picture.mode in ("RGB", "RGBA") else picture.convert("RGBA")
    picture.save(stream, "png", compress_level=1)
    return np.frombuffer(stream.getvalue(), np.uint8)


def of_trimesh(mesh: Any) -> LazyTexture | None:
    uvs = getattr(getattr(mesh, "visual", None), "uv", None)
    if uvs is None or len(uvs) != len(mesh.vertices):
        return None
    material = mesh.visual.material
    picture = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    return partial(_texture, np.array(uvs, float)[:, :2][mesh.faces], picture)


def _texture(uvs: NDArray, picture: Any) -> Texture:
    return Texture(uvs, picture and as_png(picture))

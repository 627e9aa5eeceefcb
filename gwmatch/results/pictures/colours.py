"""The colours of partners, of confidence and of groups."""

from __future__ import annotations

from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .layouts import far_apart, layout

if TYPE_CHECKING:
    from ...space import Space

UNMATCHED = 0.8  # grey
STRIPES = 14  # across a shape
CONFIDENCE = "viridis"
# One for each tip. The first, which go to a body's hands and feet, differ most.
HUES = np.array(
    [
        (0.90, 0.20, 0.15),
        (0.10, 0.45, 0.90),
        (1.00, 0.78, 0.10),
        (0.10, 0.68, 0.40),
        (0.65, 0.30, 0.85),
        (0.35, 0.85, 0.92),
        (1.00, 0.52, 0.15),
        (0.98, 0.58, 0.78),
        (0.66, 0.82, 0.22),
        (0.62, 0.44, 0.30),
    ]
)


def pattern(space: Space, x: NDArray | None = None) -> NDArray:
    """The space's own colours or texture. Failing those, a hue for each limb, in rings.

    So a flip swaps hues, and a torn or sliding map breaks rings.
    """
    own = [space.attributes.get(channel, 0) for channel in ("red", "green", "blue")]
    if all(np.ndim(channel) == 1 for channel in own):
        table = np.array(own, float).T
        if np.ptp(table, axis=0).any():
            return (table / (255 if table.max() > 1 else 1)).clip(0, 1)
    texture = space.texture() if space.texture else None
    if texture and texture.image is not None and space.surface is not None:
        return _of_texture(texture.uvs, texture.image, space.surface.faces, len(space))
    rows = far_apart(space, layout(space) if x is None else x)[1]
    reach = np.nan_to_num(rows[0], posinf=0).max() or 1.0
    rings = np.cos(2 * np.pi * STRIPES * np.nan_to_num(rows.min(0), posinf=0) / reach)
    return HUES[rows.argmin(0)] * (0.87 + 0.13 * rings[:, None])


def _of_texture(uvs: NDArray, png: NDArray, faces: NDArray, size: int) -> NDArray:
    from PIL import Image

    image = np.asarray(Image.open(BytesIO(png.tobytes())).convert("RGB"))
    places = np.zeros((size, 2))
    places[faces] = np.nan_to_num(np.where((uvs < 0) | (uvs > 1), uvs % 1, uvs))
    cols, rows = (places * [image.shape[1] - 1, image.shape[0] - 1]).round().astype(int).T
    return image[-1 - rows, cols] / 255


def carried(colours: NDArray, indices: NDArray) -> NDArray:
    """Each point in its partner's colour."""
    return np.where(indices[:, None] >= 0, colours[indices], UNMATCHED)


def of_confidence(confidence: NDArray, matched: NDArray) -> NDArray:
    from matplotlib import colormaps

    return np.where(matched[:, None], colormaps[CONFIDENCE](confidence * 1.0)[:, :3], UNMATCHED)


def of_groups(labels: NDArray) -> NDArray:
    from matplotlib import colormaps

    palette = np.array(colormaps["tab10" if labels.max() < 10 else "tab20"].colors)  # type: ignore[attr-defined]
    return np.where(labels[:, None] >= 0, palette[labels % len(palette)], UNMATCHED)

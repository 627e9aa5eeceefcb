"""Figures that show themselves, and how they are saved."""

from __future__ import annotations

import html
from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from ...files.writing import check_output, replacing

if TYPE_CHECKING:
    from ...space import Space

Output = str | PathLike | None


class Picture(Figure):
    """A figure that pyplot hears of only if it is shown, so that a loop does not pile them up."""

    def show(self, warn: bool = True) -> None:
        """Open it in a window, or under the cell of a notebook."""
        from matplotlib import pyplot

        pyplot.figure(self)
        pyplot.show()

    def _repr_png_(self) -> bytes:
        self.savefig(stream := BytesIO(), format="png")
        return stream.getvalue()


def blank(width: float) -> Picture:
    return Picture(figsize=(width, 5), dpi=110, layout="constrained")


def saved(figure: Picture, path: Output, inputs: Sequence[Space] = ()) -> Picture:
    if path is not None:
        endings = [f".{form}" for form in figure.canvas.get_supported_filetypes()]
        check_output(path, endings, [space.path for space in inputs])
        with replacing(path) as new:
            figure.savefig(new, format=Path(path).suffix[1:].lower())
    return figure


def in_notebook(result: object, figure: Picture) -> str:
    """A result's summary over its picture, as HTML."""
    image = f"data:image/png;base64,{b64encode(figure._repr_png_()).decode()}"
    return (
        f'<pre>{html.escape(repr(result))}</pre><img src="{image}" alt="" style="max-width:100%">'
    )

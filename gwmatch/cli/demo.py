"""Match one generated pair of each kind, and say how well and how fast."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np

from .. import datasets
from ..api.matching import match


def run(folder: Path) -> None:
    pairs: dict[str, Callable[[], datasets.Pair]] = {
        "graph": datasets.graph_pair,
        "mesh": datasets.mesh_pair,
        "cloud": datasets.cloud_pair,
    }
    print("The first run compiles kernels, which adds some seconds to its times.")
    for name, make in pairs.items():
        pair = make()
        start = perf_counter()
        result = match(pair.source, pair.target)
        seconds, right = perf_counter() - start, np.mean(result.indices == pair.truth)
        accuracy = f"{right:.1%} right"
        if name == "mesh":  # bending has no exact answer, so the next vertex is as good
            rings = pair.target.vertex_neighbors
            near = [j == true or j in rings[true] for j, true in zip(result.indices, pair.truth)]
            accuracy = f"{np.mean(near):.1%} within one edge"
        picture = folder / f"{name}.png"
        result.plot(picture)
        print(f"{name:5} {len(pair.truth):6,} points  {accuracy:21} {seconds:5.2f} s  {picture}")

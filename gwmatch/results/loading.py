"""Results again, from the NPZ files that hold them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from .._interrupts import whole_imports
from ..files import decoding, spaces
from ..space import Space
from .beliefs import Belief
from .clustering import Clustering
from .coupling import Coupling
from .matching import Matching
from .solution import Solution, Stage


@whole_imports()
def load(path: str | PathLike) -> Any:
    """Open a result that was saved as NPZ, by this or any earlier release.

    Args:
        path: The file. Nothing in it is unpickled.

    Returns:
        The `Matching`, `Solution`, `Clustering` or `Space`, with any tensors on the CPU.

    Example:
        >>> gw.cluster(nx.barbell_graph(6, 0), 2).save("groups.npz")
        >>> gw.load("groups.npz").sizes.tolist()
        [6, 6]
    """
    with decoding.naming(path := Path(path)):
        if decoding.ending(path) != ".npz":
            raise ValueError("only NPZ files hold whole results; open inputs with gw.read")
        tree = spaces.unpack(decoding.arrays(decoding.content(path)))
        with decoding.parsed_as("gwmatch"):
            if tree["type"] == "Solution":
                return Solution(*_fields(tree))
            if tree["type"] == "Matching":
                return _to_matching(tree, *map(spaces.to_space, tree["spaces"]))
            space = spaces.to_space(tree["space"])
            if tree["type"] == "Space":
                return space
            x, y = (torch.from_numpy(t) if space.tensor_dtype else t for t in tree["fields"][:2])
            return Clustering(space, x, y, *tree["fields"][2:])


def _fields(tree: dict[str, Any]) -> tuple[Coupling, Callable, float, tuple]:
    stages = tuple(
        Stage(name, method, seconds, status, tuple(history))
        for name, method, seconds, status, history in tree["stages"]
    )
    coupling, loss = Coupling(spaces.to_matrix(tree["coupling"]), tree["tensors"]), tree["loss"]
    return coupling, lambda: loss, tree["marginal_error"], stages


def _to_matching(tree: dict[str, Any], source: Space, target: Space) -> Matching:
    fields = _fields(tree)
    indices, confidence = (
        fields[0].export(torch.from_numpy(tree[k])) for k in ("indices", "confidence")
    )
    if fields[0].shape != (len(source), len(target)) or len(indices) != len(source):
        raise ValueError("its parts differ in size")
    others = [_to_matching(other, source, target) for other in tree["alternatives"]]
    closest, chances = (
        Coupling(spaces.to_matrix(tree[key])) if tree.get(key) else None
        for key in ("closest", "chances")
    )
    later = tuple(partial(others.__getitem__, k) for k in range(len(others)))
    why = tree.get("strategy"), tree.get("reason")  # which the first files do not record
    reliability = tree.get("reliability")
    return Matching(
        *fields,
        source,
        target,
        indices,
        Belief(lambda: confidence, lambda: reliability),
        *why,
        later,
        closest,
        tree.get("moved"),
        chances,
    )

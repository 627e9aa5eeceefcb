"""Results as files. An NPZ holds all of a result, and the other formats a view of it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np
import torch
from numpy.typing import NDArray

from .._interrupts import whole_imports
from ..files import packing, ply
from ..files.writing import (
    RESULTS,
    check_output,
    replacing,
    spreadsheet_text,
    write_matrix,
    writing_csv,
)
from .coupling import on_cpu
from .pictures.colours import carried, of_groups, pattern

if TYPE_CHECKING:
    from ..space import Space
    from .clustering import Clustering
    from .matching import Matching
    from .solution import Solution

Output = str | PathLike | TextIO
UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # in XML


@whole_imports()
def _write(path: Output, inputs: Sequence[Space], **writers: Callable[[Any], Any]) -> None:
    if not isinstance(path, str | PathLike):
        writers["csv"](path)
        return
    endings = [ending for ending in RESULTS if ending[1:] in writers]
    check_output(path, endings, [space.path for space in inputs])
    with replacing(path) as new:
        writers[Path(path).suffix.lower()[1:]](new)


def _npz(path: Path, kind: str, tree: dict[str, Any]) -> None:
    members: dict[str, Any] = packing.pack({"type": kind, **tree})
    with path.open("wb") as stream:
        np.savez(stream, **members)


def _csv(path: Output, header: list[str], labels: Any, results: Any, shares: Any) -> None:
    with writing_csv(path) as writer:
        writer.writerow(header)
        rows = zip(labels, results, shares.tolist())
        writer.writerows((spreadsheet_text(x), y, f"{share:.4g}") for x, y, share in rows)


def _graphml(path: Path, graph: Any, name: Callable[[Any], Any] = lambda node: node) -> None:
    """Ids are positions, since two labels may be spelled alike. Rows become several columns."""
    import networkx as nx

    for node, values in graph.nodes(data=True):
        values["label"] = str(name(node))
        for key, value in list(values.items()):
            if isinstance(value, list | tuple):
                del values[key]
                axes = (
                    "xyz"
                    if key == "pos" and len(value) <= 3
                    else (f"{key}_{k}" for k in range(len(value)))
                )
                values.update(zip(axes, value))
        for key, value in values.items():
            if not isinstance(value, int | float):
                values[key] = UNWRITABLE.sub(lambda found: ascii(found[0])[1:-1], str(value))
    nx.write_graphml_xml(nx.convert_node_labels_to_integers(graph), path)


def check_ply(space: Space) -> None:
    if space.points is None or space.points.shape[1] > 3:
        raise ValueError(f"a PLY file needs up to 3 coordinates, which {space} does not have")


def _ply(path: Path, space: Space, colours: NDArray | None, **columns: NDArray) -> None:
    check_ply(space)
    x = on_cpu(space.points).astype(float)
    found = dict(zip("xyz", np.pad(x, ((0, 0), (0, 3 - x.shape[1]))).T))
    if colours is not None:
        found |= dict(zip(("red", "green", "blue"), (255 * colours).round().astype(np.uint8).T))
    found |= {
        name: x.astype(np.float32 if x.dtype.kind == "f" else np.int32)
        for name, x in columns.items()
    }
    own = space.surface is not None and space.surface.fine.layers == 1
    path.write_bytes(ply.encode(found, space.surface.faces if space.surface and own else None))


def _solution(result: Solution) -> dict[str, Any]:
    return {
        "coupling": packing.from_matrix(result.coupling.matrix),
        "tensors": result.coupling.tensors,
        "loss": float(torch.as_tensor(result.loss, dtype=torch.float64).detach()),
        "marginal_error": result.marginal_error,
        "stages": list(map(astuple, result.stages)),
    }


def _matching(result: Matching) -> dict[str, Any]:
    return _solution(result) | {
        "indices": result.indices,
        "confidence": result.confidence,
        "reliability": result.reliability,
        "strategy": result.strategy,
        "reason": result.reason,
        "closest": result._closest and packing.from_matrix(result._closest.matrix),
        "moved": result._moved,
        "chances": result._chances and packing.from_matrix(result._chances.matrix),
        "alternatives": list(map(_matching, result.alternatives)),
    }


def save_solution(result: Solution, path: Output) -> None:
    check_output(path, [".npz"])  # type: ignore[arg-type]
    _write(path, [], npz=lambda new: _npz(new, "Solution", _solution(result)))


def save_matching(result: Matching, path: Output) -> None:
    sides, indices = (result.source, result.target), on_cpu(result.indices)

    def csv(new: Output) -> None:
        partners = [*map(spreadsheet_text, sides[1].labels), ""]
        found = (partners[j] for j in indices.tolist())
        _csv(new, ["source", "target", "confidence"], sides[0].labels, found, result.confidence)

    def npz(new: Path) -> None:
        _npz(new, "Matching", _matching(result) | {"spaces": [*map(packing.from_space, sides)]})

    def coloured(new: Path) -> None:
        there = pattern(sides[1])
        here = carried(there, indices)
        if str(path).lower().endswith(".target.ply"):
            return _ply(new, sides[1], there)
        _ply(new, sides[0], here, target=indices, confidence=on_cpu(result.confidence))

    def graphml(new: Path) -> None:
        _graphml(new, result.to_networkx(), lambda node: node[1])

    def obj(new: Path) -> None:
        from .textured import write_matching

        write_matching(result, new, Path(str(path)))

    _write(path, sides, csv=csv, npz=npz, ply=coloured, graphml=graphml, obj=obj)


def candidate_rows(result: Matching, k: int) -> Iterator[tuple[Any, Any, int, float]]:
    """A source label, a target label, its rank and its score."""
    indices, scores = map(on_cpu, result.candidates(k))
    for i, rank in zip(*np.nonzero(indices >= 0)):
        partner = result.target.labels[indices[i, rank]]
        yield result.source.labels[i], partner, int(rank) + 1, float(f"{scores[i, rank]:.4g}")


def save_candidates(result: Matching, k: int, path: Output) -> None:
    with writing_csv(path) as writer:
        writer.writerow(["source", "target", "rank", "score"])
        rows = candidate_rows(result, k)
        writer.writerows((spreadsheet_text(x), spreadsheet_text(y), *rest) for x, y, *rest in rows)


def save_clustering(result: Clustering, path: Output) -> None:
    space, labels = result.space, on_cpu(result.labels)
    groups = (group if group >= 0 else "" for group in labels.tolist())

    def npz(new: Path) -> None:
        fields = labels, result.memberships, result.loss, result.converged
        _npz(new, "Clustering", {"space": packing.from_space(space), "fields": fields})

    _write(
        path,
        [space],
        csv=lambda new: _csv(
            new, ["point", "cluster", "membership"], space.labels, groups, result._strength
        ),
        npz=npz,
        ply=lambda new: _ply(new, space, of_groups(labels), cluster=labels),
        graphml=lambda new: _graphml(new, result.to_networkx()),
    )


def save_space(space: Space, path: Output) -> None:
    def points(new: Path) -> None:
        _ply(new, space if space.points is not None else space.from_points(space.to_points()), None)

    def obj(new: Path) -> None:
        from .textured import write_space

        write_space(space, new, Path(str(path)))

    _write(
        path,
        [space],
        csv=lambda new: write_matrix(new, space.labels, space._table()),
        npz=lambda new: _npz(new, "Space", {"space": packing.from_space(space)}),
        ply=points,
        obj=obj,
        graphml=lambda new: _graphml(new, space.to_networkx()),
    )

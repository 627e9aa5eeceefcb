"""A matching as one graph, for networkx and torch-geometric."""

from __future__ import annotations

import gc
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._interrupts import whole_imports

if TYPE_CHECKING:
    from ..space import Space


class Pairs(NamedTuple):
    rows: Tensor
    cols: Tensor
    mass: Tensor
    confidence: Tensor


def own_edges(space: Space) -> tuple[NDArray, NDArray | None, bool]:
    """An input's arcs as (2, e), both ways if undirected; their weights; whether directed."""
    from ..adapters.geodesic import reduce_arcs

    if space.graph is not None:
        _, tails, heads, values, _ = space.graph.edges
        directed, weighted = space.graph.directed, values is not None
        how = np.minimum if space.graph.meaning == "length" else np.add
        arcs = reduce_arcs(
            len(space), tails, heads, np.ones(len(tails)) if values is None else values, how
        )
        if not directed:
            coo = arcs.tocoo()
            arcs = reduce_arcs(len(space), coo.row, coo.col, coo.data, np.maximum, True)
    elif space.surface is not None:
        tails, heads = space.surface.faces.ravel(), np.roll(space.surface.faces, 1, axis=1).ravel()
        arcs = reduce_arcs(len(space), tails, heads, np.ones(len(tails)), np.maximum, True)
        directed = weighted = False
    else:
        return np.zeros((2, 0), np.int64), None, False
    coo = arcs.tocoo()
    return np.stack([coo.row, coo.col]).astype(np.int64), coo.data if weighted else None, directed


@contextmanager
def _uncollected() -> Iterator[None]:
    """Python would search the growing graph for garbage again and again, and find none."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_uncollected()
def as_networkx(
    labels: Sequence[Hashable],
    ends: NDArray,
    weights: NDArray | None,
    directed: bool,
    columns: Mapping[str, Any],
) -> Any:
    import networkx as nx

    graph = nx.DiGraph() if directed else nx.Graph()
    graph.add_nodes_from(labels)
    for name, column in columns.items():
        nx.set_node_attributes(graph, dict(zip(labels, np.asarray(column).tolist())), name)
    arcs = ((labels[u], labels[v]) for u, v in ends.T.tolist())
    if weights is None:
        graph.add_edges_from(arcs)
    else:
        graph.add_weighted_edges_from((*arc, w) for arc, w in zip(arcs, weights.tolist()))
    return graph


@whole_imports()
def _pyg() -> Any:
    try:
        from torch_geometric import data
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"to_pyg cannot import torch-geometric beside torch {torch.__version__} ({error}). "
            "This pair works: pip install 'torch-geometric>=2.8.1' 'torch==2.15.*'"
        ) from error
    return data


def as_pyg(n: int, ends: NDArray, weights: NDArray | None, columns: Mapping[str, Any]) -> Any:
    tensors = {name: torch.as_tensor(column).cpu().clone() for name, column in columns.items()}
    tensors |= {} if weights is None else {"edge_weight": torch.from_numpy(weights).float()}
    return _pyg().Data(num_nodes=n, edge_index=torch.from_numpy(ends), **tensors)


@_uncollected()
def to_networkx(source: Space, target: Space, pairs: Pairs) -> Any:
    import networkx as nx

    spaces = {"source": source, "target": target}
    edges = {side: own_edges(space) for side, space in spaces.items()}
    nodes = {side: [(side, label) for label in space.labels] for side, space in spaces.items()}
    graph = nx.DiGraph() if any(directed for _, _, directed in edges.values()) else nx.Graph()
    for side, (ends, weights, _) in edges.items():
        names, points = nodes[side], spaces[side].points
        if points is None:
            graph.add_nodes_from(names, side=side)
        else:
            places = zip(*points.mT.tolist())
            for name, place in zip(names, places):
                graph.add_node(name, side=side, pos=place)
        arcs = ((names[u], names[v]) for u, v in ends.T.tolist())
        if weights is None:
            graph.add_edges_from(arcs, kind=side)
        else:
            graph.add_weighted_edges_from(
                ((*e, w) for e, w in zip(arcs, weights.tolist())), kind=side
            )
    tails, heads = nodes.values()
    for i, j, mass, sure in zip(*(column.tolist() for column in pairs)):
        graph.add_edge(tails[i], heads[j], kind="match", mass=mass, confidence=sure)
    return graph


def to_pyg(source: Space, target: Space, pairs: Pairs) -> Any:
    data = _pyg().HeteroData()
    for side, space in (("source", source), ("target", target)):
        data[side].num_nodes = len(space)
        if space.points is not None:
            data[side].pos = space.points.detach().to(pairs.mass.dtype, copy=True)
        ends, weights, _ = own_edges(space)
        data[side, "edge", side].edge_index = torch.from_numpy(ends)
        if weights is not None:
            data[side, "edge", side].edge_weight = torch.from_numpy(weights).to(pairs.mass.dtype)
    match = data["source", "match", "target"]
    match.edge_index = torch.stack([pairs.rows, pairs.cols])
    match.mass, match.confidence = pairs.mass, pairs.confidence
    data = data.to(pairs.rows.device)  # which would turn tuples among the labels into lists
    for side, space in (("source", source), ("target", target)):
        if not isinstance(space.labels, range):
            data[side].label = list(space.labels)
    return data

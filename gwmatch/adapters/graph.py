"""Graphs from networkx, torch-geometric, SciPy and edge lists."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, count
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .. import sizes
from ..factorize import Metric
from .geodesic import reduce_arcs, shortest_paths


class Edges(NamedTuple):
    """Edges as an input lists them."""

    labels: Sequence[Hashable]
    tails: NDArray
    heads: NDArray
    values: NDArray | None
    directed: bool | None  # None: undirected if each arc is listed both ways


@dataclass(frozen=True, eq=False)
class Graph:
    edges: Edges
    attribute: str | None  # where the values came from
    meaning: str | None  # "length" or "strength"; None if they serve as either
    origin: Any  # the user's object, for its other attributes

    def __len__(self) -> int:
        return len(self.edges.labels)

    def _arcs(self, values: NDArray, how: np.ufunc) -> csr_array:
        return reduce_arcs(len(self), self.edges.tails, self.edges.heads, values, how)

    @property
    def values(self) -> NDArray:
        return np.ones(len(self.edges.tails)) if self.edges.values is None else self.edges.values

    @cached_property
    def directed(self) -> bool:
        if self.edges.directed is not None:
            return self.edges.directed
        arcs = self._arcs(self.values, np.add)
        return bool(arcs.nnz and abs(arcs - arcs.T).max() > 1e-6 * abs(arcs).max())

    @property
    def signed(self) -> bool:
        return self.edges.values is not None and bool((self.edges.values < 0).any())

    @cached_property
    def lengths(self) -> csr_array:
        """Of parallel edges the shortest counts. A strength s is a length 1 / s."""
        _, tails, heads, *_ = self.edges
        values = self.values
        _refuse(self.edges, values < 0, "a graph under shortest paths", self.attribute)
        if self.meaning == "strength":
            tails, heads, values = tails[values > 0], heads[values > 0], 1 / values[values > 0]
        return reduce_arcs(len(self), tails, heads, values, np.minimum, not self.directed)

    @cached_property
    def strengths(self) -> csr_array:
        """Parallel edges add up. A length l is a strength 1 / (1 + l / the mean length)."""
        values = abs(self.values)
        if self.meaning == "length" and len(values):
            values = 1 / (1 + values / (values.mean() or 1.0))
        arcs = self._arcs(values, np.add)
        return arcs if self.directed else arcs.maximum(arcs.T)

    @property
    def signed_strengths(self) -> csr_array:
        if not self.signed:
            return self.strengths
        signs = self._arcs(self.values, np.add)
        return self.strengths * (signs if self.directed else signs + signs.T).sign()

    @property
    def differentiable(self) -> bool:
        """Whether the edge weights require grad, which shortest paths cannot give."""
        pyg = hasattr(self.origin, "edge_index") and self.attribute is not None
        return getattr(self.origin[self.attribute] if pyg else self.origin, "requires_grad", False)

    def node_values(self, attribute: str, name: str) -> Any:
        if hasattr(self.origin, "is_multigraph"):
            values = [self.origin.nodes[label].get(attribute) for label in self.edges.labels]
            lacking = [label for label, value in zip(self.edges.labels, values) if value is None]
            if lacking:
                raise ValueError(f"node {lacking[0]!r} of {name} has no attribute {attribute!r}")
            return values
        if not (hasattr(self.origin, "edge_index") and attribute in self.origin):
            raise ValueError(f"{name} has no node attribute {attribute!r}")
        return self.origin[attribute]

    def edge_values(self, attribute: str, name: str) -> list[Hashable]:
        values: list = []
        if hasattr(self.origin, "is_multigraph"):
            values = [value for _, _, value in self.origin.edges(data=attribute)]
        elif hasattr(self.origin, "edge_index") and attribute in self.origin:
            values = self.origin[attribute]
            values = values if isinstance(values, list) else self.origin[attribute].tolist()
        if len(values) != len(self.edges.tails) or (values and all(v is None for v in values)):
            raise ValueError(f"{name} has no edge attribute {attribute!r}")
        return [tuple(value) if isinstance(value, list) else value for value in values]

    def fates(self, other: Graph, indices: NDArray) -> tuple[NDArray, NDArray]:
        """Each edge's two ends, and whether a map sends it to an edge of the other graph."""
        arcs = self.strengths.tocoo()
        counted = (arcs.data > 0) & (self.directed | (arcs.row <= arcs.col))
        ends = np.stack([arcs.row[counted], arcs.col[counted]], 1)
        kept = (indices[ends] >= 0).all(1)
        if kept.any():
            kept[kept] = other.strengths[*indices[ends[kept]].T] != 0
        return ends, kept

    def conserved(self, other: Graph, indices: NDArray) -> int:
        """Parallel edges count once."""
        return int(self.fates(other, indices)[1].sum())

    def metric(self) -> Metric:
        title, arcs = f"shortest path, {self.describe('length')}", len(self.edges.tails)
        if len(self) <= sizes.DENSE_COST and not self.signed:
            arcs = self.lengths.nnz
        cpu = torch.device("cpu")
        return shortest_paths(title, len(self), arcs, lambda: self.lengths, self.directed, cpu)

    def describe(self, use: str) -> str:
        if self.attribute is None:
            return "unweighted"
        return f"{self.attribute!r} as {self.meaning or use}"


def as_graph(
    graph: Any, name: str, weighted: bool, length: str | None, strength: str | None
) -> Graph:
    if length is not None and strength is not None:
        raise ValueError("give length or strength, not both")
    named = length if strength is None else strength
    if named is not None and not weighted:
        raise ValueError("weighted=False contradicts length and strength")
    attribute = named or ("weight" if weighted else None)
    if hasattr(graph, "is_multigraph"):
        edges = _from_networkx(graph, attribute, name)
    elif hasattr(graph, "edge_index"):
        graph = with_edge_index(graph)
        if named is None and weighted:
            attribute = weight_attribute(graph)
            _refuse_edge_types(graph, attribute, name)
        elif attribute == "weight" and "weight" not in graph:
            attribute = "edge_weight"
        edges = _from_pyg(graph, attribute, name)
    else:
        edges = graph if isinstance(graph, Edges) else from_adjacency(graph, name)
        edges = _joined(edges) if attribute == "weight" else edges._replace(values=None)
    if not len(edges.labels):
        raise ValueError(f"{name} is empty: the graph has no nodes")
    if edges.values is None:
        if named is not None:
            raise ValueError(f"{name} has no edge attribute {named!r}")
        return Graph(edges, None, None, graph)
    _refuse(edges, ~np.isfinite(edges.values) | (edges.values < 0) & bool(length), name, attribute)
    meaning = None if named is None else "length" if strength is None else "strength"
    return Graph(edges, attribute, meaning, graph)


def _refuse(edges: Edges, bad: NDArray, name: str, attribute: str | None) -> None:
    if edges.values is None or not bad.any():
        return
    e = bad.argmax()
    value, ends = edges.values[e], (edges.labels[edges.tails[e]], edges.labels[edges.heads[e]])
    what = "NaN" if np.isnan(value) else "infinite" if np.isinf(value) else "negative"
    raise ValueError(
        f"{name} has an edge whose {attribute} is {what}: {ends}; weighted=False ignores it"
    )


def _from_networkx(graph: Any, attribute: str | None, name: str) -> Edges:
    """In the order of `graph.edges`, but without its tuple for each edge, which is slow."""
    labels = list(graph)
    index, around = dict(zip(labels, count())), dict(graph.adjacency())
    rings = [around[label] for label in labels]
    tails = np.repeat(np.arange(len(labels)), np.fromiter(map(len, rings), np.int64))
    heads = np.fromiter(map(index.__getitem__, chain.from_iterable(rings)), np.int64)
    once = (tails <= heads) | graph.is_directed()
    data = list(compress(chain.from_iterable(ring.values() for ring in rings), once.tolist()))
    tails, heads, values = tails[once], heads[once], None
    if graph.is_multigraph():
        repeats = np.fromiter(map(len, data), np.int64)
        tails, heads = tails.repeat(repeats), heads.repeat(repeats)
        data = [edge for parallel in data for edge in parallel.values()]
    if any(attribute in edge for edge in filter(None, data)):
        try:
            values = np.array([edge.get(attribute, 1) for edge in data], float).reshape(len(data))
        except (TypeError, ValueError):
            raise ValueError(f"{name} has an edge whose {attribute} is not a number") from None
    return Edges(labels, tails, heads, values, graph.is_directed())


def _joined(edges: Edges) -> Edges:
    """In a weighted, undirected list, `a b` and `b a` are parallel edges.

    A list that has every edge both ways, with one weight, only spells each of them twice.
    """
    if edges.directed is not False or edges.values is None:
        return edges
    if not Graph(edges._replace(directed=None), None, None, None).directed:
        return edges
    ends = edges.tails, edges.heads
    return edges._replace(tails=np.minimum(*ends), heads=np.maximum(*ends))


def with_edge_index(data: Any) -> Any:
    """`ToSparseTensor` leaves a transposed adjacency matrix in place of the list of edges."""
    if data.edge_index is not None or "adj_t" not in data:
        return data
    from torch_geometric.utils import to_edge_index

    ends, values = to_edge_index(data.adj_t)
    data = copy(data)
    data.num_nodes = data.adj_t.size(0)
    data.edge_index = ends.flip(0)
    if values is not None and values.ndim == 1 and (values != 1).any():
        data.edge_weight = values
    return data


def weight_attribute(data: Any) -> str | None:
    """Where a torch-geometric Data keeps one number for each edge."""
    for attribute in ("weight", "edge_weight"):
        if attribute in data:
            return attribute
    single = isinstance(data.edge_attr, torch.Tensor) and data.edge_attr.shape[1:] in ((), (1,))
    return "edge_attr" if single else None


def _refuse_edge_types(data: Any, attribute: str | None, name: str) -> None:
    if attribute == "edge_attr" and not data.edge_attr.is_floating_point():
        raise ValueError(
            f"{name} has whole numbers in edge_attr, which could be weights or types of edges; "
            "pass strength='edge_attr' or length='edge_attr' for weights, or else weighted=False"
        )


def _from_pyg(data: Any, attribute: str | None, name: str) -> Edges:
    if data.edge_index is None:
        raise ValueError(f"{name} has no edge_index")
    try:
        data.validate()
    except ValueError as error:
        raise ValueError(f"{name} is not a valid graph: {error}") from None
    tails, heads = data.edge_index.cpu().numpy().copy()
    values = None
    if attribute is not None and attribute in data:
        values = data[attribute].detach().cpu().double().numpy().flatten()
        if len(values) != len(tails):
            raise ValueError(f"{name} must have one {attribute} for each edge")
    return Edges(range(data.num_nodes), tails, heads, values, None)


def from_adjacency(matrix: Any, name: str) -> Edges:
    from .arrays import as_tensor

    if not hasattr(matrix, "tocoo"):
        matrix = csr_array(as_tensor(matrix, name, 2).detach().cpu().numpy())
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be a square adjacency matrix, not shape {matrix.shape}")
    coo = matrix.tocoo(copy=True)
    coo.sum_duplicates()
    coo.eliminate_zeros()
    return Edges(range(coo.shape[0]), coo.row, coo.col, coo.data.astype(float), None)

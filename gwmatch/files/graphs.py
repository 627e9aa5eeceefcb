"""Graph files, as networkx graphs or as lists of edges, under the files' own names for nodes."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from ..adapters.graph import from_adjacency
from .decoding import claimed, parsed_as, text
from .tables import as_labels

GRAPHML = "{http://graphml.graphdrawing.org/xmlns}"
GEXF = re.compile(r"\{https?://(?:www\.)?gexf\.net/[\d.]+(?:draft)?")
# Text and comments, which stay as they are, and a real without a point, such as 5e-05.
GML_TOKENS = re.compile(r'"[^"]*"|#.*|(?<![\w.])(\d+)([eE][-+]?\d+)\b')


def chosen(names: Sequence[str | None], key: str | None) -> int:
    """Which of a file's graphs to read: the only one, or by its name or its number from 1."""
    choices = [name or str(k) for k, name in enumerate(names, 1)]
    if len(names) == 1 or key in choices:
        return choices.index(key) if key in choices else 0
    if key is not None and key.isdecimal() and 1 <= int(key) <= len(names):
        return int(key) - 1
    raise ValueError(f"it holds the graphs {choices}; say which with --key (key= in gw.read)")


def _finished(graph: Any, *weights: str) -> Any:
    """Fill in defaults, and take edge weights from the first of those names, in any case.

    Ids that are all whole numbers become numbers, as in an edge list.
    """
    import networkx as nx

    edges = [values for *_, values in graph.edges(data=True)]
    for kind, members in (("node", graph.nodes.values()), ("edge", edges)):
        for values in members if (defaults := graph.graph.get(f"{kind}_default")) else ():
            values.update(defaults | values)
    keys = {key for values in edges for key in values}
    spellings = ([key for key in sorted(keys) if str(key).lower() == name] for name in weights)
    for key in next(filter(None, spellings), []):
        if key.lower() == "weight" or not any(isinstance(x.get(key), str) for x in edges):
            for values in (values for values in edges if key in values):
                values.setdefault("weight", values[key])
    return nx.relabel_nodes(graph, dict(zip(graph, as_labels(list(map(str, graph))))))


def parse_graphml(data: bytes, key: str | None) -> Any:
    """The nodes and edges of nested graphs belong to the graph around them."""
    from networkx.readwrite.graphml import GraphMLReader

    with parsed_as("GraphML"):
        root = ElementTree.fromstring(data)
        for element in root.iter() if root.tag == "graphml" else ():  # it names no namespace
            element.tag = GRAPHML + element.tag
        if not (graphs := root.findall(f"{GRAPHML}graph")):
            raise ValueError("it has no graph")
    top = graphs[chosen([graph.get("id") for graph in graphs], key)]
    with parsed_as("GraphML"):
        flat = ElementTree.Element(top.tag, top.attrib)
        for tag in ("node", "edge", "hyperedge"):
            flat.extend(top.iter(GRAPHML + tag))
        for node in flat:
            node.attrib.pop("yfiles.foldertype", None)  # networkx would read its edges again
        reader = GraphMLReader()
        keys, defaults = reader.find_graphml_keys(root)
        graph = reader.make_graph(flat, keys, defaults)
    for name, value in defaults.items():
        for kind in ("node", "edge") if keys[name]["for"] in ("all", None) else ():
            graph.graph[f"{kind}_default"].setdefault(keys[name]["name"], value)
    return _finished(graph, "weight")


def parse_gexf(data: bytes, key: str | None) -> Any:
    import networkx as nx

    with parsed_as("GEXF"):
        root = ElementTree.fromstring(data)
        for element in root.iter():  # each version has several spellings, and networkx knows one
            element.tag = GEXF.sub("{http://gexf.net/1.3", element.tag)
        graph = nx.read_gexf(io.BytesIO(ElementTree.tostring(root)), version="1.3")
    return _finished(graph, "weight")


def parse_gml(data: bytes, key: str | None) -> Any:
    """Nodes go by their labels if all have different ones, and otherwise by their ids."""
    import networkx as nx

    source = GML_TOKENS.sub(lambda x: f"{x[1]}.0{x[2]}" if x[1] else x[0], text(data))
    # As a multigraph, since networkx refuses a repeated edge in any other.
    source = re.sub(r"(?m)^\s*multigraph\s+\d", "", source)
    with parsed_as("GML"):
        graph = nx.parse_gml(re.sub(r"\bgraph\s*\[", "graph [ multigraph 1", source, count=1), "id")
    labels = {node: str(label) for node, label in graph.nodes("label") if label is not None}
    graph = nx.relabel_nodes(graph, labels) if len({*labels.values()}) == len(graph) else graph
    return _finished(graph, "weight", "value")


def parse_matrix_market(data: bytes, key: str | None) -> Any:
    """A square sparse matrix is a graph, with nodes from 1. Any other is a table."""
    from scipy.io import mminfo, mmread

    data = text(data, "replace").encode()
    with parsed_as("Matrix Market"):
        n, m, entries, layout, field, _ = mminfo(io.BytesIO(data))
    claimed(max(n, m), "rows or columns")
    claimed(entries if layout == "coordinate" else n * m, "entries", len(data))
    with parsed_as("Matrix Market"):
        matrix = mmread(io.BytesIO(data), spmatrix=False)
    if field == "complex":
        raise ValueError("it holds complex numbers")
    if layout != "coordinate" or n != m:
        return matrix
    edges = from_adjacency(matrix, "it")._replace(labels=range(1, n + 1))
    return edges._replace(values=None) if field == "pattern" else edges

"""Graph files, as networkx graphs or as lists of edges, under the files' own names for nodes."""

from __future__ import annotations

import io
import re
from collections import Counter
from typing import Any

import numpy as np

from ..adapters.graph import Edges
from .decoding import claimed, parsed_as, text
from .tables import as_labels

WORD = re.compile(r'"([^"]*)"|(\S+)')


def _named(graph: Any) -> Any:
    """Ids that are all whole numbers become numbers, as in an edge list."""
    import networkx as nx

    return nx.relabel_nodes(graph, dict(zip(graph, as_labels(list(map(str, graph))))))


def parse_graphml(data: bytes) -> Any:
    import networkx as nx

    with parsed_as("GraphML"):
        graph = nx.read_graphml(io.BytesIO(data))
    for kind, members in (("node", graph.nodes(data=True)), ("edge", graph.edges(data=True))):
        for *_, values in members if (defaults := graph.graph.get(f"{kind}_default")) else ():
            values.update(defaults | values)
    return _named(graph)


def parse_gexf(data: bytes) -> Any:
    import networkx as nx

    with parsed_as("GEXF"):
        return _named(nx.read_gexf(io.BytesIO(data)))


def parse_gml(data: bytes) -> Any:
    """Nodes go by their labels if all have different ones, and otherwise by their ids."""
    import networkx as nx

    # As a multigraph, since networkx refuses a repeated edge in any other.
    source = re.sub(r"(?m)^\s*multigraph\s+\d", "", text(data))
    with parsed_as("GML"):
        graph = nx.parse_gml(re.sub(r"\bgraph\s*\[", "graph [ multigraph 1", source, count=1), "id")
    labels = {node: str(label) for node, label in graph.nodes("label") if label is not None}
    return _named(
        nx.relabel_nodes(graph, labels) if len({*labels.values()}) == len(graph) else graph
    )


def parse_pajek(data: bytes) -> Edges:
    """Read here because networkx merges equal labels, and loses lists and mixed directions."""
    section, n, names, links = "", 0, {}, []
    for number, line in enumerate(text(data).split("\n"), 1):
        words = [quoted or bare for quoted, bare in WORD.findall(line)]
        if not words or words[0].startswith("%"):
            continue
        try:
            if words[0].startswith("*"):
                section, rows = words[0].lower(), 0
                n = int(words[1]) if section == "*vertices" else n
            elif section == "*vertices":
                names[int(words[0])] = words[1] if len(words) > 1 else words[0]
            elif section in ("*edges", "*arcs"):
                weighted = len(words) > 2 and not words[2].isalpha()
                links.append(
                    (
                        number,
                        int(words[0]),
                        int(words[1]),
                        float(words[2]) if weighted else None,
                        section,
                    )
                )
            elif section in ("*edgeslist", "*arcslist"):
                links += [
                    (number, int(words[0]), int(head), None, section[:-4]) for head in words[1:]
                ]
            elif section == "*matrix":
                rows += 1
                links += [
                    (number, rows, k, w, "*arcs") for k, w in enumerate(map(float, words), 1) if w
                ]
        except (ValueError, IndexError):
            raise ValueError(f"line {number} is not valid under {section}") from None
    if not claimed(n, "vertices"):
        raise ValueError("it is not a valid Pajek file: it has no *Vertices")
    if strays := [link[0] for link in links if not (1 <= link[1] <= n and 1 <= link[2] <= n)]:
        raise ValueError(f"line {strays[0]} names a vertex outside 1 to {n}")
    if len(kinds := Counter(link[4] for link in links)) > 1:
        links += [(k, v, u, w, kind) for k, u, v, w, kind in links if kind == "*edges" and u != v]
    ends = np.array([link[1:3] for link in links], np.int64).reshape(-1, 2) - 1
    values = np.array([1.0 if link[3] is None else link[3] for link in links])
    named = len({*names.values()}) == len(names) == n and all(1 <= k <= n for k in names)
    labels = as_labels([names[k] for k in range(1, n + 1)]) if named else range(1, n + 1)
    weighted = any(link[3] is not None for link in links)
    return Edges(
        labels,
        ends[:, 0],
        ends[:, 1],
        values if weighted else None,
        None if "*arcs" in kinds else False,
    )


def parse_matrix_market(data: bytes) -> Any:
    """A square sparse matrix is a graph, with nodes from 1. Any other is a table."""
    from scipy.io import mminfo, mmread

    data = text(data).encode()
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
    values = None if field == "pattern" else matrix.data.astype(float)
    return Edges(range(1, n + 1), matrix.row, matrix.col, values, None)

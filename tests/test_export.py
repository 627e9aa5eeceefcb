"""A matching as a networkx graph and as torch-geometric data."""

import sys

import networkx as nx
import pytest
from helpers import box, shuffled

import gwmatch as gw
from gwmatch import datasets


@pytest.fixture(scope="module")
def matched():
    graph = nx.relabel_nodes(nx.karate_club_graph(), {0: "chief", 1: (1, 2)})
    return graph, gw.match(graph, shuffled(graph))


def test_networkx(matched):
    graph, m = matched
    joined = m.to_networkx()
    assert list(joined)[:34] == [("source", label) for label in graph]
    assert joined.number_of_edges() == 2 * graph.number_of_edges() + 34
    for u, v, weight in graph.edges(data="weight"):
        assert joined[("target", u)][("target", v)]["weight"] == weight
    edge = joined[("source", "chief")][("target", "chief")]
    assert edge["mass"] == pytest.approx(1 / 34, rel=0.01)
    assert edge["confidence"] == m.confidence[0]


def test_torch_geometric(matched):
    graph, m = matched
    data = m.to_pyg()
    assert data.validate()
    assert data["source"].label == list(graph)
    assert data["source", "edge", "source"].num_edges == 2 * graph.number_of_edges()
    assert data["source", "match", "target"].edge_index[1].tolist() == m.indices.tolist()


def test_direction_is_kept():
    path = nx.path_graph(4, nx.DiGraph)
    joined = gw.match(path, shuffled(path)).to_networkx()
    assert joined.has_edge(("source", 0), ("source", 1))
    assert not joined.has_edge(("source", 1), ("source", 0))


def test_meshes_and_clouds_carry_their_positions():
    mesh = datasets.mesh_pair(1).source
    m = gw.match(mesh, box())
    assert m.to_networkx().number_of_edges() == len(mesh.edges_unique) + len(mesh.vertices)
    assert m.to_pyg()["target"].pos.shape == (40, 3)


def test_a_torch_geometric_that_cannot_be_imported(tmp_path, monkeypatch):
    (tmp_path / "torch_geometric.py").write_text("import torch\ntorch.jit.removed_function")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch_geometric", raising=False)
    with pytest.raises(ImportError, match=r"pip install .*torch==2\.15"):
        gw.match(box(), box()).to_pyg()

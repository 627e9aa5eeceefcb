"""Scores, against their definitions."""

import networkx as nx
import numpy as np
import pytest
import trimesh
from helpers import box
from scipy.spatial.distance import cdist

import gwmatch as gw


def test_foscttm():
    x, y = box(60), box(60) + box(60, 1) / 2
    gaps = cdist(x, y)
    closer = (gaps < gaps.diagonal()[:, None]).sum() + (gaps < gaps.diagonal()).sum()
    assert gw.metrics.foscttm(x + 1e6, y + 1e6) == pytest.approx(closer / (2 * 60 * 59))
    assert gw.metrics.foscttm(x, x) == 0
    assert gw.metrics.foscttm(np.zeros_like(y), y) == pytest.approx(0.5)


def test_accuracies():
    assert gw.metrics.node_accuracy([0, 2, -1, 3], [0, 1, 2, -1]) == pytest.approx(1 / 3)
    got, true = ["a", "b", None, "a"], ["a", "a", "b", "c"]
    assert gw.metrics.label_transfer_accuracy(got, true) == 0.25
    assert gw.metrics.label_transfer_accuracy(got, true, among={"a"}) == 0.5


def test_conserved_edges():
    assert gw.metrics.conserved_edges(nx.cycle_graph(5), nx.path_graph(5), range(5)) == 0.8
    assert gw.metrics.conserved_edges(nx.path_graph(3), nx.path_graph(3), [0, 1, -1]) == 0.5


def test_geodesic_error():
    sphere, rng = trimesh.creation.icosphere(2, radius=7), np.random.default_rng(0)
    graph = nx.Graph()
    graph.add_weighted_edges_from(zip(*sphere.edges_unique.T, sphere.edges_unique_length))
    found, truth = rng.integers(162, size=(2, 50))
    expected = np.mean([nx.dijkstra_path_length(graph, *pair) for pair in zip(found, truth)])
    error = gw.metrics.geodesic_error(sphere, found, truth)
    assert error == pytest.approx(100 * expected / sphere.area**0.5)
    assert gw.metrics.geodesic_error(sphere, [-1, 4], [3, 4]) == 50


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="2 entries, but truth has 3"):
        gw.metrics.node_accuracy([0, 1], [0, 1, 2])
    with pytest.raises(ValueError, match="outside the target in row 1"):
        gw.metrics.geodesic_error(trimesh.creation.box(), [0, 8], [0, 1])

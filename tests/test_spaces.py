"""Adapters and costs, against SciPy and networkx."""

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import torch
import trimesh
from helpers import box, moved
from scipy.spatial.distance import cdist
from torch_geometric.data import Batch, Data, HeteroData

import gwmatch as gw
from gwmatch.linalg.matrices import Factored


def relative_error(space, true):
    return np.linalg.norm(space.cost.dense().numpy() - true) / np.linalg.norm(true)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "cityblock"])
def test_small_clouds_are_exact(metric):
    x = box() + 1e6 * ("euclidean" in metric)
    space = gw.Space.from_points(x, metric)
    assert relative_error(space, cdist(x, x, metric)) < 1e-9
    assert space.cost_error == 0
    assert isinstance(space.cost, Factored) == (metric == "sqeuclidean")


def chebyshev(x, y):
    return abs(x[:, None] - y).max(2)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", chebyshev])
def test_sampled_factors_know_their_error(metric):
    x = box(2100)
    space = gw.Space.from_points(x, metric)
    error = relative_error(space, cdist(x, x, getattr(metric, "__name__", metric)))
    assert isinstance(space.cost, Factored)
    assert error < 0.04
    assert space.cost_error == pytest.approx(error, rel=0.3)


@pytest.mark.parametrize("directed", [False, True])
def test_shortest_paths_from_landmarks(directed):
    graph = nx.grid_2d_graph(30, 20).to_directed()
    for u, v in graph.edges:
        graph[u][v]["weight"] = 3.0 if directed and v > u else 1.0
    space = gw.Space.from_graph(graph if directed else graph.to_undirected(), cost_rank=32)
    error = relative_error(space, sp.csgraph.dijkstra(nx.to_scipy_sparse_array(graph)))
    assert space.cost.left.shape == (600, 32)
    assert error < 0.03
    assert space.cost_error == pytest.approx(error, rel=0.5)


def test_a_renumbered_copy_gets_the_same_factors():
    y, truth = moved(x := box(600))
    A, B = (gw.Space.from_points(t, cost_rank=16).cost.dense().numpy() for t in (x, y))
    np.testing.assert_allclose(A, B[truth][:, truth], atol=1e-3)


def test_neighbour_geodesics_follow_the_curve():
    t = np.linspace(0, 1.5 * np.pi, 200)
    space = gw.Space.from_points(np.c_[np.cos(t), np.sin(t)], "knn", neighbors=4)
    assert relative_error(space, abs(t[:, None] - t)) < 1e-3


def test_geodesics_on_a_sphere_and_on_its_soup():
    sphere = trimesh.creation.icosphere(2)
    true = np.arccos((sphere.vertices @ sphere.vertices.T).clip(-1, 1))
    space = gw.Space.from_mesh(sphere)
    assert relative_error(space, true) < 0.03
    corners = sphere.faces.ravel()
    soup = gw.Space.from_mesh(sphere.vertices[corners], np.arange(len(corners)).reshape(-1, 3))
    assert relative_error(soup, space.cost.dense().numpy()[corners][:, corners]) < 1e-9
    np.testing.assert_allclose(np.bincount(corners, soup.weights), space.weights)


def test_every_graph_type_gives_the_same_space():
    graph = nx.karate_club_graph()
    graph.add_node(34)
    adjacency = nx.to_scipy_sparse_array(graph, format="coo")
    ends = torch.tensor(np.array([adjacency.row, adjacency.col]), dtype=torch.int64)
    data = Data(edge_index=ends, edge_weight=torch.tensor(adjacency.data), num_nodes=35)
    true = nx.floyd_warshall_numpy(graph)
    true[np.isinf(true)] = 1.5 * true[np.isfinite(true)].max()
    for given in (graph, adjacency, sp.csr_matrix(adjacency), adjacency.toarray(), data):
        assert relative_error(gw.Space.from_graph(given), true) == 0


def test_edge_weights():
    graph = nx.MultiGraph(
        [(0, 1, {"weight": 2, "s": 4}), (0, 1, {"weight": 3}), (1, 2, {"weight": 0})]
    )
    assert gw.Space.from_graph(graph).cost.dense()[0].tolist() == [0, 2, 2]
    assert gw.Space.from_graph(graph).graph.strengths[1, 0] == 5
    assert gw.Space.from_graph(graph, weighted=False).cost.dense()[0].tolist() == [0, 1, 2]
    assert gw.Space.from_graph(graph, strength="s").cost.dense()[0].tolist() == [0, 0.25, 1.25]
    with pytest.raises(ValueError, match="no edge attribute 'wieght'"):
        gw.Space.from_graph(graph, length="wieght")


def with_value(value):
    x = box()
    x[7, 1] = value
    return x


BAD = [
    (with_value(np.nan), "NaN in row 7"),
    (with_value(np.inf), "infinite value in row 7"),
    (np.ma.masked_invalid(with_value(np.nan)), "NaN in row 7"),
    (torch.tensor(with_value(np.nan)), "NaN in row 7"),
    (np.zeros((0, 3)), "empty"),
    (np.zeros(5), "shape"),
    (np.zeros((2, 2, 2, 2)), "shape"),
    ([[1, 2], [3]], "real numbers"),
    ([["a", "b"]], "real numbers"),
    (box() * 1j, "real numbers"),
    (None, "shape"),
    (nx.Graph(), "empty"),
    (nx.Graph([(0, 1, {"weight": None})]), "NaN"),
    (nx.Graph([(0, 1, {"weight": "heavy"})]), "not a number"),
    (trimesh.Trimesh(box(3), [[0, 1, 5]], process=False), "outside"),
    (trimesh.Trimesh(np.ones((3, 3)), [[0, 1, 2]], process=False), "no area"),
    (trimesh.Trimesh(), "empty"),
    (Data(edge_index=torch.tensor([[0], [5]]), num_nodes=2), "not a valid graph"),
    (Batch.from_data_list([Data(pos=torch.ones(2, 3))]), "Batch"),
    (HeteroData(), "HeteroData"),
]


@pytest.mark.parametrize(("bad", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_bad_input_is_named(bad, cause):
    with pytest.raises(ValueError, match=f"^source .*{cause}"):
        gw.match(bad, box())
    with pytest.raises(ValueError, match=f"^target .*{cause}"):
        gw.distance(box(), bad)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: gw.Space.from_points(x, weights=-x[:, 0]), "weights has a negative"),
        (lambda x: gw.Space.from_points(x, weights=0 * x[:, 0]), "weights are all zero"),
        (lambda x: gw.Space.from_points(x, weights=[1, 2]), "weights has 2 entries"),
        (lambda x: gw.Space.from_points(x, "euclid"), "metric must be"),
        (lambda x: gw.Space.from_points(x, lambda u, v: 1.0).cost, "metric must map"),
        (lambda x: gw.Space.from_points(x - x[3], "cosine").cost, "undefined for row 3"),
        (lambda x: gw.Space.from_points(x, labels=[0] * 40), "labels"),
        (lambda x: gw.Space.from_points(x, cost_rank=0), "cost_rank"),
        (lambda x: gw.Space.from_matrix(x), "matrix must be square"),
        (lambda x: gw.match(sp.csr_array(-np.ones((2, 2))), x), "shortest paths .* negative"),
        (lambda x: gw.Space.from_matrix(cdist(*[with_value(np.nan)] * 2)), "matrix has NaN"),
        (lambda x: gw.LowRank(rank=0), "rank"),
        (lambda x: gw.LowRank(rank=2.5), "rank"),
        (lambda x: gw.Entropic(epsilon=-1), "epsilon"),
        (lambda x: gw.FrankWolfe(max_iter=0), "max_iter"),
        (lambda x: gw.solve(x, x, solver="lowrank"), "solver"),
        (lambda x: gw.solve(x, x, init="best"), "init"),
        (lambda x: gw.solve(x, x, init=np.ones((3, 3))), "init"),
        (lambda x: gw.solve(x, x, seed=None), "seed"),
        (lambda x: gw.solve(x, x, dtype="int32"), "dtype"),
        (lambda x: gw.solve(x, x, device="abacus"), "device"),
        (lambda x: gw.match(x, x, length="km"), "apply to graphs"),
        (lambda x: gw.match(*[box(20_000)] * 2, solver=gw.Entropic()), "use LowRank"),
    ],
)
def test_bad_options_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(box())

"""One pipeline: every proposer is heard, and the result says truly what ran."""

import time
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import torch
from helpers import box, moved
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import gwmatch as gw
from gwmatch.datasets import graph_pair, mesh_pair
from gwmatch.ot.core import candidates

matrix = gw.Space.from_matrix


def symmetric(a):
    return np.triu(a, 1) + np.triu(a, 1).T


def renumbered(a, seed=0):
    order = np.random.default_rng(seed).permutation(a.shape[0])
    return a[order][:, order], order.argsort()


def right(m, truth):
    return np.mean(m.indices[: len(truth)] == truth)


@pytest.mark.parametrize("directed", [False, True])
def test_a_noisy_random_matrix(directed):
    rng = np.random.default_rng(0)
    a = rng.random((300, 300))
    b = abs(a + rng.normal(0, 0.05, a.shape))
    a, b = (a, b) if directed else map(symmetric, (a, b))
    b, truth = renumbered(b)
    assert right(gw.match(matrix(a), matrix(b)), truth) == 1


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("dropped", [0, 0.05])
def test_adjacency_does_as_well_as_a_matrix_as_it_does_as_a_graph(form, dropped):
    source, target, truth = graph_pair(700, dropped)
    a, b = (form(nx.to_numpy_array(graph)) for graph in (source, target))
    as_graphs = right(gw.match(source, target), truth)
    assert right(gw.match(matrix(a), matrix(b)), truth) > as_graphs - 0.03 > 0.9


@pytest.mark.parametrize(("n", "dim", "noise"), [(700, 100, 0.1), (700, 100, 0.3), (5000, 40, 0.1)])
def test_a_round_cloud_in_many_dimensions(n, dim, noise):
    x, shake = np.random.default_rng(0).normal(size=(2, n, dim))
    y, truth = moved(x + noise * shake)
    assert right(gw.match(x, y), truth) > 0.99


def test_outliers_on_both_sides():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 10)) * 0.9 ** np.arange(10)
    source, target = (np.r_[x, rng.uniform(-20, 20, (15, 10))] for _ in "ab")
    target, truth = moved(target)
    assert right(gw.match(source, target), truth[:300]) > 0.95


def test_distance_finds_what_match_does():
    x, shake = np.random.default_rng(0).normal(size=(2, 2500, 10))
    y = x + 0.02 * shake
    planted = np.sqrt(np.mean((cdist(x, x) - cdist(y, y)) ** 2))
    assert gw.distance(x, moved(y)[0]) == pytest.approx(planted, rel=0.15)


def test_true_features_do_no_harm_to_a_part():
    whole = mesh_pair(4).source.vertices[::2]
    inside = np.flatnonzero(whole[:, 0] > np.quantile(whole[:, 0], 0.4))
    marks = np.random.default_rng(0).normal(size=len(whole))
    part, truth = moved(whole[inside])
    features = marks, marks[inside][truth.argsort()]
    m = gw.match(whole, part, relax="source", features=features)
    assert m.strategy == "scans" and np.mean(m.indices[inside] == truth) > 0.99


def test_a_given_map_is_used_between_graphs():
    rng = np.random.default_rng(0)
    edges = np.array(nx.random_regular_graph(8, 300, seed=0).edges)
    truth = rng.permutation(300)
    source, target = nx.empty_graph(300), nx.empty_graph(300)
    source.add_edges_from(edges[rng.random(len(edges)) > 0.2].tolist())
    target.add_edges_from(truth[edges[rng.random(len(edges)) > 0.2]].tolist())
    assert right(gw.match(source, target, init=np.eye(300)[truth]), truth) > 0.95


@pytest.mark.parametrize("kind", ["cloud", "matrix", "graph"])
def test_a_given_plan_wins_a_tie(kind):
    half = box(30)
    x = np.r_[half, half * [-1, 1, 1]]
    sides = {"cloud": x, "matrix": matrix(cdist(x, x)), "graph": nx.cycle_graph(60)}
    for shift in (0, 30):
        wanted = np.roll(np.arange(60), shift)
        assert right(gw.match(sides[kind], sides[kind], init=np.eye(60)[wanted]), wanted) == 1


@pytest.mark.parametrize("kind", ["cloud", "graph", "mesh"])
def test_a_bad_given_plan_loses(kind):
    cloud = box(200)
    source, target, truth = {
        "cloud": lambda: (cloud, *moved(cloud)),
        "graph": lambda: graph_pair(200),
        "mesh": lambda: mesh_pair(3),
    }[kind]()
    plain = right(gw.match(source, target), truth)
    wrong = np.eye(len(truth))[np.random.default_rng(5).permutation(len(truth))]
    assert right(gw.match(source, target, init=wrong), truth) > plain - 0.05 > 0.3


def inputs():
    x = np.random.default_rng(0).normal(size=(700, 8))
    return {
        "graphs": graph_pair(300)[:2],
        "meshes": mesh_pair(3)[:2],
        "scans": (box(700), moved(box(700))[0]),
        "embeddings": (x, x[:500] ** 3),
        "general": (matrix(cdist(x, x)), box(300)),
    }


@pytest.mark.parametrize("strategy", inputs())
def test_a_result_says_what_ran_and_for_how_long(strategy, tmp_path):
    source, target = inputs()[strategy]
    gw.match(source, target)  # which imports what it needs
    start = time.perf_counter()
    m = gw.match(source, target)
    seconds = time.perf_counter() - start
    assert 0.9 * seconds - 0.05 < sum(stage.seconds for stage in m.stages) <= seconds
    m.save(tmp_path / "m.npz")
    loaded = gw.load(tmp_path / "m.npz")
    assert (loaded.strategy, loaded.reason) == (strategy, m.reason)


def test_clouds_that_no_pose_fits_go_on_to_the_general_strategy():
    m = gw.match(box(300), box(300, 1) ** 3)
    assert m.strategy == "general" and "as scans, nothing fitted" in m.reason


def test_the_status_of_a_scan_is_that_of_its_transport(monkeypatch):
    x, y = box(1500), box(1500, 1)
    assert gw.match(x, y).converged
    iterate = candidates.iterate
    monkeypatch.setattr(candidates, "iterate", lambda steps, **_: iterate(steps, 1, 1e-9, 0.0))
    m = gw.match(x, y)
    assert (m.strategy, m.status) == ("scans", "max_iter")


def test_strategies_are_plain_records(monkeypatch):
    from gwmatch.matching import catalogue
    from gwmatch.matching.general.strategy import general

    mine = replace(general(), name="mine", applies=lambda job: "it is asked first")
    monkeypatch.setattr("gwmatch.api.matching.STRATEGIES", [mine, *catalogue.STRATEGIES])
    m = gw.match(torch.tensor(box()), torch.tensor(box()))
    assert (m.strategy, m.reason) == ("mine", "it is asked first")
    assert m.indices.tolist() == list(range(40))

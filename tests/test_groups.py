"""Clusterings and barycenters, against planted answers, scikit-learn and POT."""

import networkx as nx
import numpy as np
import ot
import pytest
import torch
from helpers import box, moved, shuffled
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_mutual_info_score as agreement
from sklearn.neighbors import kneighbors_graph

import gwmatch as gw
from gwmatch import cli, datasets


def blocks(sizes=(60, 40, 20), inside=0.3, outside=0.02):
    odds = np.where(np.eye(len(sizes)), inside, outside)
    return nx.stochastic_block_model(sizes, odds.tolist(), seed=0), np.repeat(
        range(len(sizes)), sizes
    )


@pytest.mark.parametrize("n", [200, 6000])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_squared_distances_give_k_means(n, unit):
    x = make_blobs(n, 5, centers=7, cluster_std=3, random_state=0)[0]
    found = gw.cluster(unit * (x + 1e4), 7)
    inertia = sum(
        len(part) * part.var(0).sum() for part in (x[found.labels == k] for k in range(7))
    )
    assert inertia <= 1.005 * KMeans(7, n_init=10, random_state=0).fit(x).inertia_
    assert found.loss == pytest.approx(2 * unit**2 * inertia / n, rel=1e-3) and found.converged
    assert (found.memberships.argmax(1) == found.labels).all() and (np.diff(found.sizes) <= 0).all()
    np.testing.assert_allclose(found.memberships.sum(1), 1, rtol=1e-5)


@pytest.mark.parametrize("n", [400, 3000])
@pytest.mark.parametrize("shape", ["moons", "circles"])
def test_shortest_paths_separate_what_is_not_convex(n, shape):
    options = {"noise": 0.05, "random_state": 0}
    x, truth = (
        make_moons(n, **options) if shape == "moons" else make_circles(n, factor=0.5, **options)
    )
    assert agreement(truth, gw.cluster(x, 2, metric="knn").labels) == 1
    links = kneighbors_graph(x, 10, mode="distance")
    graph = gw.Space.from_graph(links.maximum(links.T), length="weight")
    assert agreement(truth, gw.cluster(graph, 2).labels) == 1


@pytest.mark.parametrize(
    ("sizes", "inside", "outside"), [((60, 40, 20), 0.9, 0.4), ((500, 300, 200), 0.04, 0.002)]
)
def test_planted_communities(sizes, inside, outside):
    graph, truth = blocks(sizes, inside, outside)
    graph = shuffled(graph)
    assert (gw.cluster(graph, 3).labels == truth[list(graph)]).mean() > 0.98


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_weights_are_strengths_in_any_unit(unit):
    graph = nx.complete_graph(30)
    nx.set_edge_attributes(
        graph, {(u, v): unit * (1 + 5 * (u % 3 == v % 3)) for u, v in graph.edges}, "weight"
    )
    assert agreement(np.arange(30) % 3, gw.cluster(graph, 3).labels) == 1


@pytest.mark.parametrize(
    "x", [np.ones((5, 2)), box(5), nx.path_graph(5), nx.complete_graph(5)], ids=str
)
@pytest.mark.parametrize("k", [1, 3, 5])
def test_there_are_always_k_groups(x, k):
    assert set(gw.cluster(x, k).labels) == set(range(k))


def test_tensors_matrices_and_points_without_weight():
    x, truth = make_blobs(90, random_state=1)
    assert gw.cluster(torch.tensor(x), 3).memberships.dtype == torch.float64
    skewed = cdist(x, x) * np.random.default_rng(0).uniform(0.8, 1.2, (90, 90))
    found = gw.cluster(gw.Space.from_matrix(skewed, weights=np.arange(90) > 0), 3)
    assert found.labels[0] == -1 and agreement(truth[1:], found.labels[1:]) == 1
    assert found.to_networkx(quotient=True).number_of_edges() == 9


def test_exports(tmp_path):
    graph, _ = blocks()
    found = gw.cluster(graph, 3)
    assert dict(found.to_networkx().nodes("cluster")) == dict(enumerate(found.labels))
    assert nx.utils.edges_equal(found.to_networkx().edges, graph.edges)
    quotient, groups = (
        found.to_networkx(quotient=True),
        [np.flatnonzero(found.labels == k) for k in range(3)],
    )
    assert quotient[0][1]["weight"] == nx.cut_size(graph, groups[0], groups[1])
    assert quotient.size("weight") == graph.size() and quotient.nodes[2]["size"] == len(groups[2])
    assert found.to_pyg().validate() and found.to_pyg().memberships.shape == (120, 3)
    assert found.to_pyg(quotient=True).num_nodes == 3
    nx.write_edgelist(graph, tmp_path / "g.edges", data=False)
    out = tmp_path / "groups.csv"
    call = ["cluster", tmp_path / "g.edges", "-k", "3", "-o", out, "--plot", tmp_path / "g.png"]
    assert cli.main(list(map(str, call))) == 0 and (tmp_path / "g.png").stat().st_size > 5000
    nodes, labels = np.loadtxt(out, int, delimiter=",", skiprows=1, usecols=(0, 1)).T
    assert (labels == found.labels[nodes]).all()


@pytest.mark.parametrize(
    "make", [datasets.graph_pair, datasets.mesh_pair, lambda: datasets.cloud_pair(900)]
)
def test_a_matching_clusters_both_sides(make):
    source, target, truth = make()
    here, there = gw.match(source, target).cluster(5)
    assert here.sizes.min() > 0 and (here.labels == there.labels[truth]).mean() > 0.95


@pytest.mark.parametrize(
    ("x", "k", "cause"),
    [(box(), 0, "positive whole"), (box(4), 5, "at most"), (nx.empty_graph(4), 2, "no edges")],
)
def test_a_bad_clustering_is_named(x, k, cause):
    with pytest.raises(ValueError, match=cause):
        gw.cluster(x, k)


@pytest.mark.parametrize("n", [30, 200])
def test_the_barycenter_of_scaled_copies(n):
    x = box(n)
    mean = gw.barycenter([x, 3 * moved(x)[0]], n, weights=[3, 1])
    np.testing.assert_allclose(
        np.sort(pdist(mean.to_points(3))), np.sort(pdist(1.5 * x)), atol=1e-5
    )


def test_a_barycenter_is_as_central_as_pots():
    clouds = [box(20 + 3 * k, k) ** (1 + k / 5) for k in range(6)]
    theirs = ot.gromov.gromov_barycenters(
        15, [cdist(x, x) for x in clouds], max_iter=30, random_state=0
    )
    np.fill_diagonal(theirs, 0)
    means = gw.barycenter(clouds, 15), gw.Space.from_matrix(theirs)
    ours, pots = np.square(gw.pairwise_distances(means, clouds)).mean(1)
    assert ours <= pots


def test_a_fused_barycenter_becomes_a_graph():
    rings = [nx.cycle_graph(12) for _ in range(3)]
    for k, ring in enumerate(rings):
        nx.set_node_attributes(
            ring, {v: ["N" if v == k else "C", k + (v == k)] for v in ring}, "atom"
        )
    graph = gw.barycenter(list(map(shuffled, rings)), 12, features="atom").to_networkx()
    assert nx.is_isomorphic(graph, rings[0])
    atoms = sorted((kind, round(charge, 6)) for _, (kind, charge) in graph.nodes("atom"))
    assert atoms == [("C", 1)] * 11 + [("N", 2)]


def test_a_barycenter_of_large_shapes():
    source, target, _ = datasets.mesh_pair()
    mean = gw.barycenter([source, target], 60)
    assert len(mean) == 60 and gw.distance(mean, source) < 0.15 * gw.distance([[0]], source)


@pytest.mark.parametrize(
    ("graph", "k"),
    [
        (nx.florentine_families_graph(), 2),
        (nx.grid_2d_graph(5, 5), 2),
        (nx.cycle_graph(24), 3),
        (nx.path_graph(30), 4),
        (nx.balanced_tree(3, 3), 4),
    ],
    ids=str,
)
def test_weak_communities_do_not_melt(graph, k):
    found = gw.cluster(graph, k)
    groups = [{v for v, label in zip(graph, found.labels) if label == each} for each in range(k)]
    greedy = nx.community.greedy_modularity_communities(graph, cutoff=k, best_n=k)
    ours, theirs = (nx.community.modularity(graph, parts) for parts in (groups, greedy))
    assert ours > 0.85 * theirs and found.memberships.max(1).mean() > 1.3 / k

"""`match` on graphs, against planted maps and networkx."""

import networkx as nx
import numpy as np
import pytest
import torch
from helpers import assert_valid, is_isomorphism, loss_by_definition, shuffled
from torch_geometric.utils import from_networkx

import gwmatch as gw
from gwmatch import datasets


def thinned(graph, share, seed=0):
    graph, edges = graph.copy(), list(graph.edges)
    lost = np.random.default_rng(seed).permutation(len(edges))[: round(share * len(edges))]
    graph.remove_edges_from(edges[k] for k in lost)
    return shuffled(graph, seed)


def accuracy(m):
    return np.mean([source == target for source, target in m.mapping.items()])


def network(n=300):
    return nx.powerlaw_cluster_graph(n, 4, 0.4, seed=0)


COPIES = {
    "one node": nx.empty_graph(1),
    "no edges": nx.empty_graph(5),
    "path": nx.path_graph(3000),
    "cycle": nx.cycle_graph(500),
    "cycles": nx.disjoint_union_all(nx.cycle_graph(k) for k in (3, 3, 6, 200, 400)),
    "two paths": nx.disjoint_union(nx.path_graph(3), nx.path_graph(4)),
    "grid": nx.grid_2d_graph(30, 30),
    "torus": nx.grid_2d_graph(12, 20, periodic=True),
    "hypercube": nx.hypercube_graph(6),
    "forest": nx.disjoint_union_all(nx.random_labeled_tree(12, seed=k % 9) for k in range(50)),
    "star": nx.star_graph(5000),
    "petersen": nx.petersen_graph(),
    "paley": nx.paley_graph(29).to_undirected(),
    "3-regular": nx.random_regular_graph(3, 3000, seed=0),
    "8-regular": nx.random_regular_graph(8, 500, seed=0),
    "complete": nx.complete_graph(30),
    "directed path": nx.path_graph(5, nx.DiGraph),
    "directed cycle": nx.cycle_graph(50, nx.DiGraph),
    "loop": nx.Graph([(0, 1), (1, 2), (2, 2)]),
    "multigraph": nx.MultiGraph([(0, 1), (0, 1), (1, 2), (2, 3)]),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_relabelled_copy_is_an_isomorphism(name):
    graph = COPIES[name]
    for seed in range(3):
        m = gw.match(graph, copy := shuffled(graph, seed))
        assert is_isomorphism(graph, copy, m.mapping)
        assert m.loss == 0 and m.converged
    assert m.conserved_edges == len(set(graph.edges()))


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("share", [0.05, 0.2])
def test_dropped_edges(directed, share):
    graph = nx.gnm_random_graph(400, 2400, seed=0, directed=True) if directed else network()
    target = thinned(graph, share)
    for m in (gw.match(graph, target), gw.match(target, graph)):
        assert_valid(m)
        assert m.conserved_edges == target.number_of_edges()
        assert accuracy(m) > 0.97


def test_edges_lost_on_both_sides():
    m = gw.match(thinned(network(), 0.1, 1), thinned(network(), 0.1, 2))
    assert accuracy(m) > 0.95


@pytest.mark.parametrize(
    "graph",
    [
        nx.random_geometric_graph(1500, 0.035, seed=0),
        nx.gnm_random_graph(20_000, 60_000, seed=0),
        nx.grid_2d_graph(40, 50),
    ],
    ids=["path-like", "large", "lattice"],
)
def test_sparse_graphs(graph):
    target = thinned(graph, 0.05)
    assert gw.match(graph, target).conserved_edges >= 0.98 * target.number_of_edges()


def test_a_region_is_placed_in_the_whole():
    whole = network(600)
    region = shuffled(nx.Graph(whole.subgraph(list(nx.bfs_tree(whole, 20))[:300])))
    inside, around = gw.match(region, whole), gw.match(whole, region)
    assert len(inside.mapping) == len(around.mapping) == 300
    assert min(accuracy(inside), accuracy(around)) > 0.9
    assert inside.conserved_edges == region.number_of_edges()
    assert (around.confidence[around.indices < 0] == 0).all()
    assert_valid(around, a=around.indices >= 0)


@pytest.mark.parametrize("n", [40, 500])
@pytest.mark.parametrize("meaning", ["length", "strength"])
def test_weights_alone_decide_a_complete_graph(n, meaning):
    rng, source = np.random.default_rng(0), nx.complete_graph(n)
    target = source.copy()
    for u, v in source.edges:
        source[u][v]["w"] = rng.lognormal()
        target[u][v]["w"] = 1000 * source[u][v]["w"] * rng.lognormal(0, 0.1)
    m = gw.match(source, shuffled(target), **{meaning: "w"})
    assert accuracy(m) == 1
    assert any(f"'w' as {meaning}" in stage.method for stage in m.stages)


def test_the_loss_is_on_strengths_and_features():
    source, target = nx.karate_club_graph(), nx.les_miserables_graph()
    x, y = np.arange(34.0), np.arange(77.0) / 2
    m = gw.match(source, target, features=(x, y), alpha=0.3, dtype="float64")
    plan = m.coupling.dense()
    structure = loss_by_definition(nx.to_numpy_array(source), nx.to_numpy_array(target), plan)
    assert m.loss == pytest.approx(0.3 * structure + 0.7 * np.sum((x[:, None] - y) ** 2 * plan))


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_noisy_features_settle_a_symmetric_graph(unit):
    rng, cycle = np.random.default_rng(0), nx.cycle_graph(100)
    target, x = shuffled(cycle), rng.normal(size=(100, 3))
    y = (x + 0.5 * rng.normal(size=x.shape))[list(target)]
    assert accuracy(gw.match(cycle, target, features=(unit * x, unit * y))) == 1


@pytest.mark.parametrize("count", [4, 100])
@pytest.mark.parametrize("share", [0, 0.05])
def test_categories_settle_a_symmetric_graph(count, share):
    rng, grid = np.random.default_rng(0), nx.grid_2d_graph(15, 15, periodic=True)
    nx.set_node_attributes(grid, {node: f"type {rng.integers(count)}" for node in grid}, "type")
    assert accuracy(gw.match(grid, thinned(grid, share), features="type")) == 1


@pytest.mark.parametrize("share", [0, 0.05])
def test_edge_labels_settle_a_symmetric_graph(share):
    rng, grid = np.random.default_rng(0), nx.grid_2d_graph(8, 8, periodic=True)
    nx.set_edge_attributes(grid, {edge: "abc"[rng.integers(3)] for edge in grid.edges}, "bond")
    assert accuracy(gw.match(grid, thinned(grid, share), edge_labels="bond")) == 1


def test_alpha_weights_structure_against_features():
    graph, wrong = network(60), np.roll(np.arange(60), 1)
    features = np.eye(60), np.eye(60)[wrong]
    assert accuracy(gw.match(graph, graph, features=features, alpha=1)) == 1
    assert (wrong[gw.match(graph, graph, features=features, alpha=0).indices] == range(60)).all()


def test_torch_geometric_features():
    cycle = nx.cycle_graph(20)
    nx.set_node_attributes(cycle, {k: [float(k), 1.0] for k in cycle}, "x")
    source, target = from_networkx(cycle), from_networkx(shuffled(cycle))
    assert torch.allclose(gw.match(source, target, features="x").pull(target.x), source.x)


def test_anchors_settle_a_symmetry():
    cycle = nx.cycle_graph(30)
    m = gw.match(cycle, shuffled(cycle), anchors={0: 10, 1: 9})
    assert m.mapping == {k: (10 - k) % 30 for k in cycle}
    assert m.confidence.min() == 1


@pytest.mark.parametrize("solver", [None, gw.LowRank(10)], ids=repr)
def test_even_a_wrong_anchor_holds(solver):
    for source, target in (
        (network(), thinned(network(), 0.05)),
        (thinned(network(), 0.05), network()),
    ):
        m = gw.match(source, target, anchors={290: 299}, solver=solver)
        assert m.mapping[290] == 299
        assert accuracy(m) > 0.95


def test_confidence_is_low_for_interchangeable_nodes():
    graph = network()
    graph.add_edges_from(
        [(0, "leaf 1"), (0, "leaf 2"), (1, "a"), ("a", "aa"), (1, "b"), ("b", "bb")]
    )
    for target in (
        shuffled(graph),
        shuffled(nx.Graph([*graph.edges][:400] + [*graph.edges][420:])),
    ):
        confidence = gw.match(graph, target).confidence
        assert confidence[300:].max() <= 0.5
        assert np.mean(confidence[:300] > 0.9) > 0.95


def test_confidence_is_low_between_unrelated_graphs():
    m = gw.match(*(nx.gnm_random_graph(200, 600, seed=seed) for seed in (0, 1)))
    assert m.confidence.max() < 0.5


@pytest.mark.parametrize("solver", [gw.LowRank(20), gw.Entropic(), gw.FrankWolfe()], ids=repr)
def test_a_chosen_solver_runs_on_shortest_paths(solver):
    source, target, truth = datasets.graph_pair(150)
    m = gw.match(source, target, solver=solver)
    assert repr(solver) in [stage.method for stage in m.stages]
    assert (m.indices == truth).mean() > 0.97
    assert_valid(gw.match(source, target, solver=solver, refine=False))


def test_a_given_plan_picks_among_equals():
    path = nx.path_graph(9)
    assert gw.match(path, path, init=np.eye(9)).indices.tolist() == [*range(9)]
    assert gw.match(path, path, init=np.eye(9)[::-1]).indices.tolist() == [*range(9)][::-1]


def test_many_to_one():
    m = gw.match(nx.path_graph(20), nx.path_graph(10), one_to_one=False)
    assert m.indices.tolist() in ([k // 2 for k in range(20)], [9 - k // 2 for k in range(20)])


def test_any_two_small_graphs_get_a_valid_repeatable_map():
    rng = np.random.default_rng(0)
    for seed in range(150):
        a, b = (
            nx.gnp_random_graph(
                int(rng.integers(1, 20)), rng.random() ** 3, seed, rng.random() < 0.3
            )
            for _ in range(2)
        )
        features = [rng.integers(3, size=len(g)) for g in (a, b)] if seed % 3 == 0 else None
        m = gw.match(a, b, features=features)
        assert len(set(m.mapping.values())) == len(m.mapping) == min(len(a), len(b))
        assert ((m.confidence >= 0) & (m.confidence <= 1)).all() and np.isfinite(m.loss)
        kept = [b.has_edge(m.mapping.get(u), m.mapping.get(v)) for u, v in a.edges]
        assert a.is_directed() != b.is_directed() or m.conserved_edges == sum(kept)
        assert seed % 10 or m.mapping == gw.match(a, b, features=features).mapping


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"anchors": {9: 0}}, "anchors names 9, which is not in source"),
        ({"anchors": {0: 1, 2: 1}}, "two source points"),
        ({"anchors": [(0, 1)]}, "anchors must be a dict"),
        ({"features": "colour"}, "no attribute 'colour'"),
        ({"features": (np.ones(4), np.ones(3))}, "features of target must have 4 rows"),
        ({"features": (np.ones((4, 2)), np.ones((4, 3)))}, "2 columns in source and 3"),
        ({"features": (np.ones(4), [1, 2, np.nan, 4])}, "features of target .* row 2"),
        ({"features": np.ones((4, 2))}, "features must be"),
        ({"edge_labels": "bond"}, "no edge attribute 'bond'"),
        ({"alpha": 2}, "alpha"),
        ({"edge_labels": "bond", "refine": False}, "needs two whole graphs"),
    ],
)
def test_bad_hints_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        gw.match(nx.path_graph(4), nx.path_graph(4), **options)


def test_directions_on_one_side_only_are_ignored():
    graph = nx.Graph(nx.les_miserables_graph().edges)
    m = gw.match(graph, shuffled(nx.DiGraph(list(graph.edges))))
    assert m.conserved_edges == graph.number_of_edges()

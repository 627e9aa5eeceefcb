"""Networks that really differ, candidates, signs, tracings and hubs."""

import json

import networkx as nx
import numpy as np
import pytest
from helpers import box, shuffled
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import gwmatch as gw
from gwmatch import sizes
from gwmatch.cli import main
from gwmatch.datasets import graph_pair, mesh_pair
from gwmatch.matching.graphs import networks
from gwmatch.metrics import hits, mrr, s3


def two_days(n=200, seed=0, sociable=20.0):
    """Two draws from one model of who is likely to meet whom, and the shuffle of the second."""
    rng = np.random.default_rng(seed)
    places, keen = rng.random((n, 3)), rng.lognormal(0, 0.6, n)
    chances = sociable * np.outer(keen, keen) * np.exp(-cdist(places, places) / 0.08)
    A, B = (np.triu(rng.random((n, n)) < chances, 1) for _ in "AB")
    order = rng.permutation(n)
    return csr_array(1.0 * (A + A.T)), csr_array(1.0 * (B + B.T)[order][:, order]), order.argsort()


def test_networks_that_differ_get_chances(tmp_path):
    A, B, truth = two_days()
    m = gw.match(A, B, anchors={k: truth[k] for k in range(20)})
    right = (m.indices == truth)[20:]
    assert "differ" in m.reason and right.mean() > 0.5 and hits(m, truth, 10) > 0.95
    assert abs(m.confidence[20:].mean() - right.mean()) < 0.2 and m.reliability > 0.9
    assert len(set(m.indices)) == 200 and (m.indices[:20] == truth[:20]).all()
    m.save(tmp_path / "m.npz")
    np.testing.assert_array_equal(
        gw.load(tmp_path / "m.npz").candidates(4).indices, m.candidates(4).indices
    )


def test_a_soft_plan_on_the_hubs_seeds_a_larger_graph(monkeypatch):
    A, B, truth = two_days(400, sociable=30)
    monkeypatch.setattr(sizes, "DENSE_PLAN", 250)
    monkeypatch.setattr(networks, "first_map", lambda pair, rng: (pair, rng.permutation(400)))
    m = gw.match(A, B)
    assert "on 250 nodes" in str(m.stages) and np.mean(m.indices == truth) > 0.3


INPUTS = {
    "graphs": lambda: graph_pair(80)[:2],
    "meshes": lambda: mesh_pair(2)[:2],
    "clouds": lambda: (box(60), box(50, 1)),
    "matrices": lambda: [gw.Space.from_matrix(cdist(x, x)) for x in (box(30), box(30))],
    "few": lambda: (box(9), box(3, 1)),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_candidates_begin_with_the_partner_and_never_repeat(kind):
    m = gw.match(*INPUTS[kind]())
    indices, scores = m.candidates(5)
    assert (
        indices.shape == scores.shape == (len(m.source), 5) and (indices[:, 0] == m.indices).all()
    )
    assert (np.diff(scores) <= 0).all() and scores.min() >= 0 and scores.max() <= 1 + 1e-5
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() > 2 for row in indices)


def test_candidates_of_a_factored_plan_are_its_largest_entries():
    m = gw.match(box(70), box(60, 1), solver=gw.LowRank(5), refine=False)
    plan = m.coupling.dense()
    expected = -np.sort(-plan / plan.sum(1, keepdims=True))[:, 0]
    np.testing.assert_allclose(m.candidates(3).scores[:, 0], expected, rtol=1e-4)
    with pytest.raises(ValueError, match="k must"):
        m.candidates(0)


def test_scores_follow_their_definitions():
    listed, truth = np.array([[1, 0, 2], [1, 2, 0], [0, 1, -1], [2, 1, 0]]), np.array([0, 1, 2, -1])
    assert [hits(listed, truth, k) for k in (1, 2, 3)] == pytest.approx([1 / 3, 2 / 3, 2 / 3])
    assert mrr(listed, truth) == pytest.approx((1 / 2 + 1) / 3)
    assert s3(nx.path_graph(4), nx.cycle_graph(4), np.arange(4)) == pytest.approx(3 / 4)
    assert s3(nx.path_graph(3), nx.cycle_graph(4), np.arange(3)) == 1


def test_the_command_lists_candidates(capsys):
    files = ["datasets/network-a.edges", "datasets/network-b.edges"]
    main(["match", *files, "--candidates", "2"])
    header, first, second, *_ = (line.split(",") for line in capsys.readouterr().out.splitlines())
    assert header == ["source", "target", "rank", "score"] and (first[2], second[2]) == ("1", "2")
    main(["match", *files, "--candidates", "2", "--json"])
    assert [str(x) for x in json.loads(capsys.readouterr().out)["candidates"][0][:3]] == first[:3]


@pytest.mark.parametrize("wrap", [nx.from_numpy_array, csr_array, gw.Space.from_matrix])
def test_signed_weights(wrap):
    rng = np.random.default_rng(0)
    mix = rng.normal(size=(50, 8))
    A, B = (np.corrcoef(mix @ rng.normal(size=(8, 500)) + rng.normal(size=(50, 500))) for _ in "AB")
    assert (gw.match(wrap(A), wrap(B[::-1, ::-1].copy())).indices == np.arange(50)[::-1]).all()


def test_signs_alone_settle_a_symmetry():
    G = nx.cycle_graph(9)
    nx.set_edge_attributes(G, {e: -1.0 if e[0] in (1, 2, 5) else 1.0 for e in G.edges}, "weight")
    m = gw.match(G, shuffled(G))
    assert all(u == v for u, v in m.mapping.items()) and m.loss == 0
    with pytest.raises(ValueError, match="negative"):
        gw.distance(G, G)


@pytest.mark.parametrize("turned", [False, True])
def test_a_tree_traced_with_fewer_nodes(turned):
    rng, full = np.random.default_rng(0), nx.empty_graph(1)
    for node in range(1, 400):
        full.add_edge(
            node,
            node - 1 if rng.random() < 0.9 else int(rng.integers(node)),
            length=rng.uniform(1, 2),
        )
    rough = full.copy()
    for node in full:
        if rough.degree(node) == 2 and rng.random() < 0.5:
            rough.add_edge(*rough[node], length=rough.degree(node, "length"))
            rough.remove_node(node)
    mapping = gw.match(*(rough, shuffled(full))[:: -1 if turned else 1], length="length").mapping
    assert len(mapping) == len(rough) and np.mean([u == v for u, v in mapping.items()]) > 0.95


def test_leaves_follow_their_hubs():
    def hubs(counts):
        G = nx.path_graph(len(counts))
        G.add_edges_from((hub, (hub, k)) for hub, count in enumerate(counts) for k in range(count))
        return G

    G = hubs([20_000, 300, 5, 4000])
    m = gw.match(G, shuffled(hubs([22_000, 330, 5, 4100])))
    assert m.conserved_edges == G.number_of_edges() and len(set(m.indices)) == len(G)
    assert m.confidence[:4].min() > 0.5 and np.median(m.confidence) < 1e-3

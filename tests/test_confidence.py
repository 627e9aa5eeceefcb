"""Confidence and reliability, against planted truth and on pairs that have none."""

import json

import networkx as nx
import numpy as np
import pytest
from helpers import box, shuffled
from scipy.spatial.distance import cdist
from scipy.stats import special_ortho_group

import gwmatch as gw
from gwmatch.cli import main
from gwmatch.datasets import graph_pair, mesh_pair
from gwmatch.matching import confidence


def turn(dim):
    return special_ortho_group.rvs(dim, random_state=0)


def matrices(*clouds):
    return [gw.Space.from_matrix(cdist(x, x)) for x in clouds]


UNRELATED = {
    "matrices": lambda rng: matrices(*rng.random((2, 80, 5))),
    "clouds": lambda rng: (rng.normal(size=(600, 3)), rng.random((600, 3))),
    "graphs": lambda rng: [nx.barabasi_albert_graph(200, 3, seed) for seed in (0, 1)],
    "trees": lambda rng: [nx.random_labeled_tree(200, seed=seed) for seed in (0, 1)],
}
RELATED = {
    "matrices": lambda rng: matrices(x := rng.random((80, 5)), x + rng.normal(0, 0.02, x.shape)),
    "wide": lambda rng: (x := rng.normal(size=(300, 150)), rng.permutation(x) @ turn(150)),
    "graphs": lambda rng: graph_pair(200)[:2],
    "meshes": lambda rng: mesh_pair(3)[:2],
}


@pytest.mark.parametrize("kind", UNRELATED)
def test_unrelated_inputs_are_doubted_in_words(kind):
    m = gw.match(*UNRELATED[kind](np.random.default_rng(0)))
    assert m.reliability < 0.5 and m.confidence.mean() < 0.3
    assert "anchors" in m.advice and m.advice in repr(m)


@pytest.mark.parametrize("kind", RELATED)
def test_related_inputs_are_believed(kind):
    m = gw.match(*RELATED[kind](np.random.default_rng(0)))
    assert m.reliability > 0.9 and m.confidence.mean() > 0.8 and m.advice is None


def test_confidence_follows_accuracy_as_noise_grows():
    rng = np.random.default_rng(0)
    x = rng.gamma(2, size=(300, 4)) * [1, 0.8, 0.6, 0.5]
    for noise in (0.02, 0.15):
        m = gw.match(*matrices(x, (x + rng.normal(0, noise, x.shape))[::-1]))
        right = m.indices == np.arange(300)[::-1]
        assert abs(m.confidence.mean() - right.mean()) < 0.15
        assert right[m.confidence > 0.9].mean() > 0.9


def test_graphs_that_are_not_matched_one_to_one():
    graph = nx.powerlaw_cluster_graph(150, 3, 0.3, seed=0)
    m = gw.match(graph, shuffled(graph), one_to_one=False)
    assert abs(m.confidence.mean() - np.mean([u == v for u, v in m.mapping.items()])) < 0.15


@pytest.mark.parametrize("seed", range(3))
def test_symmetric_shapes_share_the_vote(seed):
    x, y = np.random.default_rng(seed).random((2, 1500, 3)) * [4, 1, 0.2]
    m = gw.match(x, y @ turn(3))
    maps = [m, *m.alternatives]
    assert m.ambiguous and m.reliability <= 0.5 and sum(x.reliability for x in maps) <= 1 + 1e-9
    assert all(np.mean(x.indices == m.indices) < 0.5 for x in m.alternatives)


def test_labels_are_no_surer_than_the_match():
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 80, 5))
    labels = rng.integers(4, size=80)
    doubted = gw.match(*matrices(x, y)).transfer_labels(labels).probabilities
    np.testing.assert_allclose(doubted.sum(1), 1, rtol=1e-5)
    assert doubted.max() < 0.6
    assert gw.match(*matrices(x, x)).transfer_labels(labels).probabilities.max(1).min() > 0.95


def test_nothing_is_worked_out_until_it_is_read(monkeypatch):
    calls, original = [], confidence.agreement
    monkeypatch.setattr(confidence, "agreement", lambda *x: calls.append(1) or original(*x))
    m = gw.match(box(300), box(280, 1))
    assert not calls and m.confidence is m.confidence and len(calls) == 1


def test_it_is_saved_and_the_command_says_so(tmp_path, capsys):
    rng = np.random.default_rng(0)
    for name, x in zip("ab", (rng.normal(size=(300, 3)), rng.random((300, 3)))):
        np.save(tmp_path / f"{name}.npy", x)
    command = ["match", str(tmp_path / "a.npy"), str(tmp_path / "b.npy")]
    main([*command, "-o", str(tmp_path / "m.npz")])
    assert "--anchors" in "".join(capsys.readouterr())
    main([*command, "--json"])
    assert json.loads(capsys.readouterr().out)["reliability"] == pytest.approx(
        gw.load(tmp_path / "m.npz").reliability
    )

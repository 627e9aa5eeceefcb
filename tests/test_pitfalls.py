"""Small inputs on which GW solvers are known to go wrong, and what no call may change."""

import random

import networkx as nx
import numpy as np
import pytest
import threadpoolctl
import torch
from helpers import assert_valid, box, is_isomorphism, moved, shuffled
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

import gwmatch as gw
from gwmatch.datasets import mesh_pair

X = box()
Y, TRUTH = moved(X)
SOLVERS = [None, gw.LowRank(10), gw.Entropic(), gw.FrankWolfe()]
matrix = gw.Space.from_matrix


def hops(graph):
    return shortest_path(nx.to_scipy_sparse_array(graph), directed=graph.is_directed())


@pytest.mark.parametrize("epsilon", [1e-3, 1e-4, 1e-5])
def test_small_epsilon(epsilon):
    assert_valid(r := gw.solve(X, Y, solver=gw.Entropic(epsilon)))
    assert (r.coupling.dense().argmax(1) == TRUTH).all()


@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-6, 0), (1e-3, 0), (1e3, 0), (1, 1e6)])
def test_units_offsets_hard_maps_and_status(unit, offset, solver):
    m = gw.match(unit * X, unit * Y + offset, solver=solver)
    assert (m.indices == TRUTH).all()
    assert m.converged and m.marginal_error < 1e-4 and m.confidence.min() > 0.9


def test_feature_units():
    rng = np.random.default_rng(0)
    f, g = (x + rng.normal(size=40) for x in (X[:, 0], X[TRUTH.argsort(), 0]))
    y = Y + 0.05 * rng.normal(size=Y.shape)
    one, other = (gw.match(X, y, features=(unit * f, unit * g)).indices for unit in (1, 100))
    assert (one == other).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_no_negative_value(dtype):
    for seed in range(20):
        x = 100 * np.random.default_rng(seed).random((30, 3))
        assert gw.distance(x, x, dtype=dtype) == 0
        assert 0 <= gw.solve(x, x, dtype=dtype).loss < 1e-6 * np.mean(cdist(x, x) ** 2)


def test_convention():
    assert gw.solve([[0], [1]], [[0], [3]]).loss == pytest.approx(2)
    assert gw.distance([[0], [1]], [[0], [3]]) == pytest.approx(2**0.5)


@pytest.mark.parametrize(
    "graph", [nx.path_graph(7), nx.cycle_graph(12), nx.petersen_graph()], ids=str
)
@pytest.mark.parametrize("seed", range(3))
def test_a_symmetric_space_and_itself(graph, seed):
    A, B = hops(graph), hops(shuffled(graph, seed))
    assert gw.distance(matrix(A), matrix(B)) == 0
    assert gw.solve(matrix(A), matrix(B)).loss < 1e-6
    image = gw.match(matrix(A), matrix(B)).indices
    assert (B[image][:, image] == A).all()


def test_a_symmetric_start():
    A = hops(nx.cycle_graph(12))
    image = gw.solve(matrix(A), matrix(A), solver=gw.Entropic()).coupling.dense().argmax(1)
    assert (A[image][:, image] == A).all()


@pytest.mark.parametrize("seed", range(5))
def test_flips(seed):
    x = np.r_[box(20, seed), box(20, seed) * [-1, 1, 1]]
    y, truth = moved(x, seed)
    assert gw.match(x, y).ambiguous
    m = gw.match(x, y, anchors={0: truth[0]})
    assert (m.indices == truth).all() and not m.ambiguous


def test_argument_order():
    for seed in range(5):
        x, y = (nx.random_labeled_tree(n, seed=seed) for n in (20, 25))
        assert gw.distance(x, y) == gw.distance(y, x)


def test_integer_costs():
    A, B = hops(nx.path_graph(20)), hops(nx.cycle_graph(20))
    losses = [gw.solve(matrix(A.astype(t)), matrix(B.astype(t))).loss for t in ("f8", "i8", "u1")]
    assert losses == [losses[0]] * 3 and losses[0] > 1


@pytest.mark.parametrize("weights", [[0.333] * 3, [1] * 3, [0, 1, 1]])
@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
def test_weights(weights, solver):
    assert_valid(
        gw.solve(gw.Space.from_points(X[:3], weights=weights), Y, solver=solver), np.array(weights)
    )


@pytest.mark.parametrize(("weights", "cause"), [([1, -1], "negative"), ([0, 0], "all zero")])
def test_bad_weights(weights, cause):
    with pytest.raises(ValueError, match=cause):
        gw.Space.from_points(X[:2], weights=weights)


def test_disconnected_and_directed():
    for graph in (
        nx.disjoint_union(nx.path_graph(3), nx.path_graph(4)),
        nx.path_graph(5, nx.DiGraph),
    ):
        other = shuffled(graph)
        for x, y in ((graph, other), (matrix(hops(graph)), matrix(hops(other), labels=other))):
            m = gw.match(x, y)
            assert is_isomorphism(graph, other, m.mapping) and m.loss < 1e-6


def test_nan_names_its_row():
    (A := cdist(X, X))[7, 3] = np.nan
    with pytest.raises(ValueError, match="matrix has NaN in row 7"):
        matrix(A)


@pytest.mark.parametrize("x", [np.ones((9, 2)), np.ones((1, 2))], ids=len)
@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
def test_degenerate(x, solver):
    assert_valid(gw.match(x, x, solver=solver)), assert_valid(gw.match(x, X, solver=solver))


@pytest.mark.parametrize("option", [{"relax": "target"}, {"mass": 1}], ids=str)
def test_part_to_whole(option):
    for seed in range(5):
        x = box(40, seed)
        (y, truth), left = moved(x), x[:, 0] < np.median(x[:, 0])
        m = gw.match(x[left], y, **option)
        assert (m.indices == truth[left]).all() and np.isnan(m.push(x[left])[truth[~left]]).all()
        assert (gw.match(y, x[left], mass=0.5).indices[truth[~left]] == -1).all()


def test_gradients_at_coincident_points_and_at_zero():
    x = torch.tensor(np.r_[X[:5], X[:5]], requires_grad=True)
    for other in (x.detach(), Y):
        assert torch.autograd.grad(gw.distance(x, other), x)[0].isfinite().all()


def noisy(n, dim, seed):
    rng = np.random.default_rng(seed)
    x = rng.random((n, dim)) ** 2 * np.linspace(1, 3, dim)
    return x, x + 0.01 * rng.normal(size=x.shape)


@pytest.mark.parametrize(("n", "dim"), [(25, 2), (120, 3), (200, 8), (600, 3)])
@pytest.mark.parametrize("seed", range(2))
def test_order_pose_and_size_change_only_what_they_should(n, dim, seed):
    x, y = noisy(n, dim, seed)
    (z, place), unit = moved(y, seed), 10.0 ** np.random.default_rng(seed).uniform(-4, 4)
    z = unit * (z + 100)
    assert_valid(m := gw.match(x, z))
    assert np.mean(m.indices == place[gw.match(x, y).indices]) > 0.98
    assert gw.distance(unit * x, z) == pytest.approx(unit * gw.distance(x, y), rel=0.05)
    assert gw.distance(x, z, normalize=True) == pytest.approx(
        gw.distance(x, y, normalize=True), rel=0.05
    )
    assert gw.lower_bound(unit * x, z) == pytest.approx(unit * gw.lower_bound(x, y), rel=1e-4)


CALLS = {
    "clouds": lambda x, y: gw.match(x, y).coupling.dense(),
    "low rank": lambda x, y: gw.solve(x, y, solver=gw.LowRank(7), seed=3).coupling.q,
    "graphs": lambda x, y: gw.match(*(nx.gnm_random_graph(60, 150, k) for k in (0, 1))).indices,
    "meshes": lambda x, y: gw.match(*mesh_pair(2)[:2]).confidence,
    "distances": lambda x, y: gw.pairwise_distances([x[:30], y[:40], x[:150]]),
    "cluster": lambda x, y: gw.cluster(x, 4).memberships,
    "barycenter": lambda x, y: gw.barycenter([x[:30], y[:30]], 8).to_points(),
    "sinkhorn": lambda x, y: gw.ot.sinkhorn(cdist(x, y)).coupling.dense(),
    "linear low rank": lambda x, y: gw.ot.low_rank(gw.ot.Cost.from_points(x, y)).coupling.q,
    "features": lambda x, y: gw.ot.positive_sinkhorn(x, y, epsilon=2).value,
}


def surroundings():
    threads = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    return states, torch.is_grad_enabled(), torch.get_num_threads(), threads, np.geterr()


@pytest.mark.parametrize("grad", [True, False])
@pytest.mark.parametrize("name", CALLS)
def test_a_call_repeats_and_leaves_no_trace(name, grad):
    x, y = noisy(600, 3, 0)
    with torch.set_grad_enabled(grad):
        first, before = CALLS[name](x, y), surroundings()
        assert np.array_equal(first, CALLS[name](x, y)) and surroundings() == before
    assert np.array_equal([x, y], noisy(600, 3, 0))

"""Solvers and distances, against the definition, POT and planted answers."""

import networkx as nx
import numpy as np
import ot
import pytest
import scipy.sparse as sp
import torch
from helpers import assert_valid, box, loss_by_definition, moved, shuffled
from scipy.spatial.distance import cdist

import gwmatch as gw

SOLVERS = [gw.LowRank(5), gw.LowRank(50), gw.Entropic(), gw.FrankWolfe()]
every_solver = pytest.mark.parametrize("solver", SOLVERS, ids=repr)


def space(form, n, seed):
    rng = np.random.default_rng(seed)
    x, weights = 7 * rng.random((n, 2 + seed)), rng.random(n) * (np.arange(n) != 3)
    if form in ("euclidean", "sqeuclidean"):
        return gw.Space.from_points(x, form, weights=weights)
    matrix = rng.random((n, n))
    matrix = sp.csr_array(matrix * (matrix > 0.7)) if form == "sparse" else matrix
    return gw.Space.from_matrix(matrix, weights=weights)


@every_solver
@pytest.mark.parametrize("source", ["euclidean", "sqeuclidean", "sparse", "asymmetric"])
@pytest.mark.parametrize("target", ["euclidean", "sqeuclidean", "sparse"])
def test_the_loss_is_that_of_a_valid_plan(solver, source, target):
    x, y = space(source, 24, 0), space(target, 19, 1)
    result = gw.solve(x, y, solver=solver)
    plan, (A, B), (a, b) = (
        result.coupling.dense(),
        *zip(*((s.cost.dense(), s.weights) for s in (x, y))),
    )
    assert_valid(result, a.numpy(), b.numpy())
    assert not plan[3].any() and not plan[:, 3].any()
    assert result.loss == pytest.approx(loss_by_definition(A, B, plan), rel=1e-4)
    assert result.loss < loss_by_definition(A, B, np.outer(a, b))


@every_solver
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize(
    "x", [np.ones((1, 2)), np.ones((30, 2)), np.repeat(box(2), 15, 0), box(30) * [1, 0, 0]]
)
def test_degenerate_clouds(solver, metric, x):
    for y in (x, box()):
        assert_valid(gw.solve(*(gw.Space.from_points(t, metric) for t in (x, y)), solver=solver))


def test_frank_wolfe_is_no_worse_than_pot():
    ours, theirs = [], []
    for seed in range(5):
        x, y = box(40, seed), box(33, seed + 10)
        ours.append(gw.solve(x, y, solver=gw.FrankWolfe()).loss)
        theirs.append(ot.gromov.gromov_wasserstein2(cdist(x, x), cdist(y, y)))
    assert (np.array(ours) <= 1.01 * np.array(theirs)).all()


def test_entropic_reaches_a_fixed_point_of_pot():
    x, y = box(40), 2 * box(33, 1)
    solver = gw.Entropic(epsilon=0.3, tol=1e-9, max_iter=2000)
    plan = gw.solve(x, y, solver=solver, dtype="float64").coupling.dense()
    theirs = ot.gromov.entropic_gromov_wasserstein(cdist(x, x), cdist(y, y), epsilon=0.3, G0=plan)
    assert abs(plan - theirs).sum() < 1e-4


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_low_rank_is_no_worse_than_pot(dtype):
    rng = np.random.default_rng(0)
    x, y = rng.gamma(2, size=(500, 3)) / 15, rng.gamma(2, size=(400, 4)) / 15
    spaces = (gw.Space.from_points(t, "sqeuclidean") for t in (x, y))
    result = gw.solve(*spaces, solver=gw.LowRank(8), dtype=dtype)
    options = {"rank": 8, "numItermax": 50, "stopThr": -1, "rescale_cost": False, "warn": False}
    log = ot.gromov.lowrank_gromov_wasserstein_samples(x, y, log=True, **options)[3]
    assert result.converged and result.loss <= 1.01 * log["value_quad"]
    q, r, g = result.coupling.q, result.coupling.r, result.coupling.g
    assert q.shape == (500, 8) and q.dtype == dtype
    np.testing.assert_allclose(q / g @ r.T, result.coupling.dense(), atol=1e-9)
    np.testing.assert_allclose([q.sum(0), r.sum(0)], [g, g], rtol=1e-4)


@pytest.mark.parametrize("init", ["lower_bound", "kmeans", "principal_axes", "random"])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_low_rank_finds_planted_clusters(init, metric):
    rng, centres = np.random.default_rng(0), np.array([[0, 0], [3, 0], [0, 7], [12, 9.0]])
    group = np.repeat(np.arange(4), [100, 200, 300, 150])
    x, y = (centres[group] + 0.1 * rng.normal(size=(750, 2)) for _ in range(2))
    y, truth = moved(y)
    spaces = (gw.Space.from_points(t, metric) for t in (x, y))
    plan = gw.solve(*spaces, solver=gw.LowRank(4), init=init).coupling.dense()[:, truth]
    assert plan[group[:, None] == group].sum() > 0.99


@every_solver
def test_a_given_plan_is_the_start(solver):
    half = box(20) + 1
    x = np.r_[half, half * [-1, 1, 1]]
    same, mirrored = np.eye(40), np.roll(np.eye(40), 20, 1)
    assert gw.solve(x, x, solver=solver, init=same).coupling.dense()[:20, :20].sum() > 0.45
    assert gw.solve(x, x, solver=solver, init=mirrored).coupling.dense()[:20, :20].sum() < 0.05


@pytest.mark.parametrize("solver", [gw.LowRank, gw.Entropic, gw.FrankWolfe])
def test_status(solver):
    x, y = box(300), box(280, 1)
    cut = gw.solve(x, y, solver=solver(max_iter=1, tol=1e-9))
    assert (cut.status, cut.converged, cut.n_iter) == ("max_iter", False, 1)
    assert_valid(cut)
    assert gw.solve(x, y, solver=solver()).converged


@pytest.mark.parametrize("epsilon", [1e-3, 1e-5, 1e-12])
def test_small_epsilon(epsilon):
    y, truth = moved(x := box())
    result = gw.solve(x, y, solver=gw.Entropic(epsilon))
    assert_valid(result)
    assert (result.coupling.dense().argmax(1) == truth).all()


def test_convention():
    x, y = [[0], [1]], [[0], [3]]
    assert gw.solve(x, y).loss == pytest.approx(2)
    assert gw.distance(x, y) == pytest.approx(2**0.5)
    assert gw.distance(x, y, normalize=True) == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("n", [30, 700, 2500])
def test_a_copy_is_at_distance_zero(n):
    x = 100 * box(n)
    assert 0 <= gw.distance(x, moved(x)[0]) < 1e-3 * x.std()


@pytest.mark.parametrize(
    "graph",
    [nx.path_graph(7), nx.cycle_graph(12), nx.petersen_graph(), nx.grid_2d_graph(4, 4)],
    ids=str,
)
def test_a_relabelled_graph_is_at_distance_zero(graph):
    for seed in range(5):
        assert gw.distance(graph, shuffled(graph, seed)) < 1e-6


def test_distance_does_not_depend_on_argument_order():
    a, b = nx.random_labeled_tree(20, seed=0), nx.random_labeled_tree(25, seed=1)
    assert gw.distance(a, b) == gw.distance(b, a) > 0


def test_integer_costs_do_not_overflow():
    A, B = (nx.floyd_warshall_numpy(g) for g in (nx.path_graph(20), nx.cycle_graph(20)))
    exact, small = (
        gw.distance(*(gw.Space.from_matrix(m.astype(t)) for m in (A, B))) for t in (float, np.uint8)
    )
    assert exact == small


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_gradient_of_the_distance(metric):
    def distance(x):
        return gw.distance(*(gw.Space.from_points(t, metric) for t in (x, box(6, 1))))

    assert torch.autograd.gradcheck(distance, torch.tensor(box(6), requires_grad=True))


def test_gradients_are_finite_at_zero_and_refused_where_cut():
    x = torch.tensor(np.repeat(box(5), 2, 0), requires_grad=True)
    gw.distance(x, x.detach()).backward()
    assert x.grad.isfinite().all()
    with pytest.raises(ValueError, match="no gradient"):
        gw.distance(gw.Space.from_points(x, "knn"), box())
